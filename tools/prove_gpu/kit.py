"""Gathers the wheels that a machine with only the usual model libraries lacks, and unpacks them.

`python -m tools.prove_gpu.kit` downloads them, for Python 3.12 on x86-64 Linux.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".cache/gpu-kit"
MOST_BYTES = 60_000_000
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# The machine must already have torch 2.11, transformers 5.17 and onnxruntime 1.30, or later ones.
# It also needs accelerate, onnx, httpx, Pillow, prometheus-client, psutil, requests, rich and
# uvloop. The proof installs nothing: it unpacks those of these wheels that are missing.
_WHEELS = (
    *("av", "cffi", "cryptography", "diffusers", "ftfy", "importlib-metadata", "jiwer"),
    *("llguidance", "msgspec", "num2words", "pathvalidate", "piper-tts", "pycparser"),
    *("python-multipart", "pyzmq", "rapidfuzz", "segno", "silero-vad", "starlette", "uvicorn"),
    *("wcwidth", "websockets", "zipp"),
)
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{n}_x86_64" for n in (17, 26, 28, 31))]
# Other languages, other forms of the voice detector, and faster forms of plain Python.
_UNUSED = re.compile(
    r"piper_tts/((hebrew|tashkeel)/.*\.onnx|lithuanian/.*)|piper_tts/espeak-ng-data/(?!en_)\w+_dict"
    r"|silero_vad/data/(?!silero_vad\.onnx|__init__).*|rapidfuzz/.*\.so"
)


def gather() -> None:
    project = _PROJECT["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounded = {re.split(r"[^\w-]", each)[0]: each for group in groups for each in group}
    shutil.rmtree(FOLDER, ignore_errors=True)
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={FOLDER}"]
    command += ["--only-binary=:all:", "--python-version=3.12", "--implementation=cp"]
    command += [f"--platform={each}" for each in _PLATFORMS]
    subprocess.run([*command, *(bounded.get(name, name) for name in _WHEELS)], check=True)
    for wheel in list(FOLDER.glob("*.whl")):
        _trim(wheel)
    size = sum(each.stat().st_size for each in FOLDER.iterdir())
    print(f"{FOLDER} holds {size / 1e6:.1f} MB.")
    if size > MOST_BYTES:
        sys.exit(f"That is over {MOST_BYTES / 1e6:.0f} MB.")


def _trim(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as whole:
        kept = [each for each in whole.infolist() if not _UNUSED.fullmatch(each.filename)]
        if len(kept) == len(whole.infolist()):
            return
        with zipfile.ZipFile(part := wheel.with_suffix(".part"), "w") as trimmed:
            for each in kept:
                trimmed.writestr(each, whole.read(each))
    part.replace(wheel)


def put_on_path(kit: Path, site: Path) -> None:
    """Makes this checkout, and each wheel that is not installed, importable, in children too."""
    for wheel in kit.glob("*.whl"):
        if not any(importlib.metadata.distributions(name=wheel.name.partition("-")[0])):
            shutil.unpack_archive(wheel, site, "zip")
    # The command finds its subcommands by entry point, which a checkout alone does not declare.
    project = _PROJECT["project"]
    (about := site / f"antiphon-{project['version']}.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text(f"Name: antiphon\nVersion: {project['version']}\n")
    commands = (f"{k} = {v}\n" for k, v in project["entry-points"]["antiphon.commands"].items())
    (about / "entry_points.txt").write_text("[antiphon.commands]\n" + "".join(commands))
    packages = _PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    paths = [str(each) for each in (ROOT, *((ROOT / name).parent for name in packages), site)]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.getenv("PYTHONPATH")]))


if __name__ == "__main__":
    gather()
