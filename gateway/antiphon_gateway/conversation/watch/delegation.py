"""Questions handed to another server. The driver makes the calls; this keeps the account."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec import UNSET

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.outbox import ErrandDropped, Notice, Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.english.intent import is_hard, picture_work
from antiphon_protocol import limits
from antiphon_protocol.server_events import WatchDelegation


@dataclass(frozen=True)
class Delegation(Notice):
    id: str
    kind: str  # chat, image or edit
    question: str
    stills: list[tuple[float, bytes]]  # JPEGs with their seconds, oldest first
    cache_salt: str = ""


@dataclass(frozen=True)
class DelegationOutcome:
    id: str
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

    def saw(self, sight: Frame, seconds: float) -> None:
        if sight.still and not (self._seen and self._seen[-1][1].picture == sight.picture):
            self._seen.append((seconds, sight))

    def forget(self, lost: Collection[str]) -> None:
        if lost:
            self._seen.clear()

    def would_take(self, question: str) -> bool:
        """For a model that cannot say so itself: whether a server here would do this better."""
        kind = picture_work([question]) or ("chat" if is_hard(question) else None)
        return kind in self._policy.delegates

    def submit(self, question: str, said: str) -> None:
        if not (kinds := self._policy.delegates):
            return
        wanted = picture_work([question, said])
        kind = wanted if wanted in kinds else "image" if wanted and "image" in kinds else kinds[0]
        prefix = "route" if self._policy.options.delegation_kind == "router" else "deleg"
        stills = [(seconds, sight.still) for seconds, sight in self._seen]
        task_id = f"{prefix}-{next(self._policy.task_numbers)}"
        errand = Delegation(task_id, kind, question or said, stills, self._policy.cache_salt)
        self._running[errand.id] = errand
        if len(self._running) > limits.DELEGATIONS:
            self.ended(
                DelegationOutcome(
                    errand.id, error=f"{limits.DELEGATIONS} delegations are already running."
                )
            )
        else:
            self._out.emit(errand, WatchDelegation(errand.id, "submitted", errand.question))

    def ended(self, outcome: DelegationOutcome) -> None:
        if (errand := self._running.pop(outcome.id, None)) is None:
            return
        if outcome.error:
            event = WatchDelegation(errand.id, "error", errand.question, reason=outcome.error)
        else:
            media = outcome.media or UNSET
            event = WatchDelegation(errand.id, "ready", errand.question, outcome.digest, media)
        self._out.emit(event)
        self._on_end(errand.question, outcome)

    def cancel(self) -> None:
        for errand in self._running.values():
            self._out.emit(
                ErrandDropped(errand.id), WatchDelegation(errand.id, "cancelled", errand.question)
            )
        self._running.clear()
