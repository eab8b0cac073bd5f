"""Places each session on an engine, and moves it when that engine is lost or leaves."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from antiphon_gateway.engines.link import EngineLink
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import EngineInfo
from antiphon_protocol.process.keys import LinkKeys

_log = logging.getLogger(__name__)

# With nowhere to go, a session stays on a leaving engine until a reply might be cut short.
_LAST_CALL_SECONDS = 15.0


@dataclass(frozen=True)
class Need:
    talks: bool = False
    sees: bool = False
    draws: bool = False
    model: str | None = None  # a wish: most clients name a model that is not served

    def is_met(self, engine: EngineInfo) -> bool:
        return not (
            (self.talks and engine.only_draws)
            or (self.sees and not engine.sees)
            or (self.draws and engine.diffusion is None)
        )

    def is_named(self, engine: EngineInfo) -> bool:
        drawer = engine.diffusion.model if engine.diffusion else engine.model
        return self.model in (engine.model, drawer)

    def is_usual(self, engine: EngineInfo) -> bool:
        """A request that does not say what it is for is most likely for talk."""
        return self.draws or not engine.only_draws

    def after(self, engine: EngineInfo) -> "Need":
        """Its history may hold pictures now, and its user knows this model."""
        model = self.model if self.is_named(engine) else engine.model
        return replace(self, sees=engine.sees, model=model)


ANY, TALKER, DRAWER = Need(), Need(talks=True), Need(draws=True)
WATCHER = Need(talks=True, sees=True)


class Caller(Protocol):
    @property
    def can_move(self) -> bool: ...
    def attach(self, engine: link.EngineInfo) -> None: ...
    def detach(self) -> None: ...
    def report(self, report: link.SessionReport) -> None: ...
    def expel(self) -> None: ...


@dataclass(eq=False)
class _Seat:
    id: str
    caller: Caller
    need: Need
    is_call: bool  # only calls count towards an engine's capacity
    engine: EngineLink | None = None
    suspects: frozenset[str] = frozenset()  # common to every death that it was a suspect of


class EnginePool:
    def __init__(self, served_name: str | None = None) -> None:
        self._served_name = served_name
        self._seats: dict[str, _Seat] = {}
        self._waiting: dict[str, _Seat] = {}  # oldest first
        self._is_ready = False
        self.engines: list[EngineLink] = []
        self.on_ready: Callable[[], None] = lambda: None

    # Engines

    def add(
        self, name: str, address: str | None = None, keys: LinkKeys | None = None
    ) -> EngineLink:
        self.engines.append(engine := EngineLink(name, address, keys, self))
        return engine

    def remove(self, engine: EngineLink) -> None:
        self.engines.remove(engine)
        engine.lose("it has left the pool")
        engine.close()

    def close(self) -> None:
        for engine in self.engines:
            engine.close()

    @property
    def statuses(self) -> list[link.Status]:
        return [engine.status for engine in self.engines if engine.status]

    @property
    def capacity(self) -> int:
        return sum(engine.info.capacity for engine in self.engines if engine.info)

    def info(self, need: Need = ANY) -> link.EngineInfo | None:
        """Of the engine that such a session would be given, if one is ready."""
        engine = self._choose(need, is_call=False)
        return engine.info if engine else None

    def require(self, need: Need = ANY) -> link.EngineInfo:
        if (info := self.info(need)) is None:
            raise RequestError(ErrorCode.ENGINE_UNAVAILABLE, "No engine is ready.")
        return info

    def room(self, need: Need) -> int | None:
        """For more calls. None while no engine is ready, since a call is then held for one."""
        fitting = self._fitting(need)
        if not any(engine.is_open for engine in fitting):
            return None
        waiting = (seat for seat in self._waiting.values() if seat.is_call)
        ahead = sum(not set(fitting).isdisjoint(self._fitting(seat.need)) for seat in waiting)
        return sum(engine.room for engine in fitting) - ahead

    def frees_room(self, session: str, need: Need) -> bool:
        """Whether the end of that call would leave room for one with this need."""
        seat = self._seats[session]
        if seat.engine:
            return seat.engine.is_open and seat.engine in self._fitting(need)
        return not set(self._fitting(need)).isdisjoint(self._fitting(seat.need))

    # Sessions

    @property
    def session_count(self) -> int:
        return len(self._seats)

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    def join(self, session: str, caller: Caller, need: Need, *, is_call: bool = False) -> None:
        self._seats[session] = self._waiting[session] = seat = _Seat(session, caller, need, is_call)
        self._place(seat)

    def leave(self, session: str) -> None:
        self._release(self._seats.pop(session))
        self._waiting.pop(session, None)

    def send(self, command: link.SessionCommand) -> None:
        if (seat := self._seats.get(command.session)) and seat.engine:
            seat.engine.send(command)

    # From a link

    def deliver(self, report: link.SessionReport) -> None:
        (seat := self._seats[report.session]).caller.report(report)
        self._hand_over(seat)  # a busy caller's pause may fall between two statuses

    def noted(self, engine: EngineLink, status: link.Status) -> None:
        status.info.model = self._served_name or status.info.model
        for seat in self._seats_on(engine) if status.leaves_in is not None else ():
            self._hand_over(seat)
        self._place_waiting()
        was_ready, self._is_ready = self._is_ready, self.info() is not None
        if self._is_ready and not was_ready:
            self.on_ready()

    def lost(self, engine: EngineLink) -> None:
        self._is_ready = self.info() is not None
        for seat in self._seats_on(engine):
            self._evict(seat)
        self._place_waiting()

    def blame(self, suspects: Sequence[str]) -> None:
        """An engine crashed or hung at work for these. A batch may hold innocent sessions too."""
        for seat in [self._seats[each] for each in set(suspects) if each in self._seats]:
            common = seat.suspects.intersection(suspects)
            seat.suspects = common or frozenset(suspects)
            if common == {seat.id}:
                _log.warning("Closing %s, which has ended two engines", seat.id)
                seat.caller.expel()

    def _fitting(self, need: Need) -> list[EngineLink]:
        """One that is restarting is waited for. If none will do, any can say what is missing."""
        known = [(engine, engine.info) for engine in self.engines if engine.info]
        able = [(engine, info) for engine, info in known if need.is_met(info)] or known
        for wish in (need.is_named, need.is_usual):
            wished = [(engine, info) for engine, info in able if wish(info)]
            if any(engine.is_open for engine, _ in wished):
                able = wished
        return [engine for engine, _ in able]

    def _choose(self, need: Need, *, is_call: bool) -> EngineLink | None:
        free = (each for each in self._fitting(need) if (each.room if is_call else each.is_open))
        return min(free, key=lambda engine: engine.load, default=None)

    def _place(self, seat: _Seat) -> None:
        if seat.id in self._waiting and (engine := self._choose(seat.need, is_call=seat.is_call)):
            assert engine.info
            del self._waiting[seat.id]
            seat.engine, seat.need = engine, seat.need.after(engine.info)
            engine.sessions.add(seat.id)
            engine.calls += seat.is_call
            seat.caller.attach(engine.info)

    def _place_waiting(self) -> None:
        for seat in list(self._waiting.values()):  # one may leave
            self._place(seat)

    def _hand_over(self, seat: _Seat) -> None:
        """Move a session if its engine is leaving, and it would lose nothing."""
        status = seat.engine.status if seat.engine else None
        if status is None or status.leaves_in is None or not seat.caller.can_move:
            return
        if status.leaves_in < _LAST_CALL_SECONDS or self._choose(seat.need, is_call=seat.is_call):
            self._evict(seat)
            self._place(seat)

    def _seats_on(self, engine: EngineLink) -> list[_Seat]:
        return [seat for seat in self._seats.values() if seat.engine is engine]

    def _evict(self, seat: _Seat) -> None:
        if seat.id in self._seats:
            self._release(seat)
            self._waiting[seat.id] = seat
            seat.caller.detach()

    def _release(self, seat: _Seat) -> None:
        if engine := seat.engine:
            seat.engine = None
            engine.sessions.remove(seat.id)
            engine.calls -= seat.is_call
            if engine.status:
                engine.send(link.Close(seat.id))
