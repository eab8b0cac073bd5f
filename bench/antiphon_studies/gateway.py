"""Measures what a call costs the gateway, with 20 ms of audio each way every 20 ms.

The callers are bare sockets that send one frame over and over. Real clients would take both cores.
"""

import contextlib
import multiprocessing
import selectors
import socket
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from urllib.parse import urlsplit

import msgspec
import numpy as np
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from antiphon_bench.own_server import OwnServer, own_server
from antiphon_client.internal.pacing import PIECE_BYTES, PIECE_SECONDS
from antiphon_studies import echo_engine, report

_COUNTS, _SECONDS = (30, 75, 150, 300), 15
_DELTA = b"response.output_audio.delta"


def _frame(type: str, **fields: object) -> bytes:
    return Frame(Opcode.TEXT, msgspec.json.encode({"type": type, **fields})).serialize(mask=True)


class _Call:
    def __init__(self, url: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(url).port or 0), 10)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket.sendall(ClientProtocol(parse_uri(url)).connect().serialize())
        self.sent: deque[float] = deque()
        self._tail = b""
        self._until(b"session.created")

    def ask(self) -> None:
        self.socket.sendall(_frame("response.create"))
        self._until(b"transcript.delta")
        self.socket.settimeout(None)

    def echoes(self, mark: bytes = _DELTA) -> int:
        data = self._tail + self.socket.recv(65_536)
        assert len(data) > len(self._tail), "The gateway closed a call."
        self._tail = data[1 - len(mark) :]
        return data.count(mark)

    def _until(self, mark: bytes) -> None:
        while not self.echoes(mark):
            pass


def run(flags: list[str]) -> None:
    with echo_gateway(flags) as own:
        before = own.memory_mib()[0]
        idle = [_Call(own.url) for _ in range(max(_COUNTS))]
        report.row("An idle session", f"{(own.memory_mib()[0] - before) / len(idle):.3f} MiB")
        for call in idle:
            call.socket.close()
        for count in _COUNTS:
            _measure(own, count)


@contextlib.contextmanager
def echo_gateway(flags: list[str]) -> Iterator[OwnServer]:
    with tempfile.TemporaryDirectory() as folder:
        address = f"ipc://{folder}/engine"
        engine = multiprocessing.Process(target=echo_engine.serve, args=[address], daemon=True)
        engine.start()
        with own_server(f"--engine={address}", *flags, command="gateway") as own:
            yield own
        engine.kill()


def _measure(own: OwnServer, count: int) -> None:
    calls = [_Call(own.url) for _ in range(count)]
    for call in calls:
        call.ask()
    busy, began = -sum(own.process.cpu_times()[:2]), time.monotonic()
    trips = _stream(calls)
    busy += sum(own.process.cpu_times()[:2])
    p50, p99, longest = np.percentile(trips, [50, 99, 100]) * 1000
    print(f"\n{count} calls")
    report.row("There and back: p50, p99, longest", f"{p50:.1f}, {p99:.1f}, {longest:.1f} ms")
    report.row("Pieces echoed", f"{len(trips)} in {time.monotonic() - began:.2f} s")
    report.row("Processor time", f"{busy / _SECONDS / count:.3%} of a core for each call")
    report.row("Memory", f"{own.memory_mib()[0]:.0f} MiB")
    for call in calls:
        call.socket.close()


def _stream(calls: list[_Call]) -> list[float]:
    """Each piece's time from when it was due, so that a sender that is held up hides nothing."""
    piece = _frame("input_audio_buffer.append", audio=bytes(PIECE_BYTES))
    total, interval = len(calls) * round(_SECONDS / PIECE_SECONDS), PIECE_SECONDS / len(calls)
    trips: list[float] = []
    with selectors.DefaultSelector() as selector:
        for call in calls:
            selector.register(call.socket, selectors.EVENT_READ, call)
        sent, start = 0, time.monotonic()
        while len(trips) < total:
            while sent < total and (due := start + sent * interval) <= time.monotonic():
                (call := calls[sent % len(calls)]).sent.append(due)
                call.socket.sendall(piece)
                sent += 1
            for key, _ in selector.select(0.001):
                for _ in range(key.data.echoes()):
                    trips.append(time.monotonic() - key.data.sent.popleft())
    return trips
