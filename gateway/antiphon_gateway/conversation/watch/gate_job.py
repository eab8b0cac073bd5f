"""Keeps one run of the gate in the engine. What arrives meanwhile waits, and the newest wins."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec.structs import replace

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import link

_MOST_FRESH = 4  # of a tick's frames, the newest that differ
_TOLD_CHARS = 8_000


@dataclass(frozen=True)
class Finding:
    sight: Frame
    judged: link.GateScores | None  # None if the gate failed
    unchanged: bool = False
    failure: str = ""


@dataclass
class _Run:
    job: int
    sight: Frame
    brief: link.GateRequest
    judged: link.GateScores | None = None


class GateJob:
    def __init__(self, out: Outbox, gate: link.GateInfo, *, judges_all: bool) -> None:
        self._out, self._gate = out, gate
        self._most_fresh = _MOST_FRESH if judges_all or gate.converses else 1
        self._moments: list[link.GateFrame] = []
        self._fresh = 0  # how many of them, at the end, no run has been given
        self._told = ""  # for the next moment
        self._memory: str | None = None
        self._last: _Run | None = None
        self._run: _Run | None = None
        self.waiting: Frame | None = None

    @property
    def job(self) -> int | None:
        return self._run.job if self._run else None

    @property
    def pictures(self) -> list[str]:
        held = [self.waiting, self._run.sight if self._run else None]
        return [*(each.picture for each in self._moments), *(each.picture for each in held if each)]

    def offer(self, sight: Frame, seconds: float) -> None:
        if self.waiting:
            self._out.measure("superseded")
        self.waiting = sight
        if self._told or not self._moments or self._moments[-1].picture != sight.picture:
            self._moments.append(link.GateFrame(sight.picture, seconds, self._told))
            self._told, self._fresh = "", self._fresh + 1
        if len(self._moments) > (window := max(self._gate.window, self._most_fresh)):
            # A gate that reads a conversation loses half at once, so that its prompt mostly grows.
            kept = window // 2 if self._gate.converses else window
            self._moments, self._memory = self._moments[-kept:], None
        self._fresh = min(self._fresh, len(self._moments))

    def tell(self, text: str) -> None:
        """Only a gate that converses is told things."""
        if self._gate.converses:
            self._told = f"{self._told}\n{text}".strip()[-_TOLD_CHARS:]

    def record(self, picture: str, said: str, delegated: str | None) -> None:
        for at in reversed(range(len(self._moments) - self._fresh)):
            if self._moments[at].picture == picture:
                self._moments[at] = replace(self._moments[at], said=said, delegated=delegated)
                return

    def advance(self, brief: link.GateRequest, memory: Callable[[str], str]) -> Finding | None:
        """Start on what is waiting. A still scene needs no run, and is found at once."""
        if self._run or (sight := self.waiting) is None:
            return None
        self.waiting, last = None, self._last
        is_still = last and (last.sight.picture, last.brief) == (sight.picture, brief)
        if last and last.judged and is_still and not self._fresh:
            still = replace(last.judged, scores=last.judged.scores[-1:], text=None, delegated=None)
            return Finding(sight, still, unchanged=True)
        if self._memory is None:
            told = any(brief.request in each.told for each in self._moments)
            self._memory = memory("" if told else brief.request) if self._gate.converses else ""
        fresh = max(1, min(self._fresh, self._most_fresh))
        moments = tuple(self._moments[-max(self._gate.window, fresh) :])
        self._run, self._fresh = _Run(self._out.new_job(), sight, brief), 0
        job = link.RunGate(self._out.session, self._run.job, brief, moments, fresh, self._memory)
        self._out.command(job)
        return None

    def ask_again(self) -> None:
        """On the next frame, even if the scene is still."""
        self._last = None

    def skip(self) -> None:
        """There is no need to judge what is waiting."""
        self.waiting, self._fresh = None, 0

    def handle(self, report: link.JobEvent) -> Finding | None:
        run = self._run
        assert run
        if isinstance(report, link.GateScores):
            run.judged = report
        if not isinstance(report, link.Ended):
            return None
        self._run, self._last = None, run
        return Finding(run.sight, run.judged, failure=report.message)

    def stop(self) -> None:
        if self._run:
            self._out.cancel(self._run.job)
        self._run = self.waiting = None

    def engine_lost(self) -> None:
        if self._run:
            self.waiting, self._fresh = self.waiting or self._run.sight, self._fresh + 1
        self._run = None

    def forget(self, lost: Collection[str]) -> None:
        self._moments = [each for each in self._moments if each.picture not in lost]
        self._fresh, self._memory = min(self._fresh, len(self._moments)), None
        if self._run and self._run.sight.picture in lost:
            self._out.cancel(self._run.job)
            self._run = None
        if self.waiting and self.waiting.picture in lost:
            self.waiting = None

    def checkpoint(self) -> Callable[[], None]:
        """Returns what undoes everything from here on."""
        saved = list(self._moments), self._fresh, self._told, self._last

        def undo() -> None:
            self.stop()
            self._moments, self._fresh, self._told, self._last = saved

        return undo
