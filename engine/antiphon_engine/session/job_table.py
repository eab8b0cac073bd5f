"""A session's running jobs, by the id that the gateway gave each. Each ends in one `Ended`."""

import logging
from collections.abc import Callable
from typing import Any

from antiphon_engine.scheduling.tasks import SessionTask
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)


class JobTable:
    def __init__(self, session: str, report: Callable[[link.JobEvent], None]) -> None:
        self._session, self.report = session, report
        self.running: dict[int, SessionTask[None]] = {}

    def track(
        self,
        job_id: int,
        job: SessionTask[None],
        on_end: Callable[[link.Ended], object] = lambda _: None,
    ) -> None:
        """`on_end` may add to the report."""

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
        """End a job whose command raised."""
        _blame(ended := link.Ended(self._session, job_id, "failed"), error)
        if job_id in self.running:
            self.cancel(job_id)
        else:
            self.report(ended)


def _blame(ended: link.Ended, error: BaseException) -> None:
    if isinstance(error, RequestError):
        ended.outcome, ended.code, ended.message = "failed", error.code, error.message
    else:
        _log.error("A job failed", exc_info=error)
        ended.outcome, ended.code = "failed", ErrorCode.ENGINE_ERROR
        ended.message = f"The model raised {type(error).__name__}; see the server's log."
