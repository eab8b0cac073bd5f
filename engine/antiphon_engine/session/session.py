"""Connects the parts that serve one call in the engine, and keeps its input in order."""

import asyncio
import logging
from collections.abc import Callable

from antiphon_engine.interfaces import Diffuser, Models
from antiphon_engine.listen.listener import Listener
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, SessionTasks
from antiphon_engine.session.diffuse import Drawings
from antiphon_engine.session.jobs import JobDispatcher, JobTable
from antiphon_engine.session.pictures import PictureStore
from antiphon_protocol import limits, link

_log = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        session_id: str,
        models: Models | None,
        scheduler: Scheduler,
        report: Callable[[link.SessionReport], None],
        diffuser: Diffuser | None = None,
        cache_salt: str = "",
        minted: link.MintedPrompt | None = None,
        adapter: str = "",
    ) -> None:
        self._id, self._report, self._crash_marker = session_id, report, scheduler.crash_marker
        self._tasks = tasks = SessionTasks(scheduler, session_id, cache_salt, adapter)
        gate, has_eyes = (models.gate, bool(models.vision)) if models else (None, False)
        self._pictures = pictures = PictureStore(gate, samples_frames=has_eyes)
        self._job_table = job_table = JobTable(session_id, report)
        self._jobs = JobDispatcher(models, pictures, tasks, job_table, minted) if models else None
        sounds, heard = pictures.sounds, self._heard
        self._listener = Listener(session_id, models, tasks, heard, sounds) if models else None
        # A lock of its own, or a long step on another device would hold up this session's speech.
        apart = SessionTasks(scheduler, session_id)
        self._drawings = Drawings(diffuser, pictures, apart, job_table) if diffuser else None
        self._inputs: asyncio.Queue[link.InputCommand] = asyncio.Queue()  # bounded by credit
        # Pictures are decoded beside the listener. What must come after one waits here behind it.
        self._ordered: asyncio.Queue[link.Show | link.SessionReport] = asyncio.Queue()
        self._unreported = self._held_turn_events = 0
        self._consumed = 0
        tasks.start(self._read_inputs)
        tasks.start(self._read_pictures)

    def handle(self, command: link.SessionCommand) -> None:
        try:
            self._dispatch(command)
        except Exception as error:
            if (job := getattr(command, "job", None)) is None:
                raise
            self._job_table.fail(job, error)

    async def close(self) -> None:
        await asyncio.gather(*(part.close() for part in (self._tasks, self._drawings) if part))
        self._jobs = None  # its caches are large, and must not wait for a collection of cycles

    def _dispatch(self, command: link.SessionCommand) -> None:
        if isinstance(command, link.InputCommand):
            self._inputs.put_nowait(command)
        elif isinstance(command, link.Forget):
            self._pictures.forget(command.ids, camera_is_off=command.camera_is_off)
        elif isinstance(command, link.Cancel):
            self._job_table.cancel(command.job)
        elif isinstance(command, link.DrawingCommand) and self._drawings:
            self._drawings.handle(command)
        elif isinstance(command, link.JobCommand) and self._jobs:
            self._jobs.handle(command)

    async def _read_inputs(self, _: JobControl) -> None:
        listener = self._listener
        while True:
            try:
                async with asyncio.timeout(listener.max_wait if listener else None):
                    command = await self._inputs.get()
            except TimeoutError:
                if listener and self._inputs.empty():
                    listener.give_up()
                continue
            if isinstance(command, link.Show):
                self._in_order(command)
            elif isinstance(command, link.Sync):
                self._in_order(link.Synced(self._id))
            else:
                await self._hear(command)

    async def _hear(self, command: link.InputCommand) -> None:
        try:
            if self._listener:
                await self._listener.handle(command)
        except Exception:
            _log.exception("Sound could not be read")
            if isinstance(command, link.Recording):
                self._report(link.MediaRead(self._id, command.id, error="It cannot be read"))
        if isinstance(command, link.WithMedia):
            self._return_credit(command.credit)

    def _heard(self, report: link.SessionReport) -> None:
        """Reports speech at once, to stop a reply, but a turn after the pictures sent before it."""
        if isinstance(report, link.SpeechBegan | link.Partial) and not self._held_turn_events:
            self._report(report)
        else:
            self._in_order(report)

    def _in_order(self, item: link.Show | link.SessionReport) -> None:
        if self._unreported or isinstance(item, link.Show):
            self._unreported += 1
            self._held_turn_events += isinstance(item, link.TurnEvent)
            self._ordered.put_nowait(item)
        else:
            self._report(item)

    async def _read_pictures(self, _: JobControl) -> None:
        while True:
            item = await self._ordered.get()
            self._report(await self._decode(item) if isinstance(item, link.Show) else item)
            self._unreported -= 1
            self._held_turn_events -= isinstance(item, link.TurnEvent)
            del item  # an idle session must not keep a picture's file

    async def _decode(self, show: link.Show) -> link.MediaRead:
        self._return_credit(show.credit)  # now, since the gateway holds back sound without it
        try:
            with self._crash_marker.working_for([self._id]):  # a decoder may crash
                return await self._pictures.add(show)
        except Exception:
            _log.exception("A picture could not be read")
            return link.MediaRead(self._id, show.id, error="It cannot be read")

    def _return_credit(self, size: int) -> None:
        self._consumed += size
        if self._consumed >= limits.INPUT_CREDIT_BYTES // 4:
            self._report(link.Consumed(self._id, self._consumed))
            self._consumed = 0
