"""Tracks the questions that are handed to another server. The driver makes the requests."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec import UNSET

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.outbox import ExternalOutcome, ExternalRequest, Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.english.intent import is_hard, picture_work
from antiphon_protocol import limits
from antiphon_protocol.server_events import WatchDelegation


@dataclass(frozen=True)
class Delegation(ExternalRequest):
    kind: str  # chat, image or edit
    question: str
    stills: list[tuple[float, bytes]]  # JPEGs with their seconds, oldest first
    cache_salt: str = ""


@dataclass(frozen=True)
class DelegationOutcome(ExternalOutcome):
    digest: str = ""
    media: str | None = None
    error: str | None = None


class Delegations:
    def __init__(
        self, out: Outbox, policy: Policy, on_end: Callable[[str, DelegationOutcome], None]
    ) -> None:
        self._out, self._policy, self._on_end = out, policy, on_end
        self._running: dict[str, Delegation] = {}
        self._seen: deque[tuple[float, Frame]] = deque(maxlen=limits.DELEGATED_FRAMES)

    def saw(self, frame: Frame, seconds: float) -> None:
        if frame.still and not (self._seen and self._seen[-1][1].picture == frame.picture):
            self._seen.append((seconds, frame))

    def forget(self, lost: Collection[str]) -> None:
        if lost:
            self._seen.clear()

    def would_take(self, question: str) -> bool:
        """Says whether another server would do this better, for a model that cannot say so."""
        kind = picture_work([question]) or ("chat" if is_hard(question) else None)
        return kind in self._policy.delegates

    def submit(self, question: str, said: str) -> None:
        if not (kinds := self._policy.delegates):
            return
        wanted = picture_work([question, said])
        kind = wanted if wanted in kinds else "image" if wanted and "image" in kinds else kinds[0]
        prefix = "route" if self._policy.options.delegation_kind == "router" else "deleg"
        stills = [(seconds, frame.still) for seconds, frame in self._seen]
        task_id = f"{prefix}-{next(self._policy.task_numbers)}"
        delegation = Delegation(task_id, kind, question or said, stills, self._policy.cache_salt)
        self._running[delegation.id] = delegation
        if len(self._running) > limits.DELEGATIONS:
            cause = f"{limits.DELEGATIONS} delegations are already running."
            self._ended(DelegationOutcome(delegation.id, error=cause))
        else:
            self._out.request(delegation, self._ended)
            self._out.emit(WatchDelegation(delegation.id, "submitted", delegation.question))

    def _ended(self, outcome: DelegationOutcome) -> None:
        delegation = self._running.pop(outcome.id)
        if outcome.error:
            event = WatchDelegation(
                delegation.id, "error", delegation.question, reason=outcome.error
            )
        else:
            media = outcome.media or UNSET
            event = WatchDelegation(
                delegation.id, "ready", delegation.question, outcome.digest, media
            )
        self._out.emit(event)
        self._on_end(delegation.question, outcome)

    def cancel(self) -> None:
        for delegation in self._running.values():
            self._out.drop_request(delegation.id)
            self._out.emit(WatchDelegation(delegation.id, "cancelled", delegation.question))
        self._running.clear()
