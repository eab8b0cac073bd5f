"""Sockets that send nothing, on a real engine that they have filled."""

import contextlib
import sys

import pytest
import websockets

from tests.support.parrot import PARROT
from tests.support.servers import calling, running

# `tests/limits` holds the wait to its real length.
WITH_NO_WAIT = [
    sys.executable,
    "-c",
    "from antiphon_protocol import limits; limits.UNUSED_CALL_SECONDS = 0;"
    "from antiphon_gateway.cli.main import main; main()",
]


async def test_silent_sockets_give_way_to_callers_and_callers_do_not():
    flags = ["--port=0", "--engine-sessions=2"]
    with running("serve", *flags, command=WITH_NO_WAIT, env=PARROT) as server:
        async with contextlib.AsyncExitStack() as stack:
            server.wait_ready()
            for silent in [await stack.enter_async_context(calling(server)) for _ in range(2)]:
                caller = await stack.enter_async_context(calling(server))
                assert "Ada" in await caller.ask("I am Ada.")
                assert (await silent.until("error"))["error"]["code"] == "session_expired"
                await silent.socket.wait_closed()
            with pytest.raises(websockets.InvalidStatus, match="503"):
                await stack.enter_async_context(calling(server))
