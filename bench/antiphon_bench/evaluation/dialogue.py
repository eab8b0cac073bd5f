"""Plays one case over one call.

The client ends each turn itself, so a pause in a recording cannot split it, and no reply has to be
played out. Events are read only while an answer is awaited.
"""

import asyncio
import base64
import contextlib
import re
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from msgspec import Struct

from antiphon_bench.evaluation.checks import judge
from antiphon_bench.evaluation.media import Media
from antiphon_bench.evaluation.results import Exchange, Run, ToolCall
from antiphon_bench.evaluation.script import Case, Turn
from antiphon_bench.plan import Server, merged
from antiphon_bench.wire import Event, Failure, Refused, Wire, dial, error_in
from antiphon_client.internal.files import BYTES_A_SECOND, RATE
from antiphon_client.internal.pacing import paced

_MOST_RESPONSES = 8  # in one turn; more is a model that calls in a loop
_REDIAL_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5)
_OUTPUT = re.compile(r"response\..+\.delta|response\.function_call_arguments\.done")
_PCM = {"type": "audio/pcm", "rate": RATE}


class _Part(Struct):
    text: str | None = None
    transcript: str | None = None


class _Item(Struct):
    type: str
    status: str | None = None
    content: list[_Part] | None = None
    name: str = ""
    call_id: str = ""
    arguments: str = ""


class _Usage(Struct):
    input_tokens: int | None = None


class _Response(Struct):
    status: str
    usage: _Usage | None = None
    status_details: dict[str, Any] | None = None
    output: list[_Item] | None = None


class _Audio(Struct):
    item_id: str
    delta: bytes


async def play(case: Case, media: Media, server: Server, turn_timeout: float) -> Run:
    turns: list[Exchange] = []
    answered, error = 0, None
    try:
        async with _dial_patiently(server, _settings(case)) as wire:
            dialogue = _Dialogue(wire, case, media, turns, turn_timeout)
            await dialogue.begin()
            cuts = [*(turn.interrupt for turn in case.turns[1:]), None]
            for turn, cut_at in zip(case.turns, cuts, strict=True):
                await dialogue.take_turn(turn, cut_at)
                answered += 1
    except Failure as failure:
        error = str(failure)
    checks = judge(case, turns[:answered])
    return Run(error is None and not any(check.failures for check in checks), error, turns, checks)


@contextlib.asynccontextmanager
async def _dial_patiently(server: Server, settings: dict[str, Any]) -> AsyncIterator[Wire]:
    """Dials a full server again, since the call that has just ended may still hold its place."""
    async with contextlib.AsyncExitStack() as stack:
        for pause in _REDIAL_SECONDS:
            try:
                wire = await stack.enter_async_context(dial(server, settings))
                break
            except Refused:
                await asyncio.sleep(pause)
        else:
            wire = await stack.enter_async_context(dial(server, settings))
        yield wire


def _settings(case: Case) -> dict[str, Any]:
    settings: dict[str, Any] = {"type": "realtime"}
    if case.instructions is not None:
        settings["instructions"] = case.instructions
    if case.tools:
        settings["tools"] = [
            {
                "type": "function",
                "name": name,
                "description": tool.description,
                "parameters": {"type": "object", "properties": {}} | tool.parameters,
            }
            for name, tool in case.tools.items()
        ]
    if any(turn.say or turn.audio for turn in case.turns):
        settings["audio"] = {"input": {"transcription": {"model": "whisper-1"}}}
    audio = {"input": {"format": _PCM, "turn_detection": None}, "output": {"format": _PCM}}
    return merged(merged(settings, case.session), {"audio": audio})


class _Dialogue:
    def __init__(
        self, wire: Wire, case: Case, media: Media, turns: list[Exchange], timeout: float
    ) -> None:
        self._wire, self._case, self._media = wire, case, media
        self._turns, self._timeout = turns, timeout
        self._began = self._turn_ended = time.monotonic()
        self._responses = 0
        self._last_spoken: Exchange | None = None
        self._bytes_to_cut: int | None = None  # of the answer's sound, before it is interrupted

    async def begin(self) -> None:
        """Waits until the settings are taken, since a case must not be judged without them."""
        try:
            async with asyncio.timeout(self._timeout):
                while (await self._receive()).get("type") != "session.updated":
                    pass
        except TimeoutError:
            raise Failure(f"The settings were not taken in {self._timeout:g} s.") from None

    async def take_turn(self, turn: Turn, cut_at: float | None) -> None:
        """Sends a turn and hears its answer, or only `cut_at` seconds of it."""
        self._turns.append(exchange := Exchange(turn.text or turn.say))
        self._bytes_to_cut = None if cut_at is None else round(cut_at * BYTES_A_SECOND)
        await asyncio.sleep(turn.pause)
        await self._use_camera(turn)
        try:
            async with asyncio.timeout(self._timeout):
                await self._send(turn, exchange)
                self._turn_ended = time.monotonic()
                await self._hear_answer(turn, exchange)
        except TimeoutError:
            raise Failure(f"The answer did not end in {self._timeout:g} s.") from None
        # Silence would meet every expectation of what must not be said.
        if not (exchange.reply or exchange.calls or exchange.interrupted):
            raise Failure("The answer had no words and no call.")

    async def _use_camera(self, turn: Turn) -> None:
        if turn.camera is False:
            await self._wire.send("input_video_buffer.clear")
        frames = (frame for name in turn.camera_files for frame in self._media.frames[name])
        async for frame in paced(frames, 1.0):
            now_ms = (time.monotonic() - self._began) * 1000
            await self._wire.send("input_video_buffer.append", image=frame, timestamp_ms=now_ms)

    async def _send(self, turn: Turn, exchange: Exchange) -> None:
        content = []
        if turn.picture:
            data = base64.b64encode(self._media.frames[turn.picture][0]).decode()
            content.append({"type": "input_image", "image_url": f"data:image/jpeg;base64,{data}"})
        if turn.text:
            content.append({"type": "input_text", "text": turn.text})
        if content:
            item = {"type": "message", "role": "user", "content": content}
            await self._wire.send("conversation.item.create", item=item)
        if turn.audio:
            pcm, exchange.user = self._media.recordings[turn.audio]
        elif turn.say:
            pcm = self._media.speech[self._case.voice, turn.say]
        else:
            return
        self._last_spoken = exchange
        for start in range(0, len(pcm), BYTES_A_SECOND):
            piece = pcm[start : start + BYTES_A_SECOND]
            await self._wire.send("input_audio_buffer.append", audio=piece)
        await self._wire.send("input_audio_buffer.commit")

    async def _hear_answer(self, turn: Turn, exchange: Exchange) -> None:
        options = {"response": {"instructions": turn.greet}} if turn.greet else {}
        for _ in range(_MOST_RESPONSES):
            await self._wire.send("response.create", **options)
            options, self._responses = {}, self._responses + 1
            response = await self._hear_response(exchange)
            items = response.output or []
            exchange.input_tokens = response.usage.input_tokens if response.usage else None
            parts = (part for item in items for part in item.content or ())
            words = (part.transcript or part.text or "" for part in parts)
            exchange.reply = " ".join(filter(None, map(str.strip, [exchange.reply, *words])))
            self._check_status(response, exchange)
            calls = [i for i in items if i.type == "function_call" and i.status != "incomplete"]
            for call in calls:
                await self._answer(call, exchange)
            if exchange.interrupted or not any(self._case.tools[c.name].follow_up for c in calls):
                return
        raise Failure(f"It was still calling tools after {_MOST_RESPONSES} responses.")

    async def _hear_response(self, exchange: Exchange) -> _Response:
        """Reads to the response's end. It interrupts as a client does: it cancels and truncates."""
        heard: dict[str, int] = {}  # bytes of sound, by item
        cut_item = None
        while (event := await self._receive()).get("type") != "response.done":
            if exchange.first_output_seconds is None and _OUTPUT.fullmatch(str(event.get("type"))):
                exchange.first_output_seconds = round(time.monotonic() - self._turn_ended, 3)
            is_sound = event.get("type") in ("response.output_audio.delta", "response.audio.delta")
            if not is_sound or self._bytes_to_cut is None or cut_item:
                continue
            audio = msgspec.convert(event, _Audio)
            played = min(len(audio.delta), self._bytes_to_cut)
            heard[audio.item_id] = heard.get(audio.item_id, 0) + played
            self._bytes_to_cut -= played
            if played < len(audio.delta):
                cut_item, exchange.interrupted = audio.item_id, True
                await self._wire.send("response.cancel")
        if cut_item:
            end_ms = heard[cut_item] * 1000 // BYTES_A_SECOND
            await self._wire.send(
                "conversation.item.truncate", item_id=cut_item, content_index=0, audio_end_ms=end_ms
            )
        return msgspec.convert(event.get("response"), _Response)

    def _check_status(self, response: _Response, exchange: Exchange) -> None:
        details = response.status_details or {}
        reason = details.get("reason")
        was_cut = response.status == "cancelled" and exchange.interrupted
        was_capped = reason == "max_output_tokens" and "max_output_tokens" in self._case.session
        if response.status == "failed":
            cause = error_in(details) if details.get("error") else "The server gave no cause."
            raise Failure(f"The response failed: {cause}")
        if not (response.status == "completed" or was_cut or was_capped):
            raise Failure(f"The response was {response.status}: {reason or 'no reason given'}.")

    async def _answer(self, call: _Item, exchange: Exchange) -> None:
        if (tool := self._case.tools.get(call.name)) is None:
            raise Failure(f"It called {call.name!r}, which is not declared.")
        try:
            arguments = msgspec.json.decode(call.arguments or "{}", type=dict[str, Any])
        except msgspec.DecodeError:
            cause = f"Its arguments for {call.name} are not a JSON object: {call.arguments}"
            raise Failure(cause) from None
        output = tool.output
        text = output if isinstance(output, str) else msgspec.json.encode(output).decode()
        exchange.calls.append(ToolCall(call.name, arguments, text, self._responses))
        item = {"type": "function_call_output", "call_id": call.call_id, "output": text}
        await self._wire.send("conversation.item.create", item=item)

    async def _receive(self) -> Event:
        match event := await self._wire.receive():
            case {"type": "error", "error": {"code": "response_cancel_not_active"}}:
                pass  # The response had ended before the interruption reached the server.
            case {"type": "error" | "conversation.item.input_audio_transcription.failed"}:
                raise Failure(f"The server sent an error: {error_in(event)}")
            case {
                "type": "conversation.item.input_audio_transcription.completed",
                "transcript": str(words),
            } if self._last_spoken:
                self._last_spoken.heard = words
        return event
