"""Other people's clients, each in an environment of its own, and calls made with them.

A driver reads a plan as JSON on its input, makes one call, and prints a report as JSON.
"""

import fcntl
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.media import b64, speech

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "stock"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
}


def call(client, server, question, *, interruption=None, rate=24_000, **plan):
    """The report of a call in which the client raised nothing and logged no warning or error."""
    plan |= {
        "address": server.http.removeprefix("http://"),
        "question": b64(speech(question, rate)),
        "interruption": interruption and b64(speech(interruption, rate)),
    }
    command = _node(client) if client.endswith("_js") else _python(client)
    with tempfile.TemporaryDirectory() as home:
        # Nothing is inherited, so no key, proxy or hosted service of the developer's is used.
        variables = {"PATH": os.environ["PATH"], "HOME": home, **NO_TELEMETRY}
        ran = subprocess.run(
            command,
            input=json.dumps(plan),
            capture_output=True,
            text=True,
            timeout=600,
            cwd=home,
            env=variables,
        )
    assert (ran.returncode, ran.stderr) == (0, ""), f"{ran.stderr}\n{ran.stdout}"
    report = json.loads(ran.stdout)
    assert report["errors"] == [], report
    return report


@functools.cache
def _python(client):
    pins = HERE / "environments" / f"{client}.txt"
    python = CACHE / client / "bin" / "python"

    def install(folder):
        _run(sys.executable, "-m", "venv", "--without-pip", folder)
        # The list is whole. Without --no-deps, vllm-omni would bring torch and CUDA.
        _run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "-r", pins)

    _build(client, pins.read_text() + sys.version + sys.base_prefix, install)
    return [python, HERE / "drivers" / f"drive_{client}.py"]


def _node(client):
    # Node looks for packages beside the script.
    folder = node_packages(client).parent
    return ["node", shutil.copy(HERE / "drivers" / f"drive_{client}.mjs", folder)]


@functools.cache
def node_packages(client):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("This client needs Node.js and npm.")
    pins = HERE / "environments" / client

    def install(folder):
        shutil.copytree(pins, folder)
        _run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)

    _build(client, (pins / "package-lock.json").read_text(), install)
    return CACHE / client / "node_modules"


def _build(client, recipe, install):
    """Unless it has been built, to the end, from the same recipe."""
    CACHE.mkdir(parents=True, exist_ok=True)
    stamp, digest = CACHE / client / "built", hashlib.sha256(recipe.encode()).hexdigest()
    with open(CACHE / f"{client}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            shutil.rmtree(CACHE / client, ignore_errors=True)
            install(CACHE / client)
            stamp.write_text(digest)


def _run(*command, **how):
    variables = os.environ | NO_TELEMETRY | {"npm_config_update_notifier": "false"}
    ran = subprocess.run(command, capture_output=True, text=True, env=variables, **how)
    assert ran.returncode == 0, ran.stdout + ran.stderr
