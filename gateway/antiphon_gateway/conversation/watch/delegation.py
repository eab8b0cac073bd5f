"""Tracks the questions that are handed to another server. The driver makes the requests."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from msgspec import UNSET

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.interpreter import Interpreter
from antiphon_gateway.conversation.state.outbox import ExternalOutcome, ExternalRequest, Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_protocol import limits, link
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
        self._unrouted: list[Delegation] = []  # until the chat model has said what kind each is
        self.interpreter = Interpreter(out)
        self.is_offered = False  # what a user asks may be delegated
        self._seen: deque[tuple[float, Frame]] = deque(maxlen=limits.DELEGATED_FRAMES)

    def saw(self, frame: Frame, seconds: float) -> None:
        if frame.still and not (self._seen and self._seen[-1][1].picture == frame.picture):
            self._seen.append((seconds, frame))

    def forget(self, lost: Collection[str]) -> None:
        if lost:
            self._seen.clear()

    def takes(self, work: link.DelegatedWork) -> bool:
        return work in self._policy.delegates

    def submit(self, question: str, said: str, work: link.DelegatedWork | None = None) -> None:
        if not (kinds := self._policy.delegates):
            return
        prefix = "route" if self._policy.options.delegation_kind == "router" else "deleg"
        stills = [(seconds, frame.still) for seconds, frame in self._seen]
        task_id, salt = f"{prefix}-{next(self._policy.task_numbers)}", self._policy.cache_salt
        delegation = Delegation(task_id, work or kinds[0], question or said, stills, salt)
        self._running[delegation.id] = delegation
        if len(self._running) > limits.DELEGATIONS:
            cause = f"{limits.DELEGATIONS} delegations are already running."
            self._ended(DelegationOutcome(delegation.id, error=cause))
            return
        if work or len(kinds) == 1:
            self._out.request(delegation, self._ended)
        else:
            self._unrouted.append(delegation)
        self._out.emit(WatchDelegation(delegation.id, "submitted", delegation.question))

    def route(self) -> None:
        while self._unrouted:
            task, kinds = self._unrouted[0], self._policy.delegates
            asked = link.Interpret("", 0, task.question, "task", may_delegate=True)
            if not (reading := self.interpreter.reading(asked)):
                return
            wanted = [reading.work, "image"] if reading.work in ("image", "edit") else []
            kind = next((each for each in wanted if each and each in kinds), task.kind)
            self._out.request(replace(self._unrouted.pop(0), kind=kind), self._ended)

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
        self._unrouted.clear()
        self.interpreter.stop()
