"""The example bridge between a real server and a stand-in for Twilio, over real sockets."""

import asyncio
import base64
import contextlib
import json
import socket
from xml.etree import ElementTree

import httpx
import numpy as np
import pytest
import uvicorn
import websockets

from antiphon_client import AsyncSession
from antiphon_engine.media.pcm import from_bytes, to_bytes
from antiphon_protocol import server_events
from examples.twilio_bridge import bridge
from tests.support.media import b64, silence, speech
from tests.support.waiting import until

SID = "MZ" + "0" * 32


@pytest.fixture
def seen(monkeypatch):
    """Finds the events of one class among those that the server has sent to the bridge."""
    events, receive = [], AsyncSession.receive

    async def noting(session):
        events.append(await receive(session))
        return events[-1]

    monkeypatch.setattr(AsyncSession, "receive", noting)
    return lambda kind: [event for event in events if isinstance(event, kind)]


@contextlib.asynccontextmanager
async def serving(app):
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(web.serve([listener]))
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await until(lambda: web.started)
            web.should_exit = True
            await task


class Twilio:
    """Queues the audio and the marks that it is sent. The test says when they are played."""

    def __init__(self, connection):
        self.connection, self.queue, self.clears = connection, [], 0

    async def send(self, event, **body):
        await self.connection.send(json.dumps({"event": event, "streamSid": SID, event: body}))

    async def say(self, text):
        pcm = speech(text, 8_000) + silence(1, 8_000)
        law = to_bytes(from_bytes(pcm, "audio/pcm"), "audio/pcmu")
        for start in range(0, len(law), 160):
            payload = b64(law[start : start + 160])
            await self.send("media", track="inbound", timestamp=str(start // 8), payload=payload)

    async def listen(self):
        async for text in self.connection:
            message = json.loads(text)
            assert message["streamSid"] == SID
            if message["event"] == "clear":
                self.clears += 1
                await self.play()  # nothing is heard, but every mark is returned
            elif message["event"] == "media":
                self.queue.append(base64.b64decode(message["media"]["payload"]))
            else:
                self.queue.append(message["mark"]["name"])

    def queued_ms(self):
        return sum(len(entry) for entry in self.queue if isinstance(entry, bytes)) // 8

    async def play(self, ms=float("inf")):
        """Up to the first mark at or after `ms`."""
        audio = b""
        while self.queue:
            if isinstance(entry := self.queue.pop(0), bytes):
                audio += entry
                continue
            await self.send("mark", name=entry)
            if len(audio) >= 8 * ms:
                break
        return audio


@contextlib.asynccontextmanager
async def phoning(server):
    async with (
        serving(bridge(server.url)) as address,
        websockets.connect(f"ws://{address}/media", proxy=None) as connection,
    ):
        twilio = Twilio(connection)
        listening = asyncio.create_task(twilio.listen())
        await connection.send('{"event": "connected", "protocol": "Call", "version": "1.0.0"}')
        sound = {"encoding": "audio/x-mulaw", "sampleRate": 8_000, "channels": 1}
        await twilio.send("start", streamSid=SID, tracks=["inbound"], mediaFormat=sound)
        yield twilio
        await twilio.send("stop")
        await asyncio.wait_for(listening, 60)  # the bridge closes the socket


def transcript(done):
    return done.response.output[0].content[0].transcript


async def test_the_twiml_connects_the_call_to_the_media_route():
    async with serving(bridge("unused")) as address, httpx.AsyncClient(trust_env=False) as http:
        reply = await http.post(f"http://{address}/twiml")
    stream = ElementTree.fromstring(reply.text).find("Connect/Stream")
    assert stream.get("url") == f"wss://{address}/media"


@pytest.mark.slow
async def test_a_caller_is_answered_and_can_interrupt(server, seen, caplog):
    async with phoning(server) as twilio:
        await twilio.say("What is the capital of France?")
        await until(lambda: seen(server_events.ResponseDone))
        assert "Paris" in transcript(*seen(server_events.ResponseDone))
        spoken = b"".join(event.delta for event in seen(server_events.AudioDelta))
        await until(lambda: twilio.queued_ms() == len(spoken) // 8)
        await until(lambda: isinstance(twilio.queue[-1], str))
        assert await twilio.play() == spoken
        assert 0.02 < np.std(from_bytes(spoken, "audio/pcmu")) < 0.3  # as mu-law, it is speech

        await twilio.say("Tell me a long story about a dragon.")
        await until(lambda: twilio.queued_ms() > 1_500)
        assert twilio.clears == 0, "the first answer had been played to its end"
        story = seen(server_events.AudioDelta)[-1].item_id
        played = await twilio.play(ms=700)

        await twilio.say("What is two plus two?")
        await until(lambda: twilio.clears and seen(server_events.ItemTruncated))
        (cut,) = seen(server_events.ItemTruncated)
        assert (cut.item_id, cut.audio_end_ms) == (story, len(played) // 8)
        await until(lambda: seen(server_events.AudioDelta)[-1].item_id != story)
        await until(twilio.queued_ms)
        assert twilio.clears == 1
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
