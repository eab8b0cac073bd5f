"""The engine's end of the link: a ROUTER socket, and the sessions of each gateway on it."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import msgspec
import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator
from zmq.utils import z85

from antiphon_engine.models import Diffuser, Models
from antiphon_engine.scheduler import Scheduler
from antiphon_engine.session import Session
from antiphon_protocol import limits, link, wire
from antiphon_protocol.errors import CommandError
from antiphon_protocol.ids import new_id

_log = logging.getLogger(__name__)


@dataclass
class _Gateway:
    epoch: str = field(default_factory=lambda: new_id("epoch"))
    silent_seconds: int = 0
    sessions: dict[str, Session] = field(default_factory=dict)


class EngineServer:
    def __init__(
        self,
        socket: zmq.asyncio.Socket,
        models: Models | None,
        scheduler: Scheduler,
        info: link.EngineInfo,
        diffuser: Diffuser | None = None,
    ) -> None:
        self._socket, self._scheduler, self._info = socket, scheduler, info
        self._models, self._diffuser = models, diffuser
        self._gateways: dict[bytes, _Gateway] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._drop_silent_gateways())
            while True:
                peer, *frames = await self._socket.recv_multipart()
                try:
                    self._handle(peer, wire.unpack_command(frames))
                except msgspec.DecodeError:
                    _log.warning("Ignored a message that is not of link version %d", link.VERSION)
                await asyncio.sleep(0)  # a full socket never suspends

    def _handle(self, peer: bytes, command: link.Command) -> None:
        if isinstance(command, link.Ping) and peer not in self._gateways:
            self._gateways[peer] = _Gateway()
        if (gateway := self._gateways.get(peer)) is None:
            return
        gateway.silent_seconds = 0
        if isinstance(command, link.Ping):
            self._send(peer, self._status(gateway))
        elif isinstance(command, link.Open):
            self._close(gateway, command.session)
            report = partial(self._send, peer)
            gateway.sessions[command.session] = Session(
                command.session, self._models, self._scheduler, report, self._diffuser
            )
        elif isinstance(command, link.Close):
            self._close(gateway, command.session)
        elif session := gateway.sessions.get(command.session):
            session.handle(command)

    def _status(self, gateway: _Gateway) -> link.Status:
        sessions = len(self._closing) + sum(len(each.sessions) for each in self._gateways.values())
        step, tasks = self._scheduler.running_step(), self._scheduler.task_count
        return link.Status(link.VERSION, gateway.epoch, self._info, *step, sessions, tasks)

    def _send(self, peer: bytes, report: link.Report) -> None:
        # With no high-water mark this never waits, and drops only what is for a gateway now gone.
        self._socket.send_multipart([peer, *wire.pack(report)])

    def _close(self, gateway: _Gateway, session_id: str) -> None:
        if session := gateway.sessions.pop(session_id, None):
            task = asyncio.create_task(session.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _drop_silent_gateways(self) -> None:
        while True:
            await asyncio.sleep(1)
            for peer, gateway in list(self._gateways.items()):
                gateway.silent_seconds += 1
                if gateway.silent_seconds > limits.LINK_SILENCE_SECONDS:
                    del self._gateways[peer]
                    for session_id in list(gateway.sessions):
                        self._close(gateway, session_id)


class _OneKey:
    """A CURVE server would otherwise admit anyone who knows its public key."""

    def __init__(self, public: bytes) -> None:
        self._public = public

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._public


@contextlib.contextmanager
def bound_socket(address: str, link_key: str | None) -> Iterator[zmq.asyncio.Socket]:
    with contextlib.ExitStack() as stack:
        context = stack.enter_context(zmq.asyncio.Context())
        socket = stack.enter_context(context.socket(zmq.ROUTER))
        socket.linger, socket.maxmsgsize = 0, limits.SOCKET_MESSAGE_BYTES
        socket.sndhwm = socket.rcvhwm = 0  # credits are the bound; a full ROUTER would drop
        if address.startswith("tcp://"):
            socket.curve_secretkey = z85.encode(wire.curve_secret(link_key, "engine"))
            socket.curve_server = True
            gateways = zmq.curve_public(z85.encode(wire.curve_secret(link_key, "gateway")))
            guard = AsyncioAuthenticator(context)
            guard.start()
            stack.callback(guard.stop)
            guard.configure_curve_callback(credentials_provider=_OneKey(gateways))
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise CommandError(
                f"Cannot bind {address}: {zmq.strerror(error.errno or 0)}."
            ) from None
        yield socket
