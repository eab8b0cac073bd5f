"""Simulates one person on a call, who speaks, hears the answer, and sometimes speaks over it."""

import asyncio
import base64
import contextlib
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec

from antiphon_bench.microphone import Microphone
from antiphon_bench.player import Player
from antiphon_bench.records import Samples, Turn
from antiphon_bench.speech import Utterance
from antiphon_bench.wire import Event, Wire, error_in
from antiphon_client.internal.files import BYTES_A_SECOND

PATIENCE_SECONDS = 30.0  # an answer that takes longer is a failure, and counts as this wait

_INTERRUPT_AFTER_SECONDS = 1.0


@dataclass
class _TurnState:
    turn: Turn
    began: float
    ended: float
    old_runs_dry: float  # when the last reply would fall silent, if nothing stopped it
    player: Player = field(default_factory=Player)
    responses: set[str] = field(default_factory=set)  # begun since the server last heard speech
    stopped: float | None = None  # when the server stopped it
    is_over: bool = False


class Caller:
    def __init__(
        self,
        wire: Wire,
        samples: Samples,
        start: float,
        tool_outputs: dict[str, Any],
        microphone: Microphone | None = None,
    ) -> None:
        self._wire, self._samples, self._start = wire, samples, start
        self._tool_outputs = tool_outputs
        self.microphone = microphone or Microphone(wire)
        self._now: _TurnState | None = None
        self._changed = asyncio.Event()

    async def take_turn(self, utterance: Utterance, *, hears_it_out: bool = True) -> Turn:
        """Returns when the answer has been played, or else a second into it."""
        began, ended = self.microphone.say(utterance)
        old = self._now
        turn = Turn(ended - self._start, utterance.words)
        self._now = state = _TurnState(turn, began, ended, old.player.runs_dry if old else 0.0)
        try:
            await self._listen(state, hears_it_out)
        except TimeoutError:
            self._samples.failures.append(f"Nothing came for {PATIENCE_SECONDS:.0f} s.")
        first = state.player.first_audible
        turn.wait = PATIENCE_SECONDS if first is None else first - ended if first > ended else None
        turn.stalls, turn.cut_in = state.player.stalls, turn.cut_in or turn.wait is None
        self._samples.turns.append(turn)
        if state.old_runs_dry > began:
            stopped = state.old_runs_dry if state.stopped is None else state.stopped
            self._samples.stops.append(max(0.0, stopped - began))
        return turn

    async def _listen(self, state: _TurnState, hears_it_out: bool) -> None:
        def leaves_at() -> float | None:
            first, dry = state.player.first_audible, state.player.runs_dry
            if not hears_it_out and first is not None and first > state.ended:
                return first + _INTERRUPT_AFTER_SECONDS
            return max(dry, state.ended) if state.is_over else None

        while (leaves := leaves_at()) is None:
            self._changed.clear()
            since = max(state.ended, state.player.runs_dry)
            async with asyncio.timeout(since + PATIENCE_SECONDS - time.monotonic()):
                await self._changed.wait()
        await asyncio.sleep(leaves - time.monotonic())

    async def ears(self) -> None:
        while True:
            event = await self._wire.receive()
            if event.get("type") == "error":
                self._samples.failures.append(error_in(event))
            elif self._now is not None:
                with contextlib.suppress(KeyError):  # an event that lacks its fields says nothing
                    await self._hear(self._now, event, time.monotonic())
                self._changed.set()

    async def _hear(self, state: _TurnState, event: Event, now: float) -> None:
        turn = state.turn
        match event["type"]:
            case "input_audio_buffer.speech_started":
                # A pause in the recording may have ended a turn, whose answer is now void.
                first = state.player.first_audible or now
                turn.false_stop |= state.ended < first < now
                turn.cut_in |= first < min(now, state.ended)
                self.microphone.stop_playing(now)
                state.player, state.responses, state.is_over = Player(), set(), False
                state.stopped = state.stopped or min(now, state.old_runs_dry)
            case "conversation.item.input_audio_transcription.completed":
                turn.heard = f"{turn.heard or ''} {event['transcript']}".strip()
            case "conversation.item.input_audio_transcription.failed":
                self._samples.failures.append(error_in(event))
            case "response.created":
                state.responses.add(event["response"]["id"])
            case "response.output_audio.delta" | "response.audio.delta":
                pcm = self.microphone.received(base64.b64decode(event["delta"]), now)
                if event["response_id"] in state.responses:
                    state.player.play(pcm, now)
                elif state.stopped is None:
                    seconds = len(pcm) / BYTES_A_SECOND
                    state.old_runs_dry = max(state.old_runs_dry, now) + seconds
                else:
                    state.stopped = now
            case "response.timings":
                turn.stages = {k[:-3]: ms / 1000 for k, ms in event.items() if k.endswith("_ms")}
            case "response.done" if event["response"]["id"] in state.responses:
                await self._finish(state, event["response"])

    async def _finish(self, state: _TurnState, response: Event) -> None:
        calls = [item for item in response.get("output") or () if item["type"] == "function_call"]
        if response["status"] == "failed":
            self._samples.failures.append(error_in(response.get("status_details") or {}))
        elif response["status"] == "cancelled":
            return
        elif calls:
            for call in calls:
                await self._answer(call)
            await self._wire.send("response.create")
            return
        elif state.player.first_audible is None:
            self._samples.failures.append("A reply had no sound.")
        state.is_over = True

    async def _answer(self, call: Event) -> None:
        output = self._tool_outputs.get(call["name"], "Done.")
        text = output if isinstance(output, str) else msgspec.json.encode(output).decode()
        item = {"type": "function_call_output", "call_id": call["call_id"], "output": text}
        await self._wire.send("conversation.item.create", item=item)
