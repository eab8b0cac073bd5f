"""Serves JoyVL's ticks: a chat request brings a watch its next frames, and gets its decision.

A session lasts from tick to tick, so sessions are locked, bounded in number, and expired.
"""

import asyncio
import contextlib
import dataclasses
import logging
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from antiphon_gateway.api.chat.bodies import ChatBody, refuse_other_answers
from antiphon_gateway.api.chat.completions import Ending
from antiphon_gateway.api.chat.http_conversation import HttpConversation, refusal_of
from antiphon_gateway.conversation.input.events import CancelRemarks, FlushWatch, Tick
from antiphon_gateway.conversation.state.settings import new_session, updated
from antiphon_gateway.conversation.watch.remarks import Remark
from antiphon_gateway.conversation.watch.watcher import Settled
from antiphon_gateway.engines.pool import WATCHER
from antiphon_gateway.parsing import Json
from antiphon_gateway.runtime.admission import Admission
from antiphon_gateway.runtime.driver import Services
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import SessionUpdate
from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)

_FRAME_MS = 1_000


class Key(NamedTuple):
    owner: int
    address: str  # the client's, if it gave no id
    name: str
    cache_salt: str = ""  # the owner's
    key_name: str = ""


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
        """Yields a tick's reply.

        If the client goes, the models stop; the tick still ends, so the next starts clean.
        """
        _read_tick(body, 0)  # a bad request must not open a session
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
                tick = _read_tick(body, max(slot.next_ms, elapsed_ms))
                pending.session = session
                async for piece in _run_tick(session, tick):
                    pending.pieces.put_nowait(piece)
                if slot.began is None:
                    slot.began = time.monotonic()
                slot.next_ms = _following_ms(tick)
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
            policy = dataclasses.replace(
                self._policy, cache_salt=key.cache_salt, key_name=key.key_name
            )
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


def _read_tick(body: ChatBody, next_ms: float) -> Tick:
    """A frame with no time of its own is at `next_ms`, or a second after the one before it."""
    _refuse_unserved(body)
    frames: dict[str, tuple[str, float]] = {}
    texts, ms = [], next_ms if body.timestamp_ms is None else body.timestamp_ms
    for at, message in enumerate(body.messages):
        for index, part in enumerate(message.parts if message.role == "user" else ()):
            if part.picture:
                ms = ms if part.timestamp_ms is None else part.timestamp_ms
                frames[f"messages[{at}].content[{index}].image_url"] = (part.picture, ms)
                ms += _FRAME_MS
            elif part.type == "text" and part.text and part.text.strip():
                texts.append(part.text.strip())
    if not frames:
        raise RequestError(
            ErrorCode.MISSING_PARAMETER, "A tick needs a frame, as an image_url part."
        )
    query = "\n".join(texts)
    if len(frames) > limits.FRAMES_IN_A_TICK or len(query) > limits.TEXT_CHARS:
        limit = f"{limits.FRAMES_IN_A_TICK} frames and {limits.TEXT_CHARS} characters"
        raise RequestError(ErrorCode.TOO_LARGE, f"The limit of a tick is {limit}.")
    return Tick(frames, query or ("" if body.clear_query else None), event_id=None)


def _refuse_unserved(body: ChatBody) -> None:
    """Sampling fields pass: the decision is the gate's, and JoyVL's own server ignores them too."""
    refuse_other_answers(body)
    asks = {
        "tools": body.tools and body.tool_choice != "none",
        "response_format": body.response_format and body.response_format.type != "text",
        "modalities": set(body.modalities or ()) - {"text"},
        "stop": body.stop,
    }
    for param in filter(asks.get, asks):
        message = f"{param}: A tick's reply is the watch's decision, in text of a fixed form."
        raise RequestError(ErrorCode.INVALID_VALUE, message, param)


def _following_ms(tick: Tick) -> float:
    return list(tick.frames.values())[-1][1] + _FRAME_MS


async def _run_tick(session: HttpConversation, tick: Tick) -> AsyncIterator[str | Ending]:
    """Yields the reply's content, in the form that a JoyVL model writes."""
    began, ending, text, spoke = time.monotonic(), Ending(), "", False
    opening, gap = "</response>", ""
    decision = failure = delegated = None
    session.give(tick, began)
    session.give(FlushWatch(event_id=None), began)
    while not isinstance(output := await session.next_output(), Settled):
        match output:
            case server.Error():
                failure = failure or refusal_of(output.error)
            case server.WatchDecision():
                decision = output
            case server.ResponseDone():
                ending.count(output.response)
            case Remark():
                delegated = output.delegated if delegated is None else delegated
                spoke, gap = True, " "
            case server.TextDelta():
                yield f"{opening}{gap}{_unmarked(output.delta)}"
                text, opening, gap = text + gap + output.delta, "", ""
    if failure:
        raise failure
    if rest := (opening if spoke else "</silence>") + (
        "" if delegated is None else f" </delegation> {_unmarked(delegated)}".rstrip()
    ):
        yield rest
    interaction = {
        "action": "silence" if not spoke else "response" if delegated is None else "delegate",
        "spoke": spoke,
        "text": text.strip(),
        "delegated_question": delegated or None,
        "delegation": _fields(session.delegations.popleft()) if session.delegations else None,
        "chunk_index": output.chunk_index,
        "frame_index": output.frame_index,
        "inference_skipped": not spoke and (decision is None or decision.score is None),
        "latency_ms": round((time.monotonic() - began) * 1000, 1),
        "memory": _fields(output.memory),
        "score": decision and decision.score,
        "unchanged": bool(decision and decision.unchanged),
    }
    ending.extra = {"interaction": interaction}
    yield ending


def _unmarked(words: str) -> str:
    """Clients read the decision from marks in the content. One may go on in the next delta."""
    return re.sub(r"<(?=[/d]|\Z)", "< ", words)


def _fields(event: server.ServerEvent) -> Json:
    fields: Json = msgspec.to_builtins(event)
    return {name: value for name, value in fields.items() if name not in ("type", "event_id")}
