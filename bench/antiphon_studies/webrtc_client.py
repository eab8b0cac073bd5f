"""Makes a WebRTC call from loopback, for studies and tests. Its network can be made a bad one."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from fractions import Fraction
from typing import Any
from unittest import mock

import av
import httpx
import numpy as np
from aiortc import (
    MediaStreamTrack,
    RTCBundlePolicy,
    RTCConfiguration,
    RTCPeerConnection,
    RTCSessionDescription,
)
from aiortc.mediastreams import MediaStreamError
from aiortc.rtp import is_rtcp

from antiphon_client.internal.files import RATE

Event = dict[str, Any]

_SAMPLES = RATE // 50
_TLS = httpx.create_ssl_context()  # loading it for each request would cost more than the request


class Microphone(MediaStreamTrack):
    """It sends what it is given to say, and silence between, as a browser would encode them."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self.unsaid = bytearray()
        self._encoder = encoder = av.CodecContext.create("libopus", "w")
        encoder.format, encoder.layout, encoder.sample_rate = "s16", "mono", RATE
        encoder.bit_rate, encoder.options = 32_000, {"application": "voip"}
        self._began, self._count = 0.0, 0

    async def recv(self) -> "av.Packet[Any]":
        self._began = self._began or time.monotonic()
        await asyncio.sleep(self._began + self._count / 50 - time.monotonic())
        frame = av.AudioFrame("s16", "mono", _SAMPLES)
        frame.planes[0].update(bytes(self.unsaid[: 2 * _SAMPLES]).ljust(2 * _SAMPLES, b"\0"))
        del self.unsaid[: 2 * _SAMPLES]
        frame.sample_rate, frame.pts = RATE, self._count * _SAMPLES
        (packet,) = self._encoder.encode(frame)
        packet.pts, packet.time_base = frame.pts, Fraction(1, RATE)
        self._count += 1
        return packet


class Peer:
    def __init__(self, *, has_channel: bool = True, video: MediaStreamTrack | None = None) -> None:
        # With no list of servers, aiortc would call a public one.
        configuration = RTCConfiguration([], bundlePolicy=RTCBundlePolicy.MAX_BUNDLE)
        self.connection = RTCPeerConnection(configuration)
        self.microphone = Microphone()
        self._sender = self.connection.addTrack(self.microphone)
        if video:
            self.connection.addTrack(video)
        self.events: list[Event] = []
        self.levels: list[
            tuple[float, float]
        ] = []  # of each 20 ms that it is played, with its time
        self.call_id = self.answer = ""
        self.closed, self._opened = asyncio.Event(), asyncio.Event()
        self._unread: asyncio.Queue[Event | None] = asyncio.Queue()
        self._listening: asyncio.Task[None] | None = None
        self.connection.on("track", self._listen)
        if has_channel:
            self.channel = self.connection.createDataChannel("oai-events")
            self.channel.on("open", self._opened.set)
            self.channel.on("message", lambda text: self._unread.put_nowait(json.loads(text)))
            self.channel.on("close", self._ended)
        else:
            self._opened.set()

    async def offer(self) -> str:
        with mock.patch("aioice.ice.get_host_addresses", return_value=["127.0.0.1"]):
            await self.connection.setLocalDescription(await self.connection.createOffer())
        return self.connection.localDescription.sdp

    async def accept(self, response: httpx.Response) -> None:
        response.raise_for_status()
        self.call_id, self.answer = response.headers["Location"].rpartition("/")[2], response.text
        await self.connection.setRemoteDescription(RTCSessionDescription(self.answer, "answer"))
        await asyncio.wait_for(self._opened.wait(), 30)

    def spoil(self, loss: float, jitter_seconds: float, chance: random.Random) -> None:
        """Loses a share of the media packets that it sends, and moves the rest by ± jitter."""
        transport, late = self._sender.transport.transport, set[asyncio.Task[None]]()
        send: Callable[[bytes], Awaitable[None]] = transport._send

        async def send_later(data: bytes, delay: float) -> None:
            await asyncio.sleep(delay)
            with contextlib.suppress(ConnectionError):
                await send(data)

        async def spoilt(data: bytes) -> None:
            if not 128 <= data[0] < 192 or is_rtcp(data):
                await send(data)
            elif chance.random() >= loss:
                task = asyncio.create_task(send_later(data, chance.uniform(0, 2 * jitter_seconds)))
                late.add(task)
                task.add_done_callback(late.discard)

        transport._send = spoilt

    async def send(self, kind: str, **fields: object) -> None:
        self.channel.send(json.dumps({"type": kind, **fields}))

    async def receive(self) -> Event:
        if (event := await self._unread.get()) is None:
            self._unread.put_nowait(None)
            raise ConnectionError("The data channel has closed.")
        self.events.append(event)
        return event

    async def until(self, kind: str, seconds: float = 120) -> Event:
        async with asyncio.timeout(seconds):
            while (event := await self.receive())["type"] != kind:
                if event["type"] == "error":
                    raise RuntimeError(event["error"])
        return event

    def heard_seconds(self, since: float = 0) -> float:
        return sum(at >= since and level > 0.01 for at, level in self.levels) / 50

    async def close(self) -> None:
        await self.connection.close()
        if self._listening:
            self._listening.cancel()

    def _ended(self) -> None:
        self.closed.set()
        self._unread.put_nowait(None)

    def _listen(self, track: MediaStreamTrack) -> None:
        async def listen() -> None:
            with contextlib.suppress(MediaStreamError):
                while isinstance(frame := await track.recv(), av.AudioFrame):
                    self.levels.append(
                        (time.monotonic(), float(np.std(frame.to_ndarray())) / 32_768)
                    )

        if track.kind == "audio":
            self._listening = asyncio.create_task(listen())


async def post_offer(
    http_url: str, sdp: str, key: str | None = None, query: str = "", **fields: object
) -> httpx.Response:
    """Posts the offer bare, or in a form if there are other fields."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    url = f"{http_url}/v1/realtime/calls{query}"
    async with httpx.AsyncClient(trust_env=False, verify=_TLS, timeout=60) as client:
        if not fields:
            return await client.post(url, content=sdp, headers=headers)
        parts = {"sdp": sdp} | {name: json.dumps(value) for name, value in fields.items()}
        return await client.post(
            url, files={n: (None, v) for n, v in parts.items()}, headers=headers
        )


@contextlib.asynccontextmanager
async def dialling(
    http_url: str, key: str | None = None, peer: Peer | None = None, **fields: Any
) -> AsyncIterator[Peer]:
    peer = peer or Peer()
    try:
        await peer.accept(await post_offer(http_url, await peer.offer(), key, **fields))
        yield peer
    finally:
        await peer.close()
