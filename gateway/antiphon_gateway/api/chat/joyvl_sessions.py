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
from antiphon_gateway.runtime.admission import Admission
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
class _Slot:
    """The lock belongs to the id, so a tick that waited behind a reset finds a fresh session."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0
    session: HttpConversation | None = None
    used: float = 0.0
    began: float | None = None  # when the frames' clock read zero
    next_ms: float = 0.0

    def end(self) -> None:
        if self.session:
            self.session.end()


@dataclass
class _PendingTick:
    pieces: asyncio.Queue[str | Ending | RequestError] = field(default_factory=asyncio.Queue)
    session: HttpConversation | None = None  # while its tick runs
    is_gone: bool = False


class TickSessions:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._policy = dataclasses.replace(services.policy, converses=False, in_ticks=True)
        self._slots: dict[Key, _Slot] = {}
        self._admission = Admission(services.quota, "tick sessions", self._slots, self._quietest)
        self._ticks: set[asyncio.Task[None]] = set()

    async def tick(self, key: Key, body: ChatBody) -> AsyncGenerator[str | Ending]:
        """If the client goes, the models stop; the tick still ends, so the next starts clean."""
        read_tick(body, 0)  # a bad request must not open a session
        task = asyncio.create_task(self._tick(key, body, pending := _PendingTick()))
        self._ticks.add(task)
        task.add_done_callback(self._ticks.discard)
        try:
            while isinstance(piece := await pending.pieces.get(), str):
                yield piece
        finally:
            pending.is_gone = True
            if pending.session:
                pending.session.give(CancelRemarks(event_id=None), time.monotonic())
        if isinstance(piece, RequestError):
            raise piece
        yield piece

    async def reset(self, key: Key) -> None:
        if key in self._slots:
            async with self._locked(key) as slot:
                slot.end()

    async def set_persona(self, key: Key, persona: str) -> None:
        async with self._locked(key) as slot:
            session = self._open(key, slot)
            session.give(SessionUpdate({"watch": {"persona": persona}}), time.monotonic())
            while not isinstance(output := await session.next_output(), server.SessionUpdated):
                if isinstance(output, server.Error):
                    raise refusal_of(output.error)

    async def _tick(self, key: Key, body: ChatBody, pending: _PendingTick) -> None:
        try:
            async with self._locked(key) as slot:
                if pending.is_gone:
                    return
                session, now = self._open(key, slot), time.monotonic()
                # A replay may be faster than its video was, but a slow camera must not slow time.
                elapsed_ms = 0 if slot.began is None else int(now - slot.began) * 1000
                tick = read_tick(body, max(slot.next_ms, elapsed_ms))
                pending.session = session
                async for piece in run_tick(session, tick):
                    pending.pieces.put_nowait(piece)
                if slot.began is None:
                    slot.began = time.monotonic()
                slot.next_ms = following_ms(tick)
        except RequestError as error:
            pending.pieces.put_nowait(error)
        except Exception:  # or its request would wait for ever
            _log.exception("A tick failed")
            failure = RequestError(ErrorCode.ENGINE_ERROR, "The server failed; see its log.")
            pending.pieces.put_nowait(failure)
        finally:
            pending.session = None

    @contextlib.asynccontextmanager
    async def _locked(self, key: Key) -> AsyncIterator[_Slot]:
        if key not in self._slots:
            self._make_room(key.owner)
        slot = self._slots.setdefault(key, _Slot())
        if slot.users > limits.WAITING_TICKS:
            message = f"{limits.WAITING_TICKS} requests are already waiting for this session."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        slot.users += 1
        try:
            async with slot.lock:
                yield slot
        finally:
            slot.users, slot.used = slot.users - 1, time.monotonic()
            self._tidy(key)

    def _open(self, key: Key, slot: _Slot) -> HttpConversation:
        if not (slot.session and slot.session.is_open):
            settings = updated(new_session(), {"output_modalities": ["text"], "watch": {}})
            self._policy.defaults.fill(settings, {})
            policy = dataclasses.replace(self._policy, cache_salt=key.cache_salt)
            slot.session = HttpConversation(
                settings, policy, self._services, WATCHER, lambda: self._tidy(key)
            )
            slot.began, slot.next_ms = None, 0
        slot.session.expires_at = time.monotonic() + limits.TICK_IDLE_SECONDS
        return slot.session

    def _tidy(self, key: Key) -> None:
        slot = self._slots[key]
        if not slot.users and not (slot.session and slot.session.is_open):
            del self._slots[key]

    def _make_room(self, owner: int) -> None:
        if own := self._admission.check_key(owner):
            self._slots[own[0]].end()
        most = self._services.quota.most_requests(self._services.engines)
        full = f"The server already holds {most} tick sessions, its --max-sessions."
        if leaving := self._admission.check(owner, most - len(self._slots), full):
            self._slots[leaving].end()

    def _quietest(self, keys: Iterable[Key]) -> list[Key]:
        """Clients do not say goodbye, so one that has gone quiet gives way to one that is here."""
        slots, quiet_since = self._slots, time.monotonic() - limits.TICK_YIELD_SECONDS
        idle = [key for key in keys if not slots[key].users and slots[key].used < quiet_since]
        return sorted(idle, key=lambda key: slots[key].used)
