"""Measures what a turn costs on this CPU, so that an engine admits the calls that it can hold."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import aclosing

import numpy as np

from antiphon_engine.interfaces import (
    HEARING_RATE,
    DecodeOptions,
    Models,
    PromptMessage,
    Segment,
    Token,
)
from antiphon_engine.media.pcm import Resampler
from antiphon_engine.scheduling.scheduler import (
    NOTE_MAX_WAIT,
    JobControl,
    SessionTask,
    SessionTasks,
)
from antiphon_protocol.decoding import GREEDY

_log = logging.getLogger(__name__)

_QUESTION, _TIMED_TOKENS = "Tell me why the sky is blue.", 12
# A usual turn is transcribed three times, and its reply has so many tokens and seconds of speech.
_TRANSCRIPTIONS, _REPLY_TOKENS, _REPLY_SECONDS = 3, 40, 8.0
# Of work, from all the calls together, in the time that each takes a turn. With more than this,
# one answer in twenty is over two seconds late.
_WORK_SECONDS = 10.0
# Other programs only ever slow a measurement, so the least of the latest ones counts.
_FIRST_ROUNDS, _KEPT_ROUNDS = 3, 6
_IDLE_SECONDS, _DOUBT_SECONDS, _REST_SECONDS = 2.0, 20.0, 600.0


class CapacityMeter:
    """The meter times a turn now and then, while the engine has nothing else to do."""

    def __init__(self, models: Models, tasks: SessionTasks, estimate: int, most: int) -> None:
        self._models, self._tasks = models, tasks
        self._estimate, self._most = estimate, max(estimate, most)
        self._costs = deque[float](maxlen=_KEPT_ROUNDS)
        self._job: SessionTask[float] | None = None

    async def run(self, is_idle: Callable[[], bool], report: Callable[[int], None]) -> None:
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            if not is_idle():
                continue
            self._job = job = self._tasks.start(self._turn_seconds, None, NOTE_MAX_WAIT)
            try:
                await asyncio.wait([job.task])
            finally:
                job.cancel()
            if job.task.cancelled():
                continue
            if error := job.task.exception():
                _log.warning("Cannot measure how many calls this engine holds: %r", error)
                return
            self._costs.append(job.task.result())
            if len(self._costs) < _FIRST_ROUNDS:
                continue
            calls = max(1, min(self._most, round(_WORK_SECONDS / min(self._costs))))
            # Another engine may still be loading, so it takes longer to be sure of a low figure.
            if is_sure := calls >= self._estimate or len(self._costs) == _KEPT_ROUNDS:
                report(calls)
            await asyncio.sleep(_REST_SECONDS if is_sure else _DOUBT_SECONDS)

    def give_way(self) -> None:
        """Drops the measurement that is under way, since a session has opened."""
        if self._job:
            self._job.cancel()

    async def _turn_seconds(self, control: JobControl) -> float:
        models, voice = self._models, self._models.voices.all[0]
        samples = np.concatenate(
            [each.samples async for each in voice.speak(_QUESTION, 1, control)]
        )
        speaking, control.worked = control.worked * voice.rate / len(samples), 0.0

        heard = Resampler(voice.rate, HEARING_RATE).convert(samples)
        await models.transcriber.transcribe(Segment(heard, is_glimpse=True), control)
        hearing = control.worked

        chat, asked = models.language.open(), [PromptMessage("user", [_QUESTION])]
        await chat.prefill(asked, control, DecodeOptions(is_whole=True))
        control.worked, options = 0.0, DecodeOptions(decoding=GREEDY)
        async with aclosing(chat.generate(asked, _TIMED_TOKENS, control, options)) as outputs:
            tokens = sum([isinstance(each, Token) async for each in outputs])
        writing = control.worked / max(1, tokens - 1)
        return _TRANSCRIPTIONS * hearing + _REPLY_TOKENS * writing + _REPLY_SECONDS * speaking
