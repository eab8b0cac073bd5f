"""Installs Antiphon with the fastest back end that this machine can run. `make install` runs it.

Usage: python -m tools.install TORCH, with `engine/` on the path. TORCH is the requirement for torch
where vLLM, which needs its own, is not installed.
"""

import importlib.util
import subprocess
import sys

from antiphon_engine.backends.common import nvidia


def install(torch: str) -> bool:
    try:
        cards = nvidia.cards()
    except nvidia.DriverError as error:
        print(f"Installing for the CPU, since {error}.", flush=True)
        cards = []
    has_vllm = importlib.util.find_spec("vllm") is not None
    if cards and not has_vllm and (cause := nvidia.vllm_obstacle(cards[0])):
        print(f"Installing without vLLM: {cause}.", flush=True)
    elif cards or has_vllm:
        print("Installing with vLLM, and the versions of torch and transformers that it needs.")
        if _pip("install", "--editable", ".[vllm,diffusion,webrtc]"):
            return True
        print("vLLM did not install, so torch will run the models.", flush=True)
        _pip("uninstall", "--yes", "--quiet", "vllm", "torchvision", "torchaudio", "torchcodec")
    return _pip("install", torch, "--editable", ".[engine,diffusion,webrtc]")


def _pip(*arguments: str) -> bool:
    sys.stdout.flush()
    return not subprocess.run([sys.executable, "-m", "pip", *arguments]).returncode


if __name__ == "__main__":
    sys.exit(not install(sys.argv[1]))
