"""`--usp`, with two processes on the CPU in place of two GPUs."""

import base64
import io
import os

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.support import pipelines
from tests.support.servers import running

pytestmark = pytest.mark.slow
# diffusers divides by the number of GPUs.
_TWO_DEVICES = """
import sys
if "antiphon_engine" in sys.orig_argv or "--multiprocessing-fork" in sys.orig_argv:
    import torch
    torch.accelerator.device_count = lambda: 2
"""


def drawn(server):
    # At this size the sequence divides evenly, which NCCL does not need, and Gloo does.
    body = {"prompt": "a red ball", "seed": 7, "size": "128x128"}
    answer = server.post("/v1/images/generations", body)
    assert answer.status_code == 200, server.errors()
    data = base64.b64decode(answer.json()["data"][0]["b64_json"])
    return np.asarray(Image.open(io.BytesIO(data)), int)


@pytest.mark.parametrize("make", [pipelines.flux, pipelines.deep_helios])
def test_two_processes_draw_what_one_does_and_the_loss_of_one_is_mended(tmp_path, make):
    flags = ["serve", "--port=0", f"--model={make(tmp_path / 'model')}", "--warmup-frames=-1"]
    with running(*flags) as server:
        whole = drawn(server.wait_ready())
    (tmp_path / "sitecustomize.py").write_text(_TWO_DEVICES)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    with running(*flags, "--usp=2", env=env) as server:
        assert whole.std() > 5 and np.abs(drawn(server.wait_ready()) - whole).max() <= 1
        engine = server.engine
        (worker,) = [p for p in engine.children() if "--multiprocessing-fork" in p.cmdline()]
        worker.kill()
        assert not psutil.wait_procs([engine], 30)[1]
        server.wait_for(lambda ready: ready.status_code != 200)
        assert np.abs(drawn(server.wait_ready()) - whole).max() <= 1
