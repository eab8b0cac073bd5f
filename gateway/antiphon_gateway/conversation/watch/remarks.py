"""Holds what a watch has to say until the floor is free."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.response.active import ActiveResponse
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Notice, Outbox
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.session import Session


@dataclass(eq=False)
class Remark(Notice):
    """Something that a watch has to say. It is also emitted, just before its response."""

    trigger: Literal["gate", "query", "delegation", "blind"]
    entries: list[Entry]  # the response's own input; the last may have its script
    frame: Frame | None = None
    score: float | None = None
    delegated: str | None = None
    request_id: str | None = None

    @property
    def cause(self) -> str | None:
        """The question that fired, with its answer. A checkpoint's own gate asks none."""
        entry = self.entries[-1]
        return entry.text + entry.opening.rstrip(",") if entry.opening else None

    @property
    def metadata(self) -> dict[str, str]:
        told: dict[str, str] = {"antiphon_watch": self.trigger}
        if self.frame:
            told["timestamp_ms"] = f"{self.frame.ms:.15g}"
        if self.score is not None:
            told["score"] = f"{self.score:.3f}"
        if self.request_id is not None:
            told["request_id"] = self.request_id
        return told


def _without_model(remark: Remark) -> Remark:
    """Gives a remark set words, since the gate will not fire again while the thing lasts."""
    if (entry := remark.entries[-1]).script is None:
        happened = "What you asked me to watch for has happened."
        entry.script = f"{remark.cause}." if remark.cause else happened
    entry.frame, remark.frame = None, remark.frame and dataclasses.replace(remark.frame, picture="")
    return remark


class RemarkQueue:
    def __init__(
        self, out: Outbox, history: History, responder: Responder, max_tokens: int
    ) -> None:
        self._out, self._history, self._responder = out, history, responder
        self._max_tokens = max_tokens
        self._waiting: list[Remark] = []
        self._current: tuple[Remark, ActiveResponse] | None = None
        self.due: float | None = None  # when the reply that is in the way will have played

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._current)

    @property
    def untold(self) -> list[Remark]:
        return [*self._waiting, self._current[0]] if self._current else self._waiting

    @property
    def pictures(self) -> list[str]:
        return [remark.frame.picture for remark in self.untold if remark.frame]

    def add(self, remark: Remark) -> None:
        """Queues a remark. Past the limit, the gate's oldest goes, or else the oldest of any."""
        older = [each for each in self._waiting if not each.frame or each.frame is not remark.frame]
        if len(older) >= limits.WAITING_CUES:
            self._waiting.remove(min(older, key=lambda each: each.trigger != "gate"))
        self._waiting.append(remark)

    def make_way(self, now: float) -> None:
        """Ends a remark of the gate's, but not an answer, for a user's question."""
        if self._current and self._current[0].trigger == "gate":
            self._responder.drop_remark(now)

    def finished(self, *, retry: bool) -> tuple[Remark, ActiveResponse] | None:
        if self._current is None or not self._current[1].ended:
            return None
        (remark, run), self._current = self._current, None
        # One that the user cut off before a word of it was heard is still news.
        if run.gave_way and not run.reply.was_heard:
            self._waiting.append(remark)
            return None
        lost_engine = run.error and run.error.code is ErrorCode.ENGINE_UNAVAILABLE
        could_work = lost_engine or (run.error and remark.entries[-1].script is None)
        if retry and could_work and remark.trigger == "gate":
            self._waiting.append(remark if lost_engine else _without_model(remark))
            return None
        return remark, run

    def speak(self, settings: Session, now: float, answer: Callable[[], Remark | None]) -> bool:
        """Begins the next response, if it can, and says so. An `answer` goes before the queue."""
        self.due = None
        if self._current or not self._responder.floor_is_free:
            return False
        if playing := self._history.seconds_to_play(now):
            self.due = now + playing
            return False
        if (remark := answer() or (self._waiting.pop(0) if self._waiting else None)) is None:
            return False
        most = settings.max_output_tokens
        most = self._max_tokens if most == "inf" else min(most, self._max_tokens)
        settings = replace(settings, max_output_tokens=most, tool_choice="none")
        self._out.emit(remark)
        frame = (remark.frame.picture or None) if remark.frame else None
        self._current = (
            remark,
            self._responder.remark(settings, remark.entries, frame, remark.metadata),
        )
        return True

    def forget(self, lost: list[str]) -> None:
        for remark in self._waiting:
            if remark.frame and remark.frame.picture in lost:
                _without_model(remark)

    def keep_only(self, requests: Collection[str | None]) -> None:
        """Drops what the gate had to say for any other request."""
        self._waiting = [
            r for r in self._waiting if r.trigger != "gate" or r.request_id in requests
        ]

    def clear(self) -> None:
        self._waiting, self.due = [], None
