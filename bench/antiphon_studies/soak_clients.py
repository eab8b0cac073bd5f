"""Plays one short session of each kind for the soak. A polite one raises if it is lost."""

import asyncio
import base64
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx
import msgspec
import websockets
from websockets.asyncio.client import ClientConnection

from antiphon_bench import scenery, speech
from antiphon_bench.wire import Event, Wire, error_in
from antiphon_protocol import limits
from antiphon_studies.webrtc_client import Peer, dialling, post_offer

Scenario = Callable[[], Awaitable[None]]

_ENGINE_LOST = "engine_unavailable"
_SHORT = {"max_output_tokens": 12}


class SoakClients:
    def __init__(self, url: str, chance: random.Random) -> None:
        self._root, self._chance = url.removesuffix("/v1/realtime"), chance
        self._http = self._root.replace("ws", "http", 1)
        self._questions = speech.recordings([str(speech.QUESTIONS)])
        self._frames = [frame for scene in scenery.scenes() for frame in scene]
        self.polite: list[Scenario] = [self.beta, self.duplex, self.watch, self.resume, self.video]
        self.polite += [self.mage, self.ticks, self.chat, self.speech_and_back, self.webrtc]
        self.rude: list[Scenario] = [self.hang_up, self.read_nothing, self.send_nonsense]
        self.rude += [self.never_connect]

    async def beta(self) -> None:
        async with self._socket("/v1/realtime", {"OpenAI-Beta": "realtime=v1"}) as (wire, _):
            await wire.send("input_video_buffer.append", image=self._frame())
            await _ask(wire, "What do you see?", **_SHORT)
            await _until(wire, "response.done")

    async def duplex(self) -> None:
        async with self._socket("/v1/duplex") as (wire, _):
            await wire.send("session.update", session={"sample_rate_hz": 24_000, **_SHORT})
            pcm = self._chance.choice(self._questions).pcm
            await wire.send("input_audio_buffer.append", audio=pcm)
            await wire.send("input.commit")
            await _until(wire, "response.done", "response.listen")
            await wire.send("session.close")

    async def watch(self) -> None:
        async with self._socket("/v1/realtime") as (wire, _):
            watch = {"query": "Tell me when you see a ball."}
            await wire.send("session.update", session={"watch": watch, **_SHORT})
            for _frame in range(2):
                await wire.send("input_video_buffer.append", image=self._frame())
                await _until(wire, "watch.decision")

    async def resume(self) -> None:
        async with self._socket("/v1/realtime") as (wire, socket):
            await wire.send("session.update", session={"resumable": True})
            updated = await _until(wire, "session.updated")
            await _ask(wire, "Say hello.", **_SHORT)
            await _until(wire, "response.created")
            socket.transport.abort()
        async with self._socket("/v1/realtime?resume=1") as (wire, _):
            session_id, token = updated["session"]["id"], updated["resume_token"]
            await wire.send("session.resume", session_id=session_id, resume_token=token)
            await _until(wire, "response.done")
            await wire.send("session.close")

    async def video(self) -> None:
        async with self._socket("/v1/realtime") as (wire, _):
            await wire.send("output_video.start", prompt="a red ball", max_chunks=2)
            await wire.send("output_video.steer", prompt="a blue ball")
            await _until(wire, "output_video.done")

    async def mage(self) -> None:
        async with self._socket("/v1/mage-vl/duplex") as (wire, socket):
            await wire.send("input.append", modality="text", data="What happens?")
            await _until(wire, "session.created")
            await wire.send("close")
            await socket.wait_closed()

    async def ticks(self) -> None:
        url = "data:image/jpeg;base64," + base64.b64encode(self._frame()).decode()
        parts = [{"type": "text", "text": "Tell me when you see a dog."}]
        body = _chat([*parts, {"type": "image_url", "image_url": url}])
        name = {"session_id": f"soak-{self._chance.random()}"}
        await self._post("/v1/chat/completions", json=body | name)
        await self._post("/v1/streaming/reset", json=name)

    async def chat(self) -> None:
        await self._post("/v1/chat/completions", json=_chat("Name a colour."))

    async def speech_and_back(self) -> None:
        body = {"input": "Good morning.", "response_format": "mp3"}
        if sound := await self._post("/v1/audio/speech", json=body):
            await self._post("/v1/audio/transcriptions", files={"file": sound})

    async def webrtc(self) -> None:
        """A back end follows a spoken turn, and then ends the call."""
        async with (
            dialling(self._http, session=_SHORT) as peer,
            self._socket(f"/v1/realtime?call_id={peer.call_id}") as (back_end, _),
        ):
            await peer.until("session.created")
            peer.microphone.unsaid += self._chance.choice(self._questions).pcm
            if (await _until(back_end, "response.done"))["response"]["status"] != "failed":
                await peer.until("output_audio_buffer.stopped")
            await self._post(f"/v1/realtime/calls/{peer.call_id}/hangup")
            await peer.closed.wait()

    async def never_connect(self) -> None:
        offer = await (peer := Peer()).offer()
        await peer.close()
        for sdp in (offer, offer[: self._chance.randrange(len(offer))]):
            await post_offer(self._http, sdp)

    async def hang_up(self) -> None:
        async with self._socket("/v1/realtime") as (wire, socket):
            await wire.send("input_video_buffer.append", image=self._frame())
            await _ask(wire, "Tell me a long story.")
            await asyncio.sleep(self._chance.uniform(0, 3))
            socket.transport.abort()

    async def read_nothing(self) -> None:
        async with self._socket("/v1/realtime") as (wire, socket):
            socket.transport.pause_reading()
            for _echo in range(200):
                await wire.send("session.update", session={"instructions": "Long. " * 10_000})
            await asyncio.sleep(limits.SLOW_READER_SECONDS + 5)
            socket.transport.abort()

    async def send_nonsense(self) -> None:
        async with self._socket("/v1/realtime") as (wire, socket):
            await socket.send(self._chance.randbytes(99))
            await wire.send("input_video_buffer.append", image=self._frame()[:300])
            await wire.send("input_video_buffer.append", video=self._chance.randbytes(9_999))
            await wire.send("session.update", session={"audio": 7})
            await wire.send("input_audio_buffer.append", audio=bytes(limits.MEDIA_BYTES + 2))
            await asyncio.sleep(1)

    def _frame(self) -> bytes:
        return self._chance.choice(self._frames)

    @contextlib.asynccontextmanager
    async def _socket(
        self, path: str, headers: dict[str, str] | None = None
    ) -> AsyncIterator[tuple[Wire, ClientConnection]]:
        url = self._root + path
        async with websockets.connect(
            url, additional_headers=headers, proxy=None, max_queue=None, ping_interval=None
        ) as socket:
            yield Wire(socket), socket

    async def _post(self, path: str, **how: Event) -> bytes | None:
        """None if its engine was killed under it."""
        async with httpx.AsyncClient(trust_env=False, timeout=None) as client:
            url = self._http + path
            response = await client.post(url, json=how.get("json"), files=how.get("files"))
        if response.status_code == 503 and _ENGINE_LOST in response.text:
            return None
        return response.raise_for_status().content


def _chat(content: object) -> Event:
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 8}


async def _ask(wire: Wire, text: str, **response: object) -> None:
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    await wire.send("conversation.item.create", item=item)
    await wire.send("response.create", response=response)


async def _until(wire: Wire, *types: str) -> Event:
    """Or until the engine is lost, which costs the work in hand and not the session."""
    while (event := await wire.receive())["type"] not in types:
        if event["type"] == "error":
            if _ENGINE_LOST.encode() in msgspec.json.encode(event):
                break
            raise RuntimeError(error_in(event))
    return event
