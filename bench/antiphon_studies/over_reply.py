"""Makes a sound over a reply that plays in a room, and records what the server does."""

import asyncio
import base64
import itertools
import time
from dataclasses import dataclass, field
from typing import Any

from antiphon_bench.acoustics import Acoustics
from antiphon_bench.microphone import CLEAN, Microphone
from antiphon_bench.plan import Server
from antiphon_bench.player import Player
from antiphon_bench.speech import Utterance
from antiphon_bench.wire import Event, Failure, Wire, dial, error_in
from antiphon_client.internal.pacing import paced, until_first

_TOPICS = ("the sea", "bread", "trains", "the moon", "cats", "chess", "rain", "Rome", "tea")
_INTO_REPLY, _AFTERWARDS, _PATIENCE = 1.0, 1.5, 180.0  # seconds


@dataclass
class Trial:
    events: list[Event] = field(default_factory=list)
    began: float | None = None  # when the sound did
    stopped: float | None = None  # when `speech_started` first came

    @property
    def seconds_to_stop(self) -> float | None:
        return self.stopped - self.began if self.stopped and self.began else None

    @property
    def words(self) -> str:
        heard = self.of("conversation.item.input_audio_transcription.completed")
        return " ".join(event["transcript"] for event in heard).strip()

    def of(self, type: str) -> list[Event]:
        return [event for event in self.events if event["type"] == type]


async def over_reply(
    server: Server,
    detection: str,
    sound: Utterance | None,
    acoustics: Acoustics = CLEAN,
    seed: int = 0,
    tokens: int = 24,
) -> Trial:
    """With no `sound`, the reply is heard out."""
    format: dict[str, Any] = {"format": {"type": "audio/pcmu"}} if acoustics.telephone else {}
    heard = {"transcription": {"model": "whisper-1"}, "turn_detection": {"type": detection}}
    settings = {
        "type": "realtime",
        "instructions": "Answer at length.",
        "max_output_tokens": tokens,
        "audio": {"input": heard | format, "output": format},
    }
    async with dial(server, settings) as wire, asyncio.timeout(_PATIENCE):
        call = _Call(wire, Microphone(wire, acoustics, seed))
        topic = _TOPICS[seed % len(_TOPICS)]
        await until_first(call.act(topic, sound), call.listen(), call.microphone.run())
    return call.trial


class _Call:
    def __init__(self, wire: Wire, microphone: Microphone) -> None:
        self._wire, self.microphone, self.trial = wire, microphone, Trial()
        self._player, self._sounds = Player(), asyncio.Event()

    async def act(self, topic: str, sound: Utterance | None) -> None:
        part = {"type": "input_text", "text": f"Tell me all about {topic}."}
        item = {"type": "message", "role": "user", "content": [part]}
        await self._wire.send("conversation.item.create", item=item)
        await self._wire.send("response.create")
        await self._sounds.wait()
        if sound:
            await asyncio.sleep(_INTO_REPLY)
            self.trial.began, ended = self.microphone.say(sound)
            await asyncio.sleep(ended + _AFTERWARDS - time.monotonic())
        async for _ in paced(itertools.count(), 0.1):
            if not self._is_busy(hears_it_out=not sound):
                return

    def _is_busy(self, *, hears_it_out: bool) -> bool:
        def count(type: str) -> int:
            return len(self.trial.of(type))

        transcribed = count("conversation.item.input_audio_transcription.completed")
        if count("input_audio_buffer.speech_started") > transcribed:
            return True
        is_playing = time.monotonic() < self._player.runs_dry + _AFTERWARDS
        is_writing = count("response.created") > count("response.done")
        return hears_it_out and not self.trial.stopped and (is_playing or is_writing)

    async def listen(self) -> None:
        while True:
            event, now = await self._wire.receive(), time.monotonic()
            match event["type"]:
                case "error":
                    raise Failure(error_in(event))
                case "response.output_audio.delta":
                    audio = base64.b64decode(event.pop("delta"))
                    self._player.play(self.microphone.received(audio, now), now)
                    self._sounds.set()
                case "input_audio_buffer.speech_started":
                    self.microphone.stop_playing(now)
                    self.trial.stopped = self.trial.stopped or now
            self.trial.events.append(event)
