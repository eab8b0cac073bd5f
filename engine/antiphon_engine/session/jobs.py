"""A session's prefills, replies, runs of the gate, and work on sound files."""

import asyncio
import time

from antiphon_engine.interfaces import Models
from antiphon_engine.listen.files import transcribe_file
from antiphon_engine.media import containers
from antiphon_engine.media.sound_files import Compressor
from antiphon_engine.scheduling.job_control import (
    BACKGROUND_PATIENCE,
    NOTE_PATIENCE,
    SPARE_TIME_PATIENCE,
    Ticket,
)
from antiphon_engine.scheduling.tasks import Work
from antiphon_engine.session.job_table import Ledger
from antiphon_engine.session.pictures import Gallery
from antiphon_engine.speak.reply import Reply
from antiphon_engine.tools.caller import Author, open_author
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError

_PATIENCE = {"call": SPARE_TIME_PATIENCE, "request": BACKGROUND_PATIENCE, "note": NOTE_PATIENCE}


class Jobs:
    def __init__(self, models: Models, gallery: Gallery, work: Work, ledger: Ledger) -> None:
        self._models, self._gallery, self._work, self._ledger = models, gallery, work, ledger
        self._author = open_author(models.language)
        self._author_job = -1
        self._standby: Author | None = None
        self._standby_job = -1
        # Out-of-band responses tend to repeat one prompt, so they keep a cache between them.
        self._spare, self._spare_job = open_author(models.language), -1
        self._gaze, self._gaze_job = models.gate.open() if models.gate else None, -1
        self._replies: dict[int, Reply] = {}
        self._uncompressed: dict[int, asyncio.Queue[link.Compress]] = {}

    def handle(self, command: link.JobCommand) -> None:
        match command:
            case link.Generate():
                self._generate(command)
            case link.Prefill():
                self._prefill(command)
            case link.DropStandby():
                self._drop_standby(promote=command.promote)
            case link.Judge():
                self._judge(command)
            case link.Transcribe():
                self._transcribe(command)
            case link.Compress():
                self._compress(command)
            case link.Credit() if reply := self._replies.get(command.job):
                reply.add_credit(command.size, self._ledger.running[command.job].ticket)

    def _prefill(self, command: link.Prefill) -> None:
        author = (self._take_standby if command.standby else self._take_author)(command.job)
        messages = self._gallery.resolve(command.context)
        job = self._work.start(lambda ticket: author.prefill(messages, command.toolbox, ticket))
        self._ledger.track(command.job, job)

    def _generate(self, command: link.Generate) -> None:
        author = self._aside(command) if command.aside else self._take_author(command.job)
        deadline = None if command.due_ms is None else time.monotonic() + command.due_ms / 1000
        messages = self._gallery.resolve(command.request.context)
        reply = Reply(command, self._models.voices, self._work, self._ledger.report)
        self._replies[command.job] = reply

        def count(ended: link.Ended) -> None:
            del self._replies[command.job]
            ended.tokens, ended.cut_short = reply.tokens, reply.cut_short

        job = self._work.start(
            lambda ticket: reply.run(author, messages, ticket), deadline, _PATIENCE[command.purpose]
        )
        self._ledger.track(command.job, job, count)

    def _judge(self, command: link.Judge) -> None:
        gaze, views = self._gaze, self._gallery.views(command.moments)

        async def run(ticket: Ticket) -> None:
            if gaze is None or not all(view.pictures for view in views):
                raise RequestError(ErrorCode.ENGINE_ERROR, "The gate has no picture to judge.")
            verdict = await gaze.judge(command.brief, views, command.fresh, command.memory, ticket)
            self._ledger.report(link.Judged(command.session, command.job, **vars(verdict)))

        self._ledger.cancel(self._gaze_job)
        self._gaze_job = command.job
        self._ledger.track(command.job, self._work.start(run, None, BACKGROUND_PATIENCE))

    def _transcribe(self, command: link.Transcribe) -> None:
        async def run(ticket: Ticket) -> None:
            await transcribe_file(command, self._models, ticket, self._ledger.report)

        self._ledger.track(command.job, self._work.start(run, None, BACKGROUND_PATIENCE))

    def _compress(self, first: link.Compress) -> None:
        is_new = first.job not in self._uncompressed
        (pieces := self._uncompressed.setdefault(first.job, asyncio.Queue())).put_nowait(first)

        async def run(_: Ticket) -> None:
            compressor, last = Compressor(first.container, first.rate, whole=first.whole), False
            while not last:
                last = (piece := await pieces.get()).last
                data = await asyncio.to_thread(compressor.add, piece.data, last=last)
                for part in containers.parts(first.session, first.job, data):
                    self._ledger.report(part)

        if is_new:
            job = self._work.start(run)
            self._ledger.track(first.job, job, lambda _: self._uncompressed.pop(first.job))

    def _take_author(self, job_id: int) -> Author:
        self._ledger.cancel(self._author_job)
        self._author_job = job_id
        return self._author

    def _take_standby(self, job_id: int) -> Author:
        self._ledger.cancel(self._standby_job)
        self._standby, self._standby_job = (
            self._standby or open_author(self._models.language),
            job_id,
        )
        return self._standby

    def _drop_standby(self, *, promote: bool) -> None:
        self._ledger.cancel(self._standby_job)
        if promote and self._standby:
            self._author = self._standby
        self._standby = None

    def _aside(self, command: link.Generate) -> Author:
        if command.due_ms is None or self._spare_job in self._ledger.running:
            return open_author(self._models.language)
        self._spare_job = command.job
        return self._spare
