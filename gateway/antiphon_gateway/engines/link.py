"""The gateway's end of one link: a DEALER socket and its heartbeat."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec
import zmq
import zmq.asyncio

from antiphon_protocol import limits, link, wire
from antiphon_protocol.errors import CommandError
from antiphon_protocol.ids import new_id
from antiphon_protocol.process.keys import LinkKeys

_log = logging.getLogger(__name__)


class Owner(Protocol):
    def noted(self, engine: "EngineLink", status: link.Status) -> None: ...
    def lost(self, engine: "EngineLink") -> None: ...
    def blame(self, suspects: Sequence[str]) -> None: ...
    def deliver(self, report: link.SessionReport) -> None: ...


class EngineLink:
    def __init__(self, name: str, address: str | None, keys: LinkKeys | None, owner: Owner) -> None:
        self.name, self.address, self._keys, self._owner = name, address, keys, owner
        self._id, self._socket = new_id("link"), self._connect()
        self._outgoing = wire.Batcher(self._send_frame, asyncio.get_running_loop().call_soon)
        self._unanswered_pings, self._complaint = 0, ""
        self.status: link.Status | None = None  # None unless a warm engine is there
        self.info: link.EngineInfo | None = None  # of the last that was
        self.times_ready = 0
        self.sessions: set[str] = set()  # this gateway's
        self.calls = 0  # among them
        self.on_hung: Callable[[], None] = lambda: None
        self.trusts_address: Callable[[], bool] = lambda: True
        self._reader = asyncio.create_task(self._read())
        self._heart = asyncio.create_task(self._beat())

    @property
    def is_open(self) -> bool:
        """To new sessions."""
        return self.status is not None and self.status.leaves_in is None

    @property
    def room(self) -> int:
        """For calls, with those of other gateways as the engine last told of them."""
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
        self._owner.lost(self)
        if hung:
            self.on_hung()

    def move(self, address: str, keys: LinkKeys | None) -> None:
        """Look for the next engine at this address. The last must have been lost."""
        self.address, self._keys = address, keys
        self._reconnect()

    def close(self) -> None:
        self.status = None
        self._heart.cancel()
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
                    self._owner.deliver(report)

    def _note(self, status: link.Status) -> None:
        self._unanswered_pings = 0
        if status.version != link.VERSION:
            self._complain(f"speaks link version {status.version}, not {link.VERSION}")
        elif status.step_seconds > status.step_limit_seconds:
            if self.status:
                self._owner.blame(status.working_for)
            self.lose(f"a step has run for {status.step_seconds:.0f} s", hung=True)
        elif self.status and status.epoch != self.status.epoch:
            self.lose("it no longer has our sessions")
        elif self.status or self.trusts_address():
            self.times_ready += self.status is None
            self.status, self.info, self._complaint = status, status.info, ""
            self._owner.noted(self, status)

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:  # it would be made again at every ping
            _log.error("%s %s", self.name, complaint)
        self._complaint = complaint
