"""A stand-in for Twilio, which calls the example bridge over real sockets."""

import asyncio
import base64
import contextlib
import json
from xml.etree import ElementTree

import httpx
import websockets

from antiphon_engine.media.pcm import from_bytes, to_bytes
from examples.twilio_bridge import signature
from tests.support.media import b64, silence

SID, TOKEN, PUBLIC_URL = "MZ" + "0" * 32, "token", "https://phone.test"
FORM = {"From": "+15550100", "CallSid": "CA1", "City": "Zürich", "Zip": ""}


async def webhook(address, path, token=TOKEN, public_url=PUBLIC_URL):
    signed = {"X-Twilio-Signature": signature(token, public_url + path, list(FORM.items()))}
    async with httpx.AsyncClient(trust_env=False, verify=False) as http:
        return await http.post(f"http://{address}{path}", data=FORM, headers=signed)


class Twilio:
    """Queues the audio and the marks that it is sent. The test says when they are played."""

    def __init__(self, connection):
        self.connection, self.queue, self.clears = connection, [], 0
        self.listening = asyncio.create_task(self._listen())

    async def send(self, event, **body):
        await self.connection.send(json.dumps({"event": event, "streamSid": SID, event: body}))

    async def start(self, token):
        await self.connection.send('{"event": "connected", "protocol": "Call", "version": "1.0.0"}')
        await self.send(
            "start", streamSid=SID, callSid=FORM["CallSid"], customParameters={"token": token}
        )

    async def say(self, pcm):
        """The samples are at 8 kHz."""
        law = to_bytes(from_bytes(pcm + silence(1, 8_000), "audio/pcm"), "audio/pcmu")
        for start in range(0, len(law), 160):
            payload = b64(law[start : start + 160])
            await self.send("media", track="inbound", timestamp=str(start // 8), payload=payload)

    async def _listen(self):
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
async def streaming(address, token):
    async with websockets.connect(f"ws://{address}/media", proxy=None) as connection:
        await (twilio := Twilio(connection)).start(token)
        yield twilio
        with contextlib.suppress(websockets.ConnectionClosed):
            await twilio.send("stop")
        await asyncio.wait_for(twilio.listening, 60)  # the bridge closes the socket


@contextlib.asynccontextmanager
async def phoning(address, **how):
    twiml = ElementTree.fromstring((await webhook(address, "/twiml", **how)).text)
    async with streaming(address, twiml.find("Connect/Stream/Parameter").get("value")) as twilio:
        yield twilio
