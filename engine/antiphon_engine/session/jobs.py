"""A session's prefills, replies, runs of the gate, and work on sound files."""

import asyncio
import time

from antiphon_engine.interfaces import Models
from antiphon_engine.listen.files import transcribe_file
from antiphon_engine.media import containers
from antiphon_engine.media.sound_files import Compressor
from antiphon_engine.scheduling.job_control import (
    BACKGROUND_MAX_WAIT,
    NOTE_MAX_WAIT,
    SPARE_TIME_MAX_WAIT,
    JobControl,
)
from antiphon_engine.scheduling.tasks import SessionTasks
from antiphon_engine.session.job_table import JobTable
from antiphon_engine.session.pictures import PictureStore
from antiphon_engine.speak.reply import ReplyStream
from antiphon_engine.tools.caller import ToolCaller, open_caller
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError

_MAX_WAIT = {"call": SPARE_TIME_MAX_WAIT, "request": BACKGROUND_MAX_WAIT, "note": NOTE_MAX_WAIT}


class JobDispatcher:
    def __init__(
        self, models: Models, picture_store: PictureStore, work: SessionTasks, job_table: JobTable
    ) -> None:
        self._models, self._picture_store, self._work, self._job_table = (
            models,
            picture_store,
            work,
            job_table,
        )
        self._caller = open_caller(models.language)
        self._caller_job = -1
        self._standby: ToolCaller | None = None
        self._standby_job = -1
        # Out-of-band responses tend to repeat one prompt, so they keep a cache between them.
        self._spare, self._spare_job = open_caller(models.language), -1
        self._gate_session, self._gate_session_job = models.gate.open() if models.gate else None, -1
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
                self._judge(command)
            case link.Transcribe():
                self._transcribe(command)
            case link.Compress():
                self._compress(command)
            case link.Credit() if reply := self._replies.get(command.job):
                reply.add_credit(command.size, self._job_table.running[command.job].control)

    def _prefill(self, command: link.Prefill) -> None:
        caller = (self._take_standby if command.standby else self._take_caller)(command.job)
        messages = self._picture_store.resolve(command.context)
        job = self._work.start(lambda control: caller.prefill(messages, command.toolbox, control))
        self._job_table.track(command.job, job)

    def _generate(self, command: link.Generate) -> None:
        caller = self._aside(command) if command.aside else self._take_caller(command.job)
        deadline = None if command.due_ms is None else time.monotonic() + command.due_ms / 1000
        messages = self._picture_store.resolve(command.request.context)
        reply = ReplyStream(command, self._models.voices, self._work, self._job_table.report)
        self._replies[command.job] = reply

        def count(ended: link.Ended) -> None:
            del self._replies[command.job]
            ended.tokens, ended.cut_short = reply.tokens, reply.cut_short

        job = self._work.start(
            lambda control: reply.run(caller, messages, control),
            deadline,
            _MAX_WAIT[command.purpose],
        )
        self._job_table.track(command.job, job, count)

    def _judge(self, command: link.RunGate) -> None:
        gate_session, views = self._gate_session, self._picture_store.views(command.moments)

        async def run(control: JobControl) -> None:
            if gate_session is None or not all(view.pictures for view in views):
                raise RequestError(ErrorCode.ENGINE_ERROR, "The gate has no picture to judge.")
            verdict = await gate_session.judge(
                command.brief, views, command.fresh, command.memory, control
            )
            self._job_table.report(link.GateScores(command.session, command.job, **vars(verdict)))

        self._job_table.cancel(self._gate_session_job)
        self._gate_session_job = command.job
        self._job_table.track(command.job, self._work.start(run, None, BACKGROUND_MAX_WAIT))

    def _transcribe(self, command: link.Transcribe) -> None:
        async def run(control: JobControl) -> None:
            await transcribe_file(command, self._models, control, self._job_table.report)

        self._job_table.track(command.job, self._work.start(run, None, BACKGROUND_MAX_WAIT))

    def _compress(self, first: link.Compress) -> None:
        is_new = first.job not in self._uncompressed
        (pieces := self._uncompressed.setdefault(first.job, asyncio.Queue())).put_nowait(first)

        async def run(_: JobControl) -> None:
            compressor, last = Compressor(first.container, first.rate, whole=first.whole), False
            while not last:
                last = (piece := await pieces.get()).last
                data = await asyncio.to_thread(compressor.add, piece.data, last=last)
                for part in containers.parts(first.session, first.job, data):
                    self._job_table.report(part)

        if is_new:
            job = self._work.start(run)
            self._job_table.track(first.job, job, lambda _: self._uncompressed.pop(first.job))

    def _take_caller(self, job_id: int) -> ToolCaller:
        self._job_table.cancel(self._caller_job)
        self._caller_job = job_id
        return self._caller

    def _take_standby(self, job_id: int) -> ToolCaller:
        self._job_table.cancel(self._standby_job)
        self._standby, self._standby_job = (
            self._standby or open_caller(self._models.language),
            job_id,
        )
        return self._standby

    def _drop_standby(self, *, promote: bool) -> None:
        self._job_table.cancel(self._standby_job)
        if promote and self._standby:
            self._caller = self._standby
        self._standby = None

    def _aside(self, command: link.Generate) -> ToolCaller:
        if command.due_ms is None or self._spare_job in self._job_table.running:
            return open_caller(self._models.language)
        self._spare_job = command.job
        return self._spare
