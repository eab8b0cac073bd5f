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
    frame: Frame
    judged: link.GateScores | None  # None if the gate failed
    unchanged: bool = False
    failure: str = ""


@dataclass
class _Run:
    job: int
    frame: Frame
    request: link.GateRequest
    unchanged: bool
    judged: link.GateScores | None = None


class GateJob:
    def __init__(
        self,
        out: Outbox,
        gate: link.GateInfo,
        on_finding: Callable[[Finding], None],
        *,
        judges_all: bool,
    ) -> None:
        self._out, self.gate, self._on_finding = out, gate, on_finding
        self._judges_all = judges_all
        self._gate_frames: list[link.GateFrame] = []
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
    def has_run(self) -> bool:
        return self._last is not None

    @property
    def _most_fresh(self) -> int:
        return _MOST_FRESH if self._judges_all or self.gate.converses else 1

    @property
    def pictures(self) -> list[str]:
        held = [self.waiting, self._run.frame if self._run else None]
        return [
            *(each.picture for each in self._gate_frames),
            *(each.picture for each in held if each),
        ]

    def offer(self, frame: Frame, seconds: float) -> None:
        if self.waiting:
            self._out.measure("superseded")
        self.waiting = frame
        is_still = bool(self._gate_frames) and self._gate_frames[-1].picture == frame.picture
        if is_still and not self.gate.converses:  # one that does is asked about every moment
            self._gate_frames[-1] = replace(self._gate_frames[-1], seconds=seconds)
        else:
            self._gate_frames.append(link.GateFrame(frame.picture, seconds, self._told))
            self._told, self._fresh = "", self._fresh + 1
        if len(self._gate_frames) > (window := max(self.gate.window, self._most_fresh)):
            # A gate that reads a conversation loses half at once, so that its prompt mostly grows.
            kept = window // 2 if self.gate.converses else window
            self._gate_frames, self._memory = self._gate_frames[-kept:], None
        self._fresh = min(self._fresh, len(self._gate_frames))

    def tell(self, text: str) -> None:
        """Has words go with the next frame, if the gate converses."""
        if self.gate.converses:
            self._told = f"{self._told}\n{text}".strip()[-_TOLD_CHARS:]

    def record(self, picture: str, said: str, delegated: str | None) -> None:
        for at in reversed(range(len(self._gate_frames) - self._fresh)):
            if self._gate_frames[at].picture == picture:
                self._gate_frames[at] = replace(
                    self._gate_frames[at], said=said, delegated=delegated
                )
                return

    def advance(self, request: link.GateRequest, memory: Callable[[str], str]) -> None:
        """Starts on what is waiting. A still scene needs no run, and is found at once."""
        if self._run or (frame := self.waiting) is None:
            return
        self.waiting, last = None, self._last
        is_still = bool(last and last.frame.picture == frame.picture and last.request == request)
        if last and last.judged and is_still and not (self._fresh or last.judged.is_provisional):
            scores = [each[-1:] for each in last.judged.scores]
            still = replace(last.judged, scores=scores, text=None, delegated=None)
            self._on_finding(Finding(frame, still, unchanged=True))
            return
        if self._memory is None:
            told = any(request.request in each.told for each in self._gate_frames)
            self._memory = memory("" if told else request.request) if self.gate.converses else ""
        fresh = max(1, min(self._fresh, self._most_fresh))
        gate_frames = tuple(self._gate_frames[-max(self.gate.window, fresh) :])
        job = self._out.start_job(
            self._handle, link.RunGate, request, gate_frames, fresh, self._memory
        )
        self._run, self._fresh = _Run(job, frame, request, is_still), 0

    def ask_again(self) -> None:
        """Has the next frame judged, even if the scene is still."""
        self._last = None

    def skip(self) -> None:
        """Drops what is waiting, unjudged."""
        self.waiting, self._fresh = None, 0

    def _handle(self, report: link.JobEvent, now: float) -> None:
        run = self._run
        assert run
        if isinstance(report, link.GateScores):
            run.judged = report
        elif isinstance(report, link.Ended):
            self._run, self._last = None, run
            self._on_finding(Finding(run.frame, run.judged, run.unchanged, report.message))

    def stop(self) -> None:
        self._out.cancel(self.job)
        self._run = self.waiting = None

    def restart(self) -> None:
        """Has the frame of any run judged anew, for other requests or by another engine."""
        if self._run:
            self._out.cancel(self._run.job)
            self.waiting, self._fresh = self.waiting or self._run.frame, self._fresh + 1
        self._run = None

    def forget(self, lost: Collection[str]) -> None:
        self._gate_frames = [each for each in self._gate_frames if each.picture not in lost]
        self._fresh, self._memory = min(self._fresh, len(self._gate_frames)), None
        if self._run and self._run.frame.picture in lost:
            self._out.cancel(self._run.job)
            self._run = None
        if self.waiting and self.waiting.picture in lost:
            self.waiting = None

    def checkpoint(self) -> Callable[[], None]:
        """Returns what undoes everything from here on."""
        saved = list(self._gate_frames), self._fresh, self._told, self._last

        def undo() -> None:
            self.stop()
            self._gate_frames, self._fresh, self._told, self._last = saved

        return undo
