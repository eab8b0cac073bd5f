"""Answer telephone calls: a bridge between Twilio's media streams and an Antiphon agent.

    export ANTIPHON_API_KEY=... TWILIO_AUTH_TOKEN=...
    python examples/twilio_bridge.py --public-url https://YOUR-HOST --agent reception

Put it behind an HTTPS proxy, and set the number's voice webhook to POST https://YOUR-HOST/twiml.
Both sides use 8 kHz mu-law, so audio is passed on as it is. See docs/voice-agent.md.

It has not been run against Twilio itself, only against a test that plays Twilio's part.
"""

import argparse
import asyncio
import base64
import contextlib
import hmac
import logging
import os
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape, quoteattr

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from antiphon_client import AsyncSession, ConnectionFailed, connect
from antiphon_protocol import server_events as events
from antiphon_protocol.client_events import ResponseCancel
from antiphon_protocol.items import FunctionCallOutput

BYTES_PER_MS = 8
PIECE_BYTES = 100 * BYTES_PER_MS  # a mark follows each piece, so playback is known to 100 ms
KEYS_SECONDS = 1.5  # after the last key press, unless that was #
WAIT_SECONDS = 10  # for Twilio to begin a stream, to play the last words, or to ask what is next
FORM_BYTES = 65_536
SORRY = "<Say>Sorry, we cannot take your call now. Please try again later.</Say>"

log = logging.getLogger("twilio_bridge")


@dataclass(frozen=True)
class Options:
    antiphon: str
    public_url: str
    auth_token: str
    agent: str
    api_key: str | None = None
    transfer_to: str | None = None


@dataclass
class Line:
    """What the bridge knows of a call between Twilio's requests."""

    sid: str
    caller: str
    token: str | None = field(default_factory=secrets.token_urlsafe)  # good for one stream
    next_verb: str = SORRY  # what Twilio is to do when the stream ends
    expires: float = field(default_factory=lambda: time.monotonic() + WAIT_SECONDS)


class Call:
    def __init__(
        self,
        twilio: WebSocket,
        stream_sid: str,
        session: AsyncSession,
        line: Line,
        options: Options,
    ) -> None:
        self._twilio, self._stream_sid, self._session = twilio, stream_sid, session
        self._line, self._options = line, options
        self._sent: Counter[str] = Counter()  # bytes of each item
        self._unplayed: dict[str, tuple[str, int]] = {}  # by mark: a piece's item and start in ms
        self._all_played = asyncio.Event()
        self._keys: asyncio.Queue[str] = asyncio.Queue()
        self._is_transferring = False

    async def run(self) -> None:
        """Until either side hangs up, or the call is transferred."""
        side = {"format": {"type": "audio/pcmu"}}
        await self._session.update(
            prompt={"id": self._options.agent},
            audio={"input": side, "output": side},
            metadata={"twilio_call": self._line.sid, "from": self._line.caller},
        )
        while not isinstance(event := await self._session.receive(), events.SessionUpdated):
            if isinstance(event, events.Error):
                raise ConnectionFailed(event.error.message)
        if self._options.transfer_to:
            await self._session.use_tools(self.transfer_call)  # beside the agent's own
        relays = list(map(asyncio.create_task, [self._listen(), self._speak(), self._pass_keys()]))
        try:
            await next(asyncio.as_completed(relays))
        finally:
            for relay in relays:
                relay.cancel()
            await asyncio.gather(*relays, return_exceptions=True)

    async def transfer_call(self) -> str:
        """Transfer the call to a person, when the caller asks for one."""
        self._is_transferring = True
        return "The call will be transferred after your next words. Ask the caller to hold."

    async def _listen(self) -> None:
        while (message := await self._twilio.receive_json())["event"] != "stop":
            if message["event"] == "media":
                await self._session.append_audio(base64.b64decode(message["media"]["payload"]))
            elif message["event"] == "dtmf":
                self._keys.put_nowait(message["dtmf"]["digit"])
            elif message["event"] == "mark":
                # After a clear, Twilio also returns the marks of what it never played.
                self._unplayed.pop(message["mark"]["name"], None)
                if not self._unplayed:
                    self._all_played.set()

    async def _speak(self) -> None:
        is_last = False
        async for event in self._session:
            match event:
                case events.AudioDelta():
                    await self._play(event.item_id, event.delta)
                case events.SpeechStarted():
                    await self._stop_playing()
                case events.ItemDone() if self._is_transferring:
                    is_last = is_last or isinstance(event.item, FunctionCallOutput)
                case events.ResponseDone() if is_last:
                    break
                case events.Error() if event.error.event_id != "key":
                    log.error("The server said: %s", event.error.message)
        if self._unplayed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_played.wait(), WAIT_SECONDS)
        number = escape(self._options.transfer_to or "")
        self._line.next_verb = f"<Dial>{number}</Dial>" if self._is_transferring else "<Hangup/>"

    async def _pass_keys(self) -> None:
        """Gives the agent each run of key presses as a turn. The first key interrupts it."""
        while True:
            keys = [await self._keys.get()]
            await self._session.send(ResponseCancel(event_id="key"))  # there may be none
            await self._stop_playing()
            with contextlib.suppress(TimeoutError):
                while keys[-1] != "#":
                    keys.append(await asyncio.wait_for(self._keys.get(), KEYS_SECONDS))
            await self._session.send(ResponseCancel(event_id="key"))
            await self._session.add_text(f"(The caller pressed these keys: {''.join(keys)})")
            await self._session.respond()

    async def _play(self, item_id: str, audio: bytes) -> None:
        self._all_played.clear()
        for start in range(0, len(audio), PIECE_BYTES):
            piece, sent = audio[start : start + PIECE_BYTES], self._sent[item_id]
            self._sent[item_id] += len(piece)
            self._unplayed[mark := f"{item_id}:{sent}"] = (item_id, sent // BYTES_PER_MS)
            await self._tell("media", media={"payload": base64.b64encode(piece).decode()})
            await self._tell("mark", mark={"name": mark})

    async def _stop_playing(self) -> None:
        """Silence the line, and have the server forget the words that the caller did not hear."""
        heard_ms = dict(reversed(self._unplayed.values()))  # each item's first unplayed piece
        self._unplayed.clear()
        if heard_ms:
            await self._tell("clear")
        for item_id, ms in heard_ms.items():
            await self._session.truncate(item_id, ms)

    async def _tell(self, event: str, **fields: Any) -> None:
        await self._twilio.send_json({"event": event, "streamSid": self._stream_sid, **fields})


def signature(auth_token: str, url: str, fields: list[tuple[str, str]]) -> bytes:
    """Returns the X-Twilio-Signature of a form that is posted to this URL."""
    signed = url + "".join(name + value for name, value in sorted(set(fields)))
    return base64.b64encode(hmac.digest(auth_token.encode(), signed.encode(), "sha1"))


def bridge(options: Options) -> Starlette:
    lines: dict[str, Line] = {}
    root = options.public_url.rstrip("/")

    async def signed_form(request: Request) -> dict[str, str]:
        if int(request.headers.get("content-length", FORM_BYTES)) >= FORM_BYTES:
            raise HTTPException(413)
        fields = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
        # The URL is the one that Twilio called, which a proxy may have changed.
        url = "?".join(filter(None, [root + request.url.path, request.url.query]))
        given = request.headers.get("x-twilio-signature", "").encode()
        if not hmac.compare_digest(given, signature(options.auth_token, url, fields)):
            raise HTTPException(403, "The signature is wrong; check the token and --public-url.")
        return dict(fields)

    async def answer(request: Request) -> Response:
        form = await signed_form(request)
        for sid in [sid for sid, line in lines.items() if line.expires < time.monotonic()]:
            del lines[sid]
        line = lines[form["CallSid"]] = Line(form["CallSid"], form.get("From", ""))
        stream = quoteattr(f"{root.replace('http', 'ws', 1)}/media")
        token = f'<Parameter name="token" value="{line.token}"/>'
        after = f"<Redirect>{escape(root)}/after</Redirect>"
        return twiml(f"<Connect><Stream url={stream}>{token}</Stream></Connect>{after}")

    async def after_stream(request: Request) -> Response:
        line = lines.pop((await signed_form(request))["CallSid"], None)
        return twiml(line.next_verb if line else SORRY)

    async def media(twilio: WebSocket) -> None:
        await twilio.accept()
        with contextlib.suppress(WebSocketDisconnect, TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while (message := await twilio.receive_json())["event"] != "start":
                    pass
            start = message["start"]
            line, given = lines.get(start["callSid"]), start["customParameters"].get("token", "")
            if line and line.token and hmac.compare_digest(given.encode(), line.token.encode()):
                await hold(twilio, start["streamSid"], line)
            await twilio.close()

    async def hold(twilio: WebSocket, stream_sid: str, line: Line) -> None:
        line.token, line.expires = None, float("inf")
        try:
            async with connect(options.antiphon, api_key=options.api_key) as session:
                await Call(twilio, stream_sid, session, line, options).run()
        except ConnectionFailed as error:
            log.error("%s", error)
        finally:
            line.expires = time.monotonic() + WAIT_SECONDS

    return Starlette(
        routes=[
            Route("/twiml", answer, methods=["POST"]),
            Route("/after", after_stream, methods=["POST"]),
            WebSocketRoute("/media", media),
        ]
    )


def twiml(verbs: str) -> Response:
    return Response(f"<Response>{verbs}</Response>", media_type="text/xml")


def main() -> None:
    parser = argparse.ArgumentParser(description="Bridge Twilio's media streams to Antiphon.")
    parser.add_argument("--public-url", required=True, help="this bridge, as Twilio reaches it")
    parser.add_argument("--agent", required=True, help="an agent in the server's config")
    parser.add_argument("--transfer-to", help="a number to which the agent may transfer a call")
    parser.add_argument("--antiphon", default="ws://127.0.0.1:8000", help="the server's URL")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=5050)
    flags = parser.parse_args()
    if not (token := os.environ.get("TWILIO_AUTH_TOKEN")):
        parser.error("Set TWILIO_AUTH_TOKEN, with which Twilio's requests are checked.")
    key = os.environ.get("ANTIPHON_API_KEY")
    options = Options(flags.antiphon, flags.public_url, token, flags.agent, key, flags.transfer_to)
    uvicorn.run(bridge(options), host=flags.host, port=flags.port, ws_max_size=FORM_BYTES)


if __name__ == "__main__":
    main()
