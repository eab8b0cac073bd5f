"""Serves the engine's end of the link: a ROUTER socket, and the sessions of each gateway on it."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import msgspec
import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from antiphon_engine.app.capacity import CapacityMeter
from antiphon_engine.interfaces import PUBLIC_SALT, Diffuser, Models
from antiphon_engine.scheduling.scheduler import NOTE_MAX_WAIT, Scheduler, SessionTasks
from antiphon_engine.session.jobs import preload
from antiphon_engine.session.session import Session
from antiphon_protocol import limits, link, wire
from antiphon_protocol.errors import CommandError
from antiphon_protocol.ids import new_id
from antiphon_protocol.process import logs
from antiphon_protocol.process.keys import LinkKeys

_log = logging.getLogger(__name__)

_HUNG_GRACE_SECONDS = 3  # for gateways to learn whose step it was
_PRELOAD_REST = 20  # times as long as the last took


@dataclass
class _Gateway:
    id: str
    outgoing: wire.Batcher
    epoch: str = field(default_factory=lambda: new_id("epoch"))
    silent_seconds: int = 0
    calls: int = 0
    sessions: dict[str, Session] = field(default_factory=dict)


class EngineServer:
    def __init__(
        self,
        socket: zmq.asyncio.Socket,
        models: Models | None,
        scheduler: Scheduler,
        info: link.EngineInfo,
        diffuser: Diffuser | None = None,
        meter: CapacityMeter | None = None,
    ) -> None:
        self._socket, self._scheduler, self._info = socket, scheduler, info
        self._models, self._diffuser, self._meter = models, diffuser, meter
        self._gateways: dict[bytes, _Gateway] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._leaves_at: float | None = None
        self._preloads = SessionTasks(scheduler, cache_salt=PUBLIC_SALT)
        self._rests: dict[str, float] = {}  # until when each text is not preloaded again

    def leave(self, seconds: float) -> None:
        """Has the gateways move their sessions, and then stops. Asked twice, it stops at once."""
        self._leaves_at = time.monotonic() + (seconds if self._leaves_at is None else 0)

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            loops = [tasks.create_task(self._read())]
            if self._meter:
                loops.append(tasks.create_task(self._meter.run(self._is_idle, self._admit)))
            await self._supervise()
            for loop in loops:
                loop.cancel()
        await self._preloads.close()

    @property
    def _is_empty(self) -> bool:
        return not any(gateway.sessions for gateway in self._gateways.values())

    def _is_idle(self) -> bool:
        return self._is_empty and not self._scheduler.task_count

    def _admit(self, calls: int) -> None:
        if calls != self._info.capacity:
            _log.info("By the cost of a turn here, the calls that it admits are now %d", calls)
            self._info = msgspec.structs.replace(self._info, capacity=calls)

    async def _read(self) -> None:
        while True:
            peer, *frames = await self._socket.recv_multipart()
            try:
                commands = wire.unpack_commands(frames[0])
            except msgspec.DecodeError:
                _log.warning("Ignored a message that is not of link version %d", link.VERSION)
                commands = []
            for command in commands:
                self._handle(peer, command)
            await asyncio.sleep(0)  # a full socket never suspends

    def _handle(self, peer: bytes, command: link.Command) -> None:
        if isinstance(command, link.Ping) and peer not in self._gateways:
            # One that has opened a new socket has given up the sessions of its old one.
            for old in [key for key, each in self._gateways.items() if each.id == command.gateway]:
                self._drop(old)
            send, soon = partial(self._send, peer), asyncio.get_running_loop().call_soon
            self._gateways[peer] = _Gateway(command.gateway, wire.Batcher(send, soon))
        if (gateway := self._gateways.get(peer)) is None:
            return
        gateway.silent_seconds = 0
        # The tasks that a command starts take a copy of this.
        logs.session.set(command.session if isinstance(command, link.Addressed) else None)
        if isinstance(command, link.Preload):
            self._preload(command.instructions)
            return
        if isinstance(command, link.Ping):
            gateway.calls = command.calls
            gateway.outgoing.add(self._status(gateway))
            return
        try:
            self._pass_on(gateway, command)
        except Exception:
            _log.exception("A session failed")
            self._close(gateway, command.session)
            gateway.outgoing.add(link.SessionFailed(command.session))

    def _pass_on(self, gateway: _Gateway, command: link.SessionCommand) -> None:
        if isinstance(command, link.Open):
            if self._meter:
                self._meter.give_way()
            self._close(gateway, command.session)
            gateway.sessions[command.session] = Session(
                command.session,
                self._models,
                self._scheduler,
                gateway.outgoing.add,
                self._diffuser,
                command.cache_salt,
                command.minted,
                command.adapter,
            )
        elif isinstance(command, link.Close):
            self._close(gateway, command.session)
        elif session := gateway.sessions.get(command.session):
            session.handle(command)

    def _preload(self, instructions: str) -> None:
        models, began = self._models, time.monotonic()
        if not (models and models.has_prefix_cache) or began < self._rests.get(instructions, 0):
            return

        def rest(_: object) -> None:
            # Instructions that outgrow the cache are read anew each time, which must stay rare.
            self._rests[instructions] = began + (time.monotonic() - began) * _PRELOAD_REST

        self._rests[instructions] = math.inf
        job = self._preloads.start(partial(preload, models, instructions), None, NOTE_MAX_WAIT)
        job.task.add_done_callback(rest)

    def _status(self, gateway: _Gateway) -> link.Status:
        others = [each for each in self._gateways.values() if each is not gateway]
        other_sessions = sum(len(each.sessions) for each in others)
        return link.Status(
            link.VERSION,
            gateway.epoch,
            self._info,
            *self._scheduler.running_step(),
            sessions=len(self._closing) + len(gateway.sessions) + other_sessions,
            tasks=self._scheduler.task_count,
            other_calls=sum(min(each.calls, len(each.sessions)) for each in others),
            other_sessions=other_sessions,
            leaves_in=None if self._leaves_at is None else self._leaves_at - time.monotonic(),
        )

    def _send(self, peer: bytes, frame: bytes) -> None:
        # With no high-water mark this never waits, and drops only what is for a gateway now gone.
        if not self._socket.closed:
            self._socket.send_multipart([peer, frame])

    def _close(self, gateway: _Gateway, session_id: str) -> None:
        if session := gateway.sessions.pop(session_id, None):
            task = asyncio.create_task(session.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    def _drop(self, peer: bytes) -> None:
        gateway = self._gateways.pop(peer)
        for session_id in list(gateway.sessions):
            self._close(gateway, session_id)

    async def _supervise(self) -> None:
        """Drops silent gateways and ends a hung process. Returns when the engine should stop."""
        while True:
            leaves_at = self._leaves_at  # a second ago, so every gateway has been told by now
            await asyncio.sleep(1)
            for peer, gateway in list(self._gateways.items()):
                gateway.silent_seconds += 1
                if gateway.silent_seconds > limits.LINK_SILENCE_SECONDS:
                    self._drop(peer)
            age, limit, _ = self._scheduler.running_step()
            if age > limit + _HUNG_GRACE_SECONDS:
                _log.error("Ending, to be started again: a step has run for %.0f s", age)
                os._exit(1)  # a thread cannot be stopped
            if leaves_at is not None and (self._is_empty or time.monotonic() >= leaves_at):
                return


class _OneKey:
    """This admits one key, where a CURVE server would admit anyone who knows its public key."""

    def __init__(self, public: bytes) -> None:
        self._public = public

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._public


@contextlib.contextmanager
def bound_socket(address: str, keys: LinkKeys | None) -> Iterator[zmq.asyncio.Socket]:
    with contextlib.ExitStack() as stack:
        context = stack.enter_context(zmq.asyncio.Context())
        socket = stack.enter_context(context.socket(zmq.ROUTER))
        socket.linger, socket.maxmsgsize = 0, limits.SOCKET_MESSAGE_BYTES
        socket.sndhwm = socket.rcvhwm = 0  # credits are the bound; a full ROUTER would drop
        socket.ipv6 = "[" in address
        if keys:
            socket.curve_secretkey, socket.curve_server = keys.secret.encode(), True
            guard = AsyncioAuthenticator(context)
            guard.start()
            stack.callback(guard.stop)
            guard.configure_curve_callback(credentials_provider=_OneKey(keys.peer.encode()))
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            cause = zmq.strerror(error.errno or 0)
            raise CommandError(f"Cannot bind {address}: {cause}.") from None
        yield socket
