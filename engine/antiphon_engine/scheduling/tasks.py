"""A session's running coroutines, each with the ticket that its model steps run under."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from antiphon_engine.scheduling.job_control import SPARE_TIME_MAX_WAIT, JobControl, SessionLock
from antiphon_engine.scheduling.scheduler import Scheduler

_T = TypeVar("_T")


@dataclass(eq=False)
class SessionTask(Generic[_T]):
    task: asyncio.Task[_T]
    control: JobControl

    def cancel(self) -> None:
        # The mark comes first: no further step may run while the task unwinds.
        self.control.cancelled = True
        if not self.task.cancelling():  # a second cancel would cut its cleaning up short
            self.task.cancel()


class SessionTasks:
    def __init__(self, scheduler: Scheduler, session: str = "", cache_salt: str = "") -> None:
        self._scheduler, self._cache_salt = scheduler, cache_salt
        self._lock = SessionLock(session)
        self._jobs: set[SessionTask[Any]] = set()

    def start(
        self,
        run: Callable[[JobControl], Coroutine[Any, Any, _T]],
        deadline: float | None = None,
        max_wait: float = SPARE_TIME_MAX_WAIT,
    ) -> SessionTask[_T]:
        control = JobControl(self._lock, deadline, max_wait, cache_salt=self._cache_salt)
        job = SessionTask(asyncio.create_task(run(control)), control)
        self._jobs.add(job)
        job.task.add_done_callback(lambda _: self._jobs.discard(job))
        return job

    def expect_urgent(self) -> None:
        self._scheduler.expect_urgent()

    def set_paused(self, control: JobControl, paused: bool) -> None:
        if control.paused != paused:
            control.paused = paused
            self._scheduler.wake()

    async def close(self) -> None:
        """Cancel everything, and return once no step of it is running or will run."""
        tasks = [job.task for job in self._jobs]
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._scheduler.settle(self._lock)
