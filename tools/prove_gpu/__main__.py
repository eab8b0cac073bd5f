"""Runs each stage in a process of its own, and writes the report again after every result."""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from tools.prove_gpu import kit

RESULT = "result: "  # begins each line of a stage's output that is one
_SECONDS, _LEAST_STAGE_SECONDS = 465, 15
_ENGINE = ("torch", "transformers", "accelerate", "onnxruntime", "onnx", "av", "msgspec")
_MODELS = (*_ENGINE, "llguidance")
_SPEECH = ("piper_tts", "silero_vad")
_SERVER = (*_MODELS, *_SPEECH, "zmq", "uvicorn", "websockets", "cryptography", "jiwer")
# The most wanted come first, in case time runs out. Each has the packages that it needs.
_STAGES = {
    "machine": _ENGINE,
    "graphs-24gb": _MODELS,
    "voice": _ENGINE,
    "serve-torch": _SERVER,
    "helios": (*_ENGINE, "diffusers", "ftfy"),
    "graphs-80gb": _MODELS,
    "graphs-12gb": _MODELS,
    "graphs-8gb": _MODELS,
    "serve-vllm": (*_SERVER, "vllm"),
}
_STAGE_SECONDS, _SERVER_SECONDS = 90, 300


class _Report:
    def __init__(self, file: Path, is_rehearsal: bool) -> None:
        self._file, self._is_rehearsal, self.began = file, is_rehearsal, time.monotonic()
        self.results: list[dict[str, Any]] = []
        file.parent.mkdir(parents=True, exist_ok=True)

    def add(self, stage: str, status: str, **figures: Any) -> None:
        at = round(time.monotonic() - self.began)
        self.results.append({"stage": stage, "status": status, "at_seconds": at, **figures})
        head = {"version": 1, "weights": "random", "rehearsal": self._is_rehearsal}
        self._file.write_text(json.dumps(head | {"results": self.results}, indent=1) + "\n")
        shown = ", ".join(f"{name} {value}" for name, value in figures.items())
        print(f"{at:>4} s  {stage:<12} {status:<8} {shown}", flush=True)

    @property
    def has_failure(self) -> bool:
        return any(each["status"] == "failed" for each in self.results)


def _run(stage: str, arguments: list[str], seconds: float, report: _Report) -> None:
    command = [sys.executable, "-m", "tools.prove_gpu.stages", stage, *arguments]
    began = time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:

        def end() -> None:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)

        (timer := threading.Timer(seconds, end)).start()
        try:
            for line in process.stdout or ():
                if line.startswith(RESULT):
                    report.add(stage, **json.loads(line.removeprefix(RESULT)))
            process.wait()
        finally:
            timer.cancel()
            end()
    if process.returncode:
        is_late = time.monotonic() - began >= seconds
        late = f"it ran past {seconds:.0f} s" if is_late else None
        report.add(stage, "failed", cause=late or f"it ended with status {process.returncode}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make prove-gpu ARGS=", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, at tiny sizes")
    parser.add_argument("--only", nargs="+", choices=_STAGES, help="the stages to run")
    parser.add_argument("--out", type=Path, default=kit.ROOT / ".cache/gpu-proof.json")
    parser.add_argument("--kit", type=Path, default=kit.FOLDER, help="from `make gpu-kit`")
    given = parser.parse_args()
    report = _Report(given.out, given.rehearse)
    os.environ.update(HF_HUB_OFFLINE="1", **{"CUDA_VISIBLE_DEVICES": ""} if given.rehearse else {})
    for name in [name for name in os.environ if name.startswith("ANTIPHON_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        kit.put_on_path(given.kit, Path(folder, "packages"))
        for stage, packages in _STAGES.items():
            if given.only and stage not in (*given.only, "machine"):
                continue
            left = report.began + _SECONDS - time.monotonic()
            most = _SERVER_SECONDS if stage.startswith("serve") else _STAGE_SECONDS
            if missing := [name for name in packages if not importlib.util.find_spec(name)]:
                status = "failed" if stage == "machine" else "skipped"
                report.add(stage, status, cause=f"it needs {', '.join(missing)}")
            elif left < _LEAST_STAGE_SECONDS:
                report.add(stage, "skipped", cause=f"no time is left; run it with --only {stage}")
            else:
                _run(stage, [folder, "cpu" if given.rehearse else "cuda"], min(left, most), report)
            if stage == "machine" and report.has_failure:
                break
    print(f"The report is at {given.out}")
    sys.exit(report.has_failure)


if __name__ == "__main__":
    main()
