"""Each process of an idle server frees what was left in reference cycles."""

import os
import signal

import psutil
import pytest

from antiphon_studies.webrtc_client import dialling
from tests.support.parrot import PARROT
from tests.support.servers import running
from tests.support.waiting import until

# On a signal, a process drops a cycle that is as old as a call's. Freeing it writes a file.
_PROBE = """
import gc, os, pathlib, signal, weakref

class Cycle:
    pass

def drop(*_):
    cycle = Cycle()
    cycle.itself = cycle
    weakref.finalize(cycle, pathlib.Path(__file__).with_name(f"{os.getpid()}.freed").touch)
    gc.collect(1)

signal.signal(signal.SIGUSR2, drop)
"""


@pytest.mark.slow
async def test_old_cycles_are_freed_again_and_again_with_no_traffic(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_PROBE)
    paths = os.pathsep.join([str(tmp_path), PARROT["PYTHONPATH"]])
    with running("serve", "--port=0", env=PARROT | {"PYTHONPATH": paths}) as server:
        async with dialling(server.wait_ready().http) as peer:  # which starts the WebRTC worker
            await peer.until("session.created")
        gateway = psutil.Process(server.process.pid)
        processes = [gateway, *gateway.children()]
        assert len(processes) == 3
        files = [tmp_path / f"{process.pid}.freed" for process in processes]
        for _ in range(2):
            for process in processes:
                process.send_signal(signal.SIGUSR2)
            await until(lambda: all(file.exists() for file in files), 90)
            for file in files:
                file.unlink()
