"""Has the chat model read what a user's words ask for."""

from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import link


class Interpreter:
    """Keeps one reading in the engine: that of the words which were last asked about."""

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._asked: link.Interpret | None = None
        self._job: int | None = None
        self._read: link.Interpreted | None = None
        self.failure = ""

    def reading(self, asked: link.Interpret) -> link.Interpreted | None:
        """Returns what the words ask for, or None for not yet. A failure reads as talk."""
        if asked != self._asked:
            self.stop()
            fields = asked.text, asked.kind, asked.standing, asked.may_delegate
            self._asked = asked
            self._job = self._out.start_job(self._handle, link.Interpret, *fields)
        return None if self._job else self._read

    def stop(self) -> None:
        self._out.cancel(self._job)
        self._asked, self._job, self._read, self.failure = None, None, None, ""

    def _handle(self, report: link.JobEvent, now: float) -> None:
        if isinstance(report, link.Interpreted):
            self._read = report
        elif isinstance(report, link.Ended):
            self._job, self.failure = None, "" if self._read else report.message or "It stopped."
            self._read = self._read or link.Interpreted(report.session, report.job, "talk")
