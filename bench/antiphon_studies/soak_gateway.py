"""Holds one locked call for the whole soak, on a second gateway that is killed again and again."""

import asyncio
import contextlib
import itertools
import json
import socket
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import httpx
import psutil

from antiphon_bench.own_server import own_server
from antiphon_client import AsyncSession, connect
from antiphon_protocol import server_events as events
from antiphon_protocol.client_events import ItemRetrieve

_Event = TypeVar("_Event")
_KILL_SECONDS, _ANSWER_SECONDS = 60, 240
_INSTRUCTIONS = "You keep a lighthouse."
# With so much in each turn, the history is full by the time that memory should have settled.
_LOG = "The wind is in the west, and the lamp is lit. " * 16
_AGENTS = json.dumps(
    {"keeper": {"instructions": _INSTRUCTIONS, "session": {"max_output_tokens": 12}}}
)


async def outlive_gateways(
    engine: psutil.Process, records: Path, goes_on: Callable[[], bool], done: Counter[str]
) -> None:
    """Raises if the call is lost, forgets its latest turn, or is sent its instructions."""
    address = next(each.laddr for each in engine.net_connections("unix") if each.laddr)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [f"--engine=ipc://{address}", f"--port={port}", f"--agents={_AGENTS}"]
    flags += [f"--records={records}", "--api-key=soak"]
    with contextlib.ExitStack() as stack:
        gateway = await asyncio.to_thread(
            stack.enter_context, own_server(*flags, command="gateway")
        )
        async with httpx.AsyncClient(trust_env=False, headers={"api-key": "soak"}) as client:
            body = {"session": {"prompt": {"id": "keeper"}}}
            minted = await client.post(f"{gateway.http}/v1/realtime/client_secrets", json=body)
        async with connect(gateway.url, api_key=minted.json()["value"]) as session:
            for number in itertools.takewhile(lambda _: goes_on(), itertools.count()):
                words = f"This is turn {number}."
                await session.add_text(f"{words} {_LOG}")
                await session.respond()
                said = (await _next(session, events.ItemDone)).item
                await _next(session, events.ResponseDone)
                await asyncio.sleep(1)
                gateway.process.kill()
                stack.close()
                starting = own_server(*flags, command="gateway")
                gateway = await asyncio.to_thread(stack.enter_context, starting)
                await session.send(ItemRetrieve(said.id or ""))
                if words not in str(await _next(session, events.ItemRetrieved)):
                    raise RuntimeError(f"Turn {number} was forgotten.")
                done["gateways killed"] += 1
                await asyncio.sleep(_KILL_SECONDS)


async def _next(session: AsyncSession, kind: type[_Event]) -> _Event:
    async with asyncio.timeout(_ANSWER_SECONDS):
        while True:
            event = await session.receive()
            if isinstance(event, events.Error) or _INSTRUCTIONS in str(
                getattr(event, "session", "")
            ):
                raise RuntimeError(f"The call was sent {event}.")
            if isinstance(event, kind):
                return event
