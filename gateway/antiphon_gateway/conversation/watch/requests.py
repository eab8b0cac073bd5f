"""Keeps a watch's standing requests, and has the chat model read the words that change them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.watch.triggers import Sighting, Trigger, triggers_of
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.server_events import UnderstoodRequest, WatchCondition, WatchRequests
from antiphon_protocol.session import Watch, WatchRequest

QUERY = "query"  # the id of `session.watch.query`


@dataclass
class StandingRequest:
    given: WatchRequest
    rule: link.Rule
    sightings: list[Sighting] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    fired_ms: float | None = None

    @property
    def text(self) -> str:
        return (self.given.query or self.given.question or "").strip()

    def understood(self) -> UnderstoodRequest:
        given, rule = self.given, self.rule
        conditions = [WatchCondition(q.text, "no" if q.wants_no else "yes") for q in rule.questions]
        return UnderstoodRequest(
            id=given.id,
            query=given.query,
            question=" ".join(each.text for each in rule.questions) or None,
            conditions=conditions,
            combine="all" if rule.needs_all else "any",
            seconds=rule.seconds,
            threshold=given.threshold,
            region=given.region,
        )


@dataclass
class RequestsState:
    standing: dict[str, StandingRequest] = field(default_factory=dict)
    configured: dict[str, WatchRequest] = field(default_factory=dict)  # as the settings had them
    unread: dict[str, WatchRequest] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)  # spoken before the client had a list
    is_withdrawn: bool = False  # so even a trained gate, which needs no request, is silent


class StandingRequests:
    def __init__(self, out: Outbox, on_change: Callable[[], None]) -> None:
        self._out, self._on_change = out, on_change
        self.state = RequestsState()

    @property
    def all(self) -> list[StandingRequest]:
        return list(self.state.standing.values())

    def configure(self, watch: Watch, *, needs_reading: bool) -> None:
        """Takes in what has changed in the settings. Only that is read, or is news again."""
        state = self.state
        if state.unlisted and self._out.shows_watch:
            spoken = [each.given for each in self.all if each.given.id in state.unlisted]
            watch.requests, state.unlisted = [*(watch.requests or ()), *spoken], []
            self._changed()
        wanted = {each.id: each for each in watch.requests or ()}
        if query := (watch.query or "").strip():
            wanted[QUERY] = WatchRequest(id=QUERY, query=query)
        before, state.configured = state.configured, wanted
        self.remove([name for name in before if name not in wanted])
        for name, given in list(wanted.items()):
            if given == before.get(name):
                continue
            state.unread.pop(name, None)
            if name in state.standing and state.standing[name].given == given:
                continue
            if given.region and not needs_reading:
                cause = "This checkpoint's own gate takes no region."
                self._out.refuse(self.refuse(given, cause, watch), None)
            elif given.question or not needs_reading:
                self.add(given, link.Rule((link.Question(given.question or given.query or ""),)))
            else:
                state.unread[name] = given

    def add(self, given: WatchRequest, rule: link.Rule, watch: Watch | None = None) -> None:
        """With `watch`, it joins the client's own list, from which the client can take it."""
        if watch and self._out.shows_watch:
            watch.requests = [*(watch.requests or ()), given]
            self.state.configured[given.id] = given
        elif watch:
            self.state.unlisted = [*filter(self.state.standing.get, self.state.unlisted), given.id]
        sightings = [Sighting() for _ in rule.questions]
        self.state.standing[given.id] = StandingRequest(given, rule, sightings, triggers_of(rule))
        self.state.is_withdrawn = False
        self._changed()

    def remove(self, names: list[str], watch: Watch | None = None) -> None:
        """Ends requests. With `watch`, they leave those settings too, so they can be set again."""
        state = self.state
        for name in names:
            state.unread.pop(name, None)
        if watch:
            self._unset(names, watch)
        if [state.standing.pop(name) for name in names if name in state.standing]:
            state.is_withdrawn = not state.standing
            self._changed()

    def refuse(self, given: WatchRequest, cause: str, watch: Watch) -> RequestError:
        """Takes a request out of the settings. Any that it would have replaced stands."""
        self._unset([given.id], watch)
        if kept := self.state.standing.get(given.id):
            self.state.configured[given.id] = kept.given
            if given.id == QUERY:
                watch.query = kept.text
            else:
                watch.requests = [*(watch.requests or ()), kept.given]
        param = "session.watch.query" if given.id == QUERY else "session.watch.requests"
        message = f"{param}: {(given.query or given.question or '')[:100]!r} is refused. {cause}"
        return RequestError(ErrorCode.INVALID_VALUE, message, param)

    def _unset(self, names: list[str], watch: Watch) -> None:
        watch.query = None if QUERY in names else watch.query
        watch.requests = watch.requests and [r for r in watch.requests if r.id not in names]
        for name in names:
            self.state.configured.pop(name, None)

    def _changed(self) -> None:
        self._out.emit_for_watch(WatchRequests([each.understood() for each in self.all]))
        self._on_change()
