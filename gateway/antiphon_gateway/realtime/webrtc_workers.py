"""Starts the processes that hold WebRTC connections, as they are needed, and talks to them.

Packets and codecs would cost the gateway's loop more than all else that it does for a call, and
a stranger's media is better decoded where a crash ends only a few connections.
"""

import asyncio
import importlib.util
import itertools
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable

import msgspec

from antiphon_protocol import webrtc_link as link
from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)
_PEERS = 12  # on each worker, before another is started, while there is a core for it


class Worker(asyncio.Protocol):
    def __init__(self, setup: link.Setup) -> None:
        self.peers: dict[int, Callable[[link.Report], None]] = {}
        self.is_alive = True
        self._reports = link.Reader[link.Report](msgspec.msgpack.Decoder(link.Report).decode)
        self._stream: asyncio.WriteTransport | None = None
        self._unsent: list[bytes] = []
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own it gets no Ctrl-C; it ends when the stream closes.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "antiphon_webrtc"],
                stdin=subprocess.PIPE,
                start_new_session=True,
                pass_fds=[] if sys.platform == "win32" else [theirs.fileno()],
            )
            if sys.platform == "win32":
                handle = theirs.share(self._process.pid)
            else:
                handle = b"%d" % theirs.fileno()
        assert self._process.stdin
        with self._process.stdin as first_words:
            first_words.write(msgspec.json.encode(setup) + b"\n" + handle)
        loop = asyncio.get_running_loop()
        self._opening = loop.create_task(loop.connect_accepted_socket(lambda: self, ours))

    def send(self, command: link.Command) -> None:
        if self._stream is None:
            self._unsent.append(link.pack(command))
        elif not self._stream.is_closing():
            self._stream.write(link.pack(command))

    def kill(self) -> None:
        self._process.kill()

    # From asyncio

    def connection_made(self, transport: asyncio.WriteTransport) -> None:  # type: ignore[override]
        self._stream = transport
        transport.write(b"".join(self._unsent))
        self._unsent = []

    def data_received(self, data: bytes) -> None:
        for report in self._reports.read(data):
            if deliver := self.peers.get(report.peer):
                deliver(report)

    def connection_lost(self, exc: Exception | None) -> None:
        _log.warning("A WebRTC worker has ended, with %d connection(s)", len(self.peers))
        self.is_alive = False
        self.kill()
        asyncio.get_running_loop().run_in_executor(None, self._process.wait)
        for peer, deliver in list(self.peers.items()):
            deliver(link.Closed(peer))


class Workers:
    def __init__(self, setup: link.Setup) -> None:
        self._setup, self._workers = setup, list[Worker]()
        self.peer_ids = itertools.count()

    @property
    def peer_count(self) -> int:
        return sum(len(worker.peers) for worker in self._workers)

    def choose(self) -> Worker:
        self._workers = [worker for worker in self._workers if worker.is_alive]
        least = min(self._workers, key=lambda worker: len(worker.peers), default=None)
        if least and (len(least.peers) < _PEERS or len(self._workers) >= (os.cpu_count() or 1)):
            return least
        if importlib.util.find_spec("aiortc") is None:
            message = "WebRTC needs aiortc on the server: pip install '.[webrtc]'."
            raise RequestError(ErrorCode.UNSUPPORTED_TRANSPORT, message)
        try:
            self._workers.append(Worker(self._setup))
        except OSError as error:
            message = f"The server cannot start a WebRTC worker: {error.strerror}."
            raise RequestError(ErrorCode.SERVER_ERROR, message) from None
        return self._workers[-1]
