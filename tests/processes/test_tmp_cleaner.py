"""A server whose temporary files are deleted under it."""

import asyncio
import contextlib
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import pytest

from antiphon_gateway.engines.local import EngineProcess, engine_options
from antiphon_protocol import limits
from antiphon_protocol.process.launch import Launch
from antiphon_protocol.process.options import LogOptions, ModelOptions
from tests.support.parrot import PARROT
from tests.support.servers import calling, running
from tests.support.waiting import until


@pytest.fixture
def root():
    """Its path is short, or the link would use TCP in place of a socket file."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def serving(root, **more):
    return running("serve", "--port=0", env=PARROT | {"TMPDIR": str(root)} | more)


def clean(root):
    (folder,) = root.glob("antiphon-*")
    shutil.rmtree(folder)
    return folder


async def test_an_engine_is_replaced_after_a_cleaning_and_not_in_the_old_folder(root):
    with serving(root) as server:
        async with calling(server.wait_ready()) as call:
            await call.ask("I am Ada.")
            (taken := clean(root)).mkdir(0o755)  # as another user could
            server.engine.kill()
            await until(lambda: "Lost engine 0" in server.errors() or server.process.poll())
            assert "Ada" in await call.ask("Who am I?")
        (folder,) = set(root.glob("antiphon-*")) - {taken}
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and not list(taken.iterdir())
        shutil.rmtree(folder)
        server.process.send_signal(signal.SIGINT)
        assert await asyncio.to_thread(server.process.wait, 30) == 130
        assert "Traceback" not in server.errors(), server.errors()
        assert list(root.glob("antiphon-*")) == [taken]


@pytest.mark.slow
async def test_a_cleaning_before_the_engine_is_warm_does_not_end_the_server(root):
    with serving(root) as server:
        await until(lambda: server.engines)
        clean(root)
        async with calling(server.wait_ready()) as call:
            assert "Ada" in await call.ask("I am Ada.")
    assert not list(root.glob("antiphon-*"))


@pytest.mark.slow
async def test_with_the_whole_of_tmpdir_gone_the_next_place_is_used(root):
    (first := root / "a").mkdir()
    with serving(first, TEMP=str(root)) as server:
        lost = server.wait_ready().engine
        shutil.rmtree(first)
        lost.kill()
        await until(lambda: "Lost engine 0" in server.errors() or server.process.poll())
        assert server.wait_ready().engine != lost and list(root.glob("antiphon-*"))


@pytest.mark.slow
@pytest.mark.parametrize("gone", ["socket", "folder", "folder, and taken"])
async def test_a_link_that_cannot_be_made_again_gets_a_new_engine(root, gone):
    with serving(root) as server, contextlib.ExitStack() as others:
        old = server.wait_ready().engine
        (path,) = filter(Path.is_socket, root.glob("antiphon-*/*"))
        path.unlink() if gone == "socket" else clean(root)
        if gone == "folder, and taken":
            path.parent.mkdir(0o755)
            stranger = ["engine", f"--bind=ipc://{path}", "--model=stranger"]
            others.enter_context(running(*stranger, env=PARROT))
        # The engine forgets a gateway that is silent for so long, which then connects again.
        server.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(limits.LINK_SILENCE_SECONDS + 3)
        server.process.send_signal(signal.SIGCONT)
        await until(lambda: not old.is_running(), 20)
        async with calling(server.wait_ready()) as call:
            assert "Ada" in await call.ask("I am Ada.")
            assert call.events[0]["session"]["model"] != "stranger"
        assert server.metric("antiphon_engine_starts") == {"engine 0": 2}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["parrot", "unloadable"])
async def test_a_ray_actors_process_tells_how_it_fares_with_no_file(root, monkeypatch, model):
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    for name in ("PYTHONPATH", "ANTIPHON_TEST_LOADER"):
        monkeypatch.setenv(name, PARROT[name])
    options = engine_options(ModelOptions(model=model), f"ipc://{root}/link", 0)
    process = EngineProcess(Launch(options, LogOptions()))
    assert not process.is_warm and not list(root.glob("antiphon-*"))
    if model == "parrot":
        await until(lambda: process.is_warm)
        process.kill()
    ended = await asyncio.to_thread(process.wait)
    assert ended.cause == ("" if model == "parrot" else "There is no such model.")
