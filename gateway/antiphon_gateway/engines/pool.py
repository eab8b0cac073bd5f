"""Keeps a link to each engine, and places each session on one.

A session is moved when its engine is lost or leaves.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import msgspec
import zmq
import zmq.asyncio

from antiphon_protocol import limits, link, wire
from antiphon_protocol.errors import CommandError, ErrorCode, RequestError
from antiphon_protocol.ids import new_id
from antiphon_protocol.link import EngineInfo
from antiphon_protocol.process.keys import LinkKeys

_log = logging.getLogger(__name__)

# With nowhere to go, a session stays on a leaving engine until a reply might be cut short.
_FORCED_MOVE_SECONDS = 15.0
# Other prompts may push the server's own out of a cache, and a template may hold the date.
_PRELOAD_SECONDS = 300.0


@dataclass(frozen=True)
class Need:
    """A need says what a session wants of an engine."""

    talks: bool = False
    sees: bool = False
    draws: bool = False
    model: str | None = None  # a wish: most clients name a model that is not served
    is_call: bool = True  # for a socket; one that only watches takes just the engine's spare time

    def is_met(self, engine: EngineInfo) -> bool:
        return not (
            (self.talks and engine.only_draws)
            or (self.sees and not engine.sees)
            or (self.draws and engine.diffusion is None)
        )

    def is_named(self, engine: EngineInfo) -> bool:
        drawer = engine.diffusion.model if engine.diffusion else engine.model
        return self.model in (engine.model, drawer, *engine.adapters)

    def is_usual(self, engine: EngineInfo) -> bool:
        """A request that does not say what it is for is most likely for talk."""
        return self.draws or not engine.only_draws

    def after(self, engine: EngineInfo) -> Need:
        """Returns the need of a session that has had this engine, and may hold its pictures."""
        model = self.model if self.is_named(engine) else engine.model
        return replace(self, sees=engine.sees, model=model)


ANY, TALKER, DRAWER = Need(), Need(talks=True), Need(draws=True)
WATCHER = Need(talks=True, sees=True)


class PoolSession(Protocol):
    """The pool places anything with these methods: a call, or the work of an HTTP request."""

    @property
    def can_move(self) -> bool: ...
    def attach(self, engine: EngineInfo) -> None: ...
    def detach(self) -> None: ...
    def report(self, report: link.SessionReport) -> None: ...
    def expel(self) -> None: ...


@dataclass(eq=False)
class _Entry:
    id: str
    session: PoolSession
    need: Need
    is_call: bool  # only calls count towards an engine's capacity
    engine: EngineLink | None = None
    suspects: frozenset[str] = frozenset()  # common to every death that it was a suspect of


class EnginePool:
    def __init__(
        self,
        served_name: str | None = None,
        on_ready: Callable[[], None] = lambda: None,
        instructions: str = "",
    ) -> None:
        self._served_name, self._on_ready = served_name, on_ready
        self.instructions = instructions  # the server's own, which each engine reads ahead
        self._entries: dict[str, _Entry] = {}
        self._waiting: dict[str, _Entry] = {}  # oldest first
        self._is_ready = False
        self.engines: list[EngineLink] = []

    # Engines

    def add(
        self,
        name: str,
        address: str | None = None,
        keys: LinkKeys | None = None,
        on_hung: Callable[[], None] = lambda: None,
        trusts_address: Callable[[], bool] = lambda: True,
    ) -> EngineLink:
        self.engines.append(
            engine := EngineLink(self, name, address, keys, on_hung, trusts_address)
        )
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

    def info(self, need: Need = ANY) -> EngineInfo | None:
        """Describes the engine that such a session would be given, if one is ready."""
        engine = self._choose(need, is_call=False)
        return engine.info if engine else None

    def require(self, need: Need = ANY) -> EngineInfo:
        if (info := self.info(need)) is None:
            raise RequestError(ErrorCode.ENGINE_UNAVAILABLE, "No engine is ready.")
        return info

    def room(self, need: Need) -> int | None:
        """Returns how many more calls fit, or None if no engine is ready and a call must wait."""
        fitting = self._fitting(need)
        if not any(engine.is_open for engine in fitting):
            return None
        waiting = (entry for entry in self._waiting.values() if entry.is_call)
        ahead = sum(not set(fitting).isdisjoint(self._fitting(entry.need)) for entry in waiting)
        return sum(engine.room for engine in fitting) - ahead

    def frees_room(self, session: str, need: Need) -> bool:
        """Returns whether the end of that call would leave room for one with this need."""
        entry = self._entries[session]
        if entry.engine:
            return entry.engine.is_open and entry.engine in self._fitting(need)
        return not set(self._fitting(need)).isdisjoint(self._fitting(entry.need))

    # Sessions

    @property
    def session_count(self) -> int:
        return len(self._entries)

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    def join(self, id: str, session: PoolSession, need: Need, *, is_call: bool = False) -> None:
        self._entries[id] = self._waiting[id] = entry = _Entry(id, session, need, is_call)
        self._place(entry)

    def leave(self, session: str) -> None:
        self._release(self._entries.pop(session))
        self._waiting.pop(session, None)

    def send(self, command: link.SessionCommand) -> None:
        if (entry := self._entries.get(command.session)) and entry.engine:
            entry.engine.send(command)

    # From a link

    def deliver(self, report: link.SessionReport) -> None:
        (entry := self._entries[report.session]).session.report(report)
        self._hand_over(entry)  # a busy session's pause may fall between two statuses

    def take_status(self, engine: EngineLink, status: link.Status) -> None:
        status.info.model = self._served_name or status.info.model
        for entry in self._entries_on(engine) if status.leaves_in is not None else ():
            self._hand_over(entry)
        self._place_waiting()
        was_ready, self._is_ready = self._is_ready, self.info() is not None
        if self._is_ready and not was_ready:
            self._on_ready()

    def lost(self, engine: EngineLink) -> None:
        self._is_ready = self.info() is not None
        for entry in self._entries_on(engine):
            self._evict(entry)
        self._place_waiting()

    def blame(self, suspects: Sequence[str]) -> None:
        """Notes whose work crashed or hung an engine. A batch may hold innocent sessions too."""
        for entry in [self._entries[each] for each in set(suspects) if each in self._entries]:
            common = entry.suspects.intersection(suspects)
            entry.suspects = common or frozenset(suspects)
            if common == {entry.id}:
                _log.warning("Closing %s, which has ended two engines", entry.id)
                entry.session.expel()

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

    def _place(self, entry: _Entry) -> None:
        if entry.id in self._waiting and (
            engine := self._choose(entry.need, is_call=entry.is_call)
        ):
            assert engine.info
            del self._waiting[entry.id]
            entry.engine, entry.need = engine, entry.need.after(engine.info)
            engine.sessions.add(entry.id)
            engine.calls += entry.is_call
            entry.session.attach(engine.info)

    def _place_waiting(self) -> None:
        for entry in list(self._waiting.values()):  # one may leave
            self._place(entry)

    def _hand_over(self, entry: _Entry) -> None:
        """Moves a session if its engine is leaving, and it would lose nothing."""
        status = entry.engine.status if entry.engine else None
        if status is None or status.leaves_in is None or not entry.session.can_move:
            return
        if status.leaves_in < _FORCED_MOVE_SECONDS or self._choose(
            entry.need, is_call=entry.is_call
        ):
            self._evict(entry)
            self._place(entry)

    def _entries_on(self, engine: EngineLink) -> list[_Entry]:
        return [entry for entry in self._entries.values() if entry.engine is engine]

    def _evict(self, entry: _Entry) -> None:
        if entry.id in self._entries:
            self._release(entry)
            self._waiting[entry.id] = entry
            entry.session.detach()

    def _release(self, entry: _Entry) -> None:
        if engine := entry.engine:
            entry.engine = None
            engine.sessions.remove(entry.id)
            engine.calls -= entry.is_call
            if engine.status:
                engine.send(link.Close(entry.id))


class EngineLink:
    """A link is the gateway's connection to one engine: a DEALER socket and its heartbeat."""

    def __init__(
        self,
        pool: EnginePool,
        name: str,
        address: str | None,
        keys: LinkKeys | None,
        on_hung: Callable[[], None],
        trusts_address: Callable[[], bool],
    ) -> None:
        self._pool, self.name, self.address, self._keys = pool, name, address, keys
        self._on_hung, self._trusts_address = on_hung, trusts_address
        self._id, self._socket = new_id("link"), self._connect()
        self._outgoing = wire.Batcher(self._send_frame, asyncio.get_running_loop().call_soon)
        self._unanswered_pings, self._complaint = 0, ""
        self.status: link.Status | None = None  # None unless a warm engine is there
        self.info: EngineInfo | None = None  # of the last that was
        self.times_ready, self._preloads_at = 0, 0.0
        self.sessions: set[str] = set()  # this gateway's
        self.calls = 0  # among them
        self._reader = asyncio.create_task(self._read())
        self._heartbeat = asyncio.create_task(self._beat())

    @property
    def is_open(self) -> bool:
        """An engine is open if it takes new sessions."""
        return self.status is not None and self.status.leaves_in is None

    @property
    def room(self) -> int:
        """This is how many more calls fit, given the last count of other gateways' calls."""
        if self.status is None or not self.is_open:
            return 0
        return max(0, self.status.info.capacity - self.status.other_calls - self.calls)

    @property
    def load(self) -> tuple[float, int]:
        assert self.status
        calls = (self.status.other_calls + self.calls) / self.status.info.capacity
        return calls, self.status.other_sessions + len(self.sessions)

    def send(self, command: link.Command) -> None:
        self._outgoing.add(command)

    def _send_frame(self, frame: bytes) -> None:
        if self._socket.closed:
            return
        sent = self._socket.send(frame, zmq.DONTWAIT)
        # It fails only with no engine connected, and then a command has been lost.
        if asyncio.ensure_future(sent).exception() and self.status:
            asyncio.get_running_loop().call_soon(self.lose, "the link has closed")

    def lose(self, cause: str, *, hung: bool = False) -> None:
        if (status := self.status) is None:
            return
        has_left = status.leaves_in is not None and not self.sessions and not hung
        _log.log(logging.INFO if has_left else logging.WARNING, "Lost %s: %s", self.name, cause)
        self.status = None
        self._reconnect()
        self._pool.lost(self)
        if hung:
            self._on_hung()

    def move(self, address: str, keys: LinkKeys | None) -> None:
        """Looks for the next engine at this address. The last must have been lost."""
        self.address, self._keys = address, keys
        self._reconnect()

    def close(self) -> None:
        self.status = None
        self._heartbeat.cancel()
        self._reader.cancel()
        self._socket.close()

    def _reconnect(self) -> None:
        # The old socket would hand what it has queued to the next engine at this address.
        self._outgoing.drop()
        self._reader.cancel()
        self._socket.close()
        self._socket = self._connect()
        self._reader = asyncio.create_task(self._read())

    def _connect(self) -> zmq.asyncio.Socket:
        socket: zmq.asyncio.Socket = zmq.asyncio.Context.instance().socket(zmq.DEALER)
        socket.linger, socket.maxmsgsize = 0, limits.SOCKET_MESSAGE_BYTES
        socket.sndhwm = socket.rcvhwm = 0  # credits are the bound
        socket.immediate = True  # pings must not pile up for an engine that is not there
        socket.ipv6 = "[" in (self.address or "")
        if self._keys:
            secret = self._keys.secret.encode()
            socket.curve_secretkey, socket.curve_publickey = secret, zmq.curve_public(secret)
            socket.curve_serverkey = self._keys.peer.encode()
        try:
            if self.address is not None:
                socket.connect(self.address)
        except zmq.ZMQError:
            socket.close()
            message = f"Cannot connect to {self.address}: expected ipc://PATH or tcp://HOST:PORT."
            raise CommandError(message) from None
        return socket

    async def _beat(self) -> None:
        while True:
            self._unanswered_pings += 1
            if self._unanswered_pings * limits.PING_SECONDS > limits.LINK_SILENCE_SECONDS:
                self.lose("it does not answer", hung=True)
            self.send(link.Ping(self._id, self.calls))
            await asyncio.sleep(limits.PING_SECONDS)

    async def _read(self) -> None:
        socket = self._socket
        while not socket.closed:
            try:
                reports = wire.unpack_reports(await socket.recv())
            except msgspec.DecodeError:
                self._complain(f"does not speak link version {link.VERSION}")
                continue
            for report in reports:
                if socket.closed:  # by an earlier one
                    return
                if isinstance(report, link.Status):
                    self._note(report)
                elif report.session in self.sessions:
                    self._pool.deliver(report)

    def _note(self, status: link.Status) -> None:
        self._unanswered_pings = 0
        if status.version != link.VERSION:
            self._complain(f"speaks link version {status.version}, not {link.VERSION}")
        elif status.step_seconds > status.step_limit_seconds:
            if self.status:
                self._pool.blame(status.working_for)
            self.lose(f"a step has run for {status.step_seconds:.0f} s", hung=True)
        elif self.status and status.epoch != self.status.epoch:
            self.lose("it no longer has our sessions")
        elif self.status or self._trusts_address():
            self.times_ready += self.status is None
            if self.status is None or time.monotonic() >= self._preloads_at:
                self._preloads_at = time.monotonic() + _PRELOAD_SECONDS
                self.send(link.Preload(self._pool.instructions))
            self.status, self.info, self._complaint = status, status.info, ""
            self._pool.take_status(self, status)

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:  # it would be made again at every ping
            _log.error("%s %s", self.name, complaint)
        self._complaint = complaint
