"""Runs a session's jobs: prefills, replies, runs of the gate, and the handling of sound files."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from antiphon_engine.context import as_judged, with_instruction, with_note
from antiphon_engine.interfaces import Models, PromptMessage
from antiphon_engine.listen.files import transcribe_file
from antiphon_engine.media import containers
from antiphon_engine.media.sound_files import Compressor
from antiphon_engine.scheduling.scheduler import (
    BACKGROUND_MAX_WAIT,
    NOTE_MAX_WAIT,
    SPARE_TIME_MAX_WAIT,
    JobControl,
    SessionTask,
    SessionTasks,
)
from antiphon_engine.see.requests import KINDS, RULES, interpret
from antiphon_engine.see.sight import Sight, told_if_blind
from antiphon_engine.see.topic import TOPICS, TopicClassifier
from antiphon_engine.session.pictures import PictureStore
from antiphon_engine.speak.reply import ReplyStream
from antiphon_engine.tools.caller import ToolCaller, open_caller
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)

_NO_GUESSING = (
    "If you speak for a business, the instructions above are all that you know about it. "
    "Where they do not mention what the user asks about it, do not guess: "
    'say "I\'m not sure about that".'
)
_MAX_WAIT = {"call": SPARE_TIME_MAX_WAIT, "request": BACKGROUND_MAX_WAIT, "note": NOTE_MAX_WAIT}


class JobTable:
    """The table holds running jobs by the gateway's ids, and ends each with one `Ended`."""

    def __init__(self, session: str, report: Callable[[link.JobEvent], None]) -> None:
        self._session, self.report = session, report
        self.running: dict[int, SessionTask[None]] = {}

    def track(
        self,
        job_id: int,
        job: SessionTask[None],
        on_end: Callable[[link.Ended], object] = lambda _: None,
    ) -> None:
        """Reports the job's end when it comes. `on_end` may add to the report."""

        def finish(_: Any) -> None:
            del self.running[job_id]
            on_end(ended := link.Ended(self._session, job_id, "done"))
            if job.task.cancelled():
                ended.outcome = "cancelled"
            elif error := job.task.exception():
                _blame(ended, error)
            self.report(ended)

        self.running[job_id] = job
        job.task.add_done_callback(finish)

    def cancel(self, job_id: int) -> None:
        if job := self.running.get(job_id):
            job.cancel()

    def fail(self, job_id: int, error: Exception) -> None:
        """Ends a job whose command raised."""
        _blame(ended := link.Ended(self._session, job_id, "failed"), error)
        if job_id in self.running:
            self.cancel(job_id)
        else:
            self.report(ended)


class JobDispatcher:
    """The dispatcher starts a job for each command, and lends each cache to one job at a time."""

    def __init__(
        self,
        models: Models,
        pictures: PictureStore,
        tasks: SessionTasks,
        table: JobTable,
        minted: link.MintedPrompt | None,
    ) -> None:
        self._minted = minted
        self._models, self._pictures, self._tasks, self._table = models, pictures, tasks, table
        self._caller, self._caller_job = open_caller(models.language), -1
        self._topics = TopicClassifier(models.language.open())
        self._sight = self._open_sight()
        self._standby: ToolCaller | None = None
        self._standby_job = -1
        # Out-of-band responses tend to repeat one prompt, so they keep a cache between them.
        self._spare, self._spare_job = open_caller(models.language), -1
        self._gate_session, self._gate_job = models.gate.open() if models.gate else None, -1
        self._replies: dict[int, ReplyStream] = {}
        self._uncompressed: dict[int, asyncio.Queue[link.Compress]] = {}

    def handle(self, command: link.JobCommand) -> None:
        match command:
            case link.Generate():
                self._generate(command)
            case link.Prefill():
                self._prefill(command)
            case link.DropStandby():
                self._drop_standby(promote=command.promote)
            case link.RunGate():
                self._run_gate(command)
            case link.Interpret():
                self._interpret(command)
            case link.Transcribe():
                self._transcribe(command)
            case link.Compress():
                self._compress(command)
            case link.Credit() if reply := self._replies.get(command.job):
                reply.add_credit(command.size, self._table.running[command.job].control)

    def _prefill(self, command: link.Prefill) -> None:
        caller = (self._take_standby if command.standby else self._take_caller)(command.job)
        sight, messages = self._sight, self._pictures.resolve(command.context)

        async def run(control: JobControl) -> None:
            control.instructions_salt = self._instructions_salt(command.context, command.toolbox)
            shown = await sight.in_words(messages, control) if sight else messages
            await caller.prefill(self._told(shown), command.toolbox, control)
            if sight and not command.standby:
                await sight.prefill(messages, control)

        self._table.track(command.job, self._tasks.start(run))

    def _generate(self, command: link.Generate) -> None:
        sight: Sight | None
        if command.purpose == "note" and self._models.summarizer:
            caller, sight = open_caller(self._models.summarizer), None
        elif command.request.by_vision_model and self._models.vision:
            caller, sight = open_caller(self._models.vision), None
        elif command.aside:
            caller, sight = self._aside(command), self._open_sight()
        else:
            caller, sight = self._take_caller(command.job), self._sight
        deadline = None if command.due_ms is None else time.monotonic() + command.due_ms / 1000
        messages = self._pictures.resolve(command.request.context)
        messages = as_judged(messages) if command.request.by_vision_model else messages
        reply = ReplyStream(command, self._models.voices, self._tasks, self._table.report)
        self._replies[command.job] = reply

        def count(ended: link.Ended) -> None:
            del self._replies[command.job]
            ended.tokens, ended.cut_short = reply.tokens, reply.cut_short

        async def run(control: JobControl) -> None:
            shown, request = messages, command.request
            control.instructions_salt = self._instructions_salt(request.context, request.toolbox)
            if sight and shown:
                shown = await sight.in_words(messages, control)
                if note := await sight.look(messages, control):
                    self._table.report(link.Looked(command.session, command.job, str(note)))
                    shown = with_note(shown, note)
            # A request from outside the conversation is given to the model as it was written.
            await reply.run(
                caller, self._told(shown) if shown and not command.aside else shown, control
            )

        job = self._tasks.start(run, deadline, _MAX_WAIT[command.purpose])
        self._table.track(command.job, job, count)

    def _run_gate(self, command: link.RunGate) -> None:
        gate, frames = self._gate_session, self._pictures.views(command.frames)

        async def run(control: JobControl) -> None:
            if gate is None or not all(frame.pictures for frame in frames):
                raise RequestError(ErrorCode.ENGINE_ERROR, "The gate has no picture to judge.")
            verdict = await gate.judge(
                command.request, frames, command.fresh, command.memory, control
            )
            self._table.report(link.GateScores(command.session, command.job, **vars(verdict)))

        self._table.cancel(self._gate_job)
        self._gate_job = command.job
        self._table.track(command.job, self._tasks.start(run, None, BACKGROUND_MAX_WAIT))

    def _interpret(self, command: link.Interpret) -> None:
        async def run(control: JobControl) -> None:
            self._table.report(await interpret(command, self._models, self._topics, control))

        deadline = time.monotonic() if command.kind in ("turn", "steer") else None
        self._table.track(command.job, self._tasks.start(run, deadline))

    def _transcribe(self, command: link.Transcribe) -> None:
        run = partial(transcribe_file, command, self._models, self._table.report)
        self._table.track(command.job, self._tasks.start(run, None, BACKGROUND_MAX_WAIT))

    def _compress(self, first: link.Compress) -> None:
        is_new = first.job not in self._uncompressed
        (pieces := self._uncompressed.setdefault(first.job, asyncio.Queue())).put_nowait(first)

        async def run(_: JobControl) -> None:
            compressor, last = Compressor(first.container, first.rate, whole=first.whole), False
            while not last:
                last = (piece := await pieces.get()).last
                data = await asyncio.to_thread(compressor.add, piece.data, last=last)
                for part in containers.parts(first.session, first.job, data):
                    self._table.report(part)

        if is_new:
            job = self._tasks.start(run)
            self._table.track(first.job, job, lambda _: self._uncompressed.pop(first.job))

    def _instructions_salt(self, context: link.Context, toolbox: link.Toolbox | None) -> str:
        minted = self._minted
        return minted.cache_salt if minted and minted.opens(context, toolbox) else ""

    def _told(self, shown: list[PromptMessage]) -> list[PromptMessage]:
        return _with_limits(shown, self._models, self._sight)

    def _open_sight(self) -> Sight | None:
        models = self._models
        if models.vision is None:
            return None
        return Sight(self._topics, models.vision, self._pictures.frames_before)

    def _take_caller(self, job_id: int) -> ToolCaller:
        self._table.cancel(self._caller_job)
        self._caller_job = job_id
        return self._caller

    def _take_standby(self, job_id: int) -> ToolCaller:
        self._table.cancel(self._standby_job)
        self._standby = self._standby or open_caller(self._models.language)
        self._standby_job = job_id
        return self._standby

    def _drop_standby(self, *, promote: bool) -> None:
        self._table.cancel(self._standby_job)
        if promote and self._standby:
            self._caller = self._standby
        self._standby = None

    def _aside(self, command: link.Generate) -> ToolCaller:
        if command.due_ms is None or self._spare_job in self._table.running:
            return open_caller(self._models.language)
        self._spare_job = command.job
        return self._spare


async def preload(models: Models, instructions: str, control: JobControl) -> None:
    """Reads the prompts with which a call opens, if it has these instructions and no tools."""
    opening = [PromptMessage("system", [instructions]), PromptMessage("user", [])]
    with contextlib.suppress(RequestError):  # each call will be told that they are too long
        if instructions:
            await models.language.open().prefill(_with_limits(opening, models, None), control)
        if models.gate and not models.is_tiny:
            await TOPICS.prefill(models.language.open(), control)
        if models.gate and not models.gate.info.trained:
            for examples in (KINDS, RULES):
                await examples.prefill(models.language.open(), control)


def _with_limits(
    shown: list[PromptMessage], models: Models, sight: Sight | None
) -> list[PromptMessage]:
    """Adds what the model must know of its own limits to a call's instructions."""
    # A client may want no prompt, and a tiny model is only distracted by more rules.
    if shown[0].role != "system" or models.is_tiny:
        return shown
    return with_instruction(sight.told(shown) if sight else told_if_blind(shown), _NO_GUESSING)


def _blame(ended: link.Ended, error: BaseException) -> None:
    if isinstance(error, RequestError):
        ended.outcome, ended.code, ended.message = "failed", error.code, error.message
    else:
        _log.error("A job failed", exc_info=error)
        ended.outcome, ended.code = "failed", ErrorCode.ENGINE_ERROR
        ended.message = f"The model raised {type(error).__name__}; see the server's log."
