"""Plays one virtual user's scenario until the round ends."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from antiphon_bench import pauses
from antiphon_bench.caller import PATIENCE_SECONDS, Caller
from antiphon_bench.microphone import Microphone
from antiphon_bench.plan import Plan, merged
from antiphon_bench.records import Samples
from antiphon_bench.speech import LabelledTurn
from antiphon_bench.wire import Event, Failure, Refused, Wire, dial, error_in
from antiphon_client.internal.pacing import paced, until_first

_STAGGER_SECONDS = 10.0  # about one turn and its answer
_THINKING_SECONDS = (0.3, 1.5)
_SOAK_CALL_SECONDS = (20.0, 300.0)
_WATCH = {"output_modalities": ["text"], "watch": {"query": "Tell me when you see a dog."}}
_PROMPTS = ("a red ball", "a blue ball", "a green square")
_VIDEO_FPS, _STEER_SECONDS = 24, 5.0


@dataclass
class VirtualUser:
    plan: Plan
    number: int
    start: float
    samples: Samples

    async def run(self) -> None:
        plan, end = self.plan, self.start + self.plan.seconds
        self._chance = random.Random(f"{plan.seed} {self.number}")
        stagger = min(_STAGGER_SECONDS, plan.seconds / 4)
        await asyncio.sleep(stagger * self.number / plan.sessions)
        if plan.scenario == "pauses":
            for turn in plan.labelled[self.number :: plan.sessions]:
                await self._call(partial(self._pause, turn), end)
        elif plan.scenario == "soak":
            while (now := time.monotonic()) < end:
                until = min(end, now + self._chance.uniform(*_SOAK_CALL_SECONDS))
                await self._call(self._talk, until)
                await asyncio.sleep(1)
        else:
            act = {"watch": self._watch, "video": self._steer}.get(plan.scenario, self._talk)
            await self._call(act, end)

    async def _call(self, act: Callable[[Wire, float], Awaitable[None]], until: float) -> None:
        settings, dialled = self.plan.settings, time.monotonic()
        if self.plan.scenario == "watch":
            settings = merged(_WATCH, settings)
        try:
            async with dial(self.plan.server, settings) as wire:
                self.samples.admitted += 1
                await act(wire, until)
        except Refused as refusal:
            self.samples.refusal_causes.append(str(refusal))
            self.samples.refusals.append(time.monotonic() - dialled)
        except Failure as error:
            self.samples.failures.append(str(error))

    async def _talk(self, wire: Wire, until: float) -> None:
        plan, chance = self.plan, self._chance
        caller = Caller(wire, self.samples, self.start, plan.tool_outputs, self._microphone(wire))

        async def converse() -> None:
            hears_it_out = True
            for utterance in itertools.cycle(chance.sample(plan.script, len(plan.script))):
                if hears_it_out:
                    await asyncio.sleep(chance.uniform(*_THINKING_SECONDS))
                hears_it_out = chance.random() >= plan.interruptions
                await caller.take_turn(utterance, hears_it_out=hears_it_out)
                if time.monotonic() > until:
                    return

        camera = [self._send_frames(wire)] if plan.frames else []
        await until_first(converse(), caller.microphone.run(), caller.ears(), *camera)

    async def _pause(self, turn: LabelledTurn, wire: Wire, until: float) -> None:
        microphone = self._microphone(wire)
        await until_first(pauses.play(wire, microphone, turn, self.samples), microphone.run())

    def _microphone(self, wire: Wire) -> Microphone:
        return Microphone(wire, self.plan.acoustics, self._chance.getrandbits(32))

    async def _send_frames(self, wire: Wire) -> None:
        """A frame a second, stamped with the time that it was sent."""
        first = self._chance.randrange(len(frames := self.plan.frames))
        async for frame in paced(itertools.cycle(frames[first:] + frames[:first]), 1.0):
            now_ms = (time.monotonic() - self.start) * 1000
            await wire.send("input_video_buffer.append", image=frame, timestamp_ms=now_ms)

    async def _watch(self, wire: Wire, until: float) -> None:
        async def judge() -> None:
            while time.monotonic() < until:
                sent = self.start + (await _next(wire, "watch.decision"))["timestamp_ms"] / 1000
                self.samples.gate_lags.append(time.monotonic() - sent)

        await until_first(judge(), self._send_frames(wire))

    async def _steer(self, wire: Wire, until: float) -> None:
        sent: dict[str, float] = {}

        async def steer() -> None:
            prompts = enumerate(itertools.cycle(reversed(_PROMPTS)))
            async for count, prompt in paced(prompts, _STEER_SECONDS, time.monotonic() + 1):
                sent[name := f"steer_{count}"] = time.monotonic()
                await wire.send("output_video.steer", prompt=prompt, event_id=name)

        async def play() -> None:
            runs_dry = None
            while time.monotonic() < until:
                chunk, now = await _next(wire, "output_video.chunk"), time.monotonic()
                started = (name for name in chunk.get("started_event_ids", ()) if name in sent)
                self.samples.steer_lags += [now - sent.pop(name) for name in started]
                if frames := chunk.get("num_frames"):
                    runs_dry = runs_dry or now
                    self.samples.video_stalls.append(max(0.0, now - runs_dry))
                    runs_dry = max(runs_dry, now) + frames / _VIDEO_FPS

        await wire.send("output_video.start", prompt=_PROMPTS[0], fps=_VIDEO_FPS)
        await until_first(play(), steer())


async def _next(wire: Wire, type: str) -> Event:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while (event := await wire.receive()).get("type") != type:
                if event.get("type") == "error":
                    raise Failure(error_in(event))
    except TimeoutError:
        raise Failure(f"No {type} came for {PATIENCE_SECONDS:.0f} s.") from None
    return event
