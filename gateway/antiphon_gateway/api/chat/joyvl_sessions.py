"""The sessions that ticks belong to: their locks, their bound and their expiry."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from antiphon_gateway.api.chat.bodies import ChatBody
from antiphon_gateway.api.chat.completions import Ending
from antiphon_gateway.api.chat.http_conversation import HttpConversation, refusal_of
from antiphon_gateway.api.chat.joyvl import following_ms, read_tick, run_tick
from antiphon_gateway.conversation.input.events import CancelRemarks
from antiphon_gateway.conversation.state.settings import new_session, updated
from antiphon_gateway.engines.pool import WATCHER
from antiphon_gateway.runtime.driver import Services
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import SessionUpdate
from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)


class Key(NamedTuple):
    owner: int
    address: str  # the client's, if it gave no id
    name: str
    cache_salt: str = ""  # the owner's


@dataclass(eq=False)
class _Seat:
    """The lock belongs to the id, so a tick that waited behind a reset finds a fresh session."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0
    exchange: HttpConversation | None = None
    used: float = 0.0
    began: float | None = None  # when the frames' clock read zero
    next_ms: float = 0.0


@dataclass
class _Visit:
    pieces: asyncio.Queue[str | Ending | RequestError] = field(default_factory=asyncio.Queue)
    exchange: HttpConversation | None = None  # while its tick runs
    is_gone: bool = False


class TickSessions:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._policy = dataclasses.replace(services.policy, converses=False, in_ticks=True)
        self._seats: dict[Key, _Seat] = {}
        self._ticks: set[asyncio.Task[None]] = set()

    async def tick(self, key: Key, body: ChatBody) -> AsyncGenerator[str | Ending]:
        """If the client goes, the models stop; the tick still ends, so the next starts clean."""
        read_tick(body, 0)  # a bad request must not open a session
        task = asyncio.create_task(self._tick(key, body, visit := _Visit()))
        self._ticks.add(task)
        task.add_done_callback(self._ticks.discard)
        try:
            while isinstance(piece := await visit.pieces.get(), str):
                yield piece
        finally:
            visit.is_gone = True
            if visit.exchange:
                visit.exchange.give(CancelRemarks(event_id=None), time.monotonic())
        if isinstance(piece, RequestError):
            raise piece
        yield piece

    async def reset(self, key: Key) -> None:
        if key in self._seats:
            async with self._seated(key) as seat:
                if seat.exchange:
                    seat.exchange.end()

    async def set_persona(self, key: Key, persona: str) -> None:
        async with self._seated(key) as seat:
            exchange = self._open(key, seat)
            exchange.give(SessionUpdate({"watch": {"persona": persona}}), time.monotonic())
            while not isinstance(output := await exchange.next_output(), server.SessionUpdated):
                if isinstance(output, server.Error):
                    raise refusal_of(output.error)

    async def _tick(self, key: Key, body: ChatBody, visit: _Visit) -> None:
        try:
            async with self._seated(key) as seat:
                if visit.is_gone:
                    return
                exchange, now = self._open(key, seat), time.monotonic()
                # A replay may be faster than its video was, but a slow camera must not slow time.
                elapsed_ms = 0 if seat.began is None else int(now - seat.began) * 1000
                tick = read_tick(body, max(seat.next_ms, elapsed_ms))
                visit.exchange = exchange
                async for piece in run_tick(exchange, tick):
                    visit.pieces.put_nowait(piece)
                if seat.began is None:
                    seat.began = time.monotonic()
                seat.next_ms = following_ms(tick)
        except RequestError as error:
            visit.pieces.put_nowait(error)
        except Exception:  # or its request would wait for ever
            _log.exception("A tick failed")
            failure = RequestError(ErrorCode.ENGINE_ERROR, "The server failed; see its log.")
            visit.pieces.put_nowait(failure)
        finally:
            visit.exchange = None

    @contextlib.asynccontextmanager
    async def _seated(self, key: Key) -> AsyncIterator[_Seat]:
        if key not in self._seats:
            self._make_room(key.owner)
        seat = self._seats.setdefault(key, _Seat())
        if seat.users > limits.WAITING_TICKS:
            message = f"{limits.WAITING_TICKS} requests are already waiting for this session."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        seat.users += 1
        try:
            async with seat.lock:
                yield seat
        finally:
            seat.users, seat.used = seat.users - 1, time.monotonic()
            self._tidy(key)

    def _open(self, key: Key, seat: _Seat) -> HttpConversation:
        if not (seat.exchange and seat.exchange.is_open):
            settings = updated(new_session(), {"output_modalities": ["text"], "watch": {}})
            self._policy.defaults.fill(settings, {})
            policy = dataclasses.replace(self._policy, cache_salt=key.cache_salt)
            seat.exchange = HttpConversation(
                settings, policy, self._services, WATCHER, lambda: self._tidy(key)
            )
            seat.began, seat.next_ms = None, 0
        seat.exchange.expires_at = time.monotonic() + limits.TICK_IDLE_SECONDS
        return seat.exchange

    def _tidy(self, key: Key) -> None:
        seat = self._seats[key]
        if not seat.users and not (seat.exchange and seat.exchange.is_open):
            del self._seats[key]

    def _make_room(self, owner: int) -> None:
        quota = self._services.quota
        owned = [seat for key, seat in self._seats.items() if key.owner == owner]
        if quota.is_used_up(len(owned)) and not _end_quietest(owned):
            quota.check_key(len(owned), "tick sessions")
        most = quota.most_requests(self._services.engines)
        if len(self._seats) >= most and not _end_quietest(self._seats.values()):
            message = f"The server already holds {most} tick sessions, its --max-sessions."
            raise RequestError(ErrorCode.SERVER_FULL, message)


def _end_quietest(seats: Iterable[_Seat]) -> bool:
    """Clients do not say goodbye, so one that has gone quiet gives way to one that is here."""
    quiet_since = time.monotonic() - limits.TICK_YIELD_SECONDS
    idle = [seat for seat in seats if not seat.users and seat.used < quiet_since]
    if idle and (exchange := min(idle, key=lambda seat: seat.used).exchange):
        exchange.end()
    return bool(idle)
