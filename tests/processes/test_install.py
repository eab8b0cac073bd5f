"""The two ways to install, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import running

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def environment(folder, *requirements):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
    return folder / "bin/antiphon"


def test_the_base_install_has_a_gateway_and_no_torch(tmp_path):
    program = environment(tmp_path / "env", f"git+{ROOT.as_uri()}")
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    arguments = ["gateway", "--port=0", f"--engine=ipc://{tmp_path}/e"]
    with running(*arguments, command=[program], cwd=tmp_path) as server:
        assert server.get("/health", timeout=30).status_code == 200
        assert (
            "Antiphon Studio" in server.get("/").text and server.get("/sdk/worklet.js").is_success
        )
    served = subprocess.run(
        [program, "serve", "--port=0"], capture_output=True, text=True, cwd=tmp_path
    )
    assert "'engine' extra" in served.stderr and served.stderr.count("\n") == 1


def test_the_wheel_with_its_engine_holds_a_conversation(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    program = environment(tmp_path / "env", "torch==2.13.0", f"{wheel}[engine]")
    with running("serve", "--port=0", command=[program], cwd=tmp_path) as server:
        talk = [program, "talk", "--url", server.url]
        question = ["--text", "What is the capital of France?", "--out", "answer.wav"]
        assert "Paris" in subprocess.check_output([*talk, *question], text=True, cwd=tmp_path)
        again = ["--audio", "answer.wav", "--out", "again.wav"]
        lines = subprocess.check_output([*talk, *again], text=True, cwd=tmp_path)
        assert "France" in lines.splitlines()[0] and "Antiphon: " in lines
