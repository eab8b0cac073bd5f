"""Measures what input past a limit costs, and whether other calls notice. It needs Linux.

A refusal is made under a cap on the address space, and the study fails if one takes a second.
"""

import contextlib
import http.client
import json
import multiprocessing
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import urlsplit

import numpy as np
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from antiphon_bench.own_server import OwnServer, own_server
from antiphon_protocol import limits
from antiphon_studies import capped, echo_engine, limits_media, report

_REPEATS, _FLOOD_SECONDS = 3, 4
_CHAT = "/v1/chat/completions"
_ANSWER = b"session.heartbeat_ack"


def _frame(text: str) -> bytes:
    return Frame(Opcode.TEXT, text.encode()).serialize(mask=True)


def _event(type: str, **fields: object) -> str:
    return json.dumps({"type": type, **fields})


def _settings(**session: object) -> str:
    return _event("session.update", session=session)


def _tools(count: int) -> str:
    return _settings(tools=[{"type": "function", "name": f"tool{n}"} for n in range(count)])


def _values(count: int) -> str:
    return _settings(tracing={"metadata": [0] * count})


def _text(count: int) -> str:
    return _settings(instructions="x" * count)


def _nested(depth: int) -> str:
    return _settings(tracing="?").replace('"?"', "[" * depth + "]" * depth)


def _audio(group: str) -> str:
    return _event("input_audio_buffer.append", audio=group * (limits.MEDIA_BYTES // 3 + 1))


def _query(count: int) -> str:
    """Every other character begins a sentence, which is the hardest for the wording rules."""
    return _settings(watch={"query": "? " * (count // 2)})


def _chat_of_calls(count: int) -> bytes:
    calls = [{"id": f"call{n}", "function": {"name": "f"}} for n in range(limits.TOOLS)]
    messages = [{"role": "assistant", "tool_calls": calls}] * (count // limits.TOOLS)
    return json.dumps({"messages": messages}).encode()


def _spaces(size: int) -> bytes:
    return b"{}".ljust(size)


def _padded(size: int) -> str:
    return _event("session.update", session={}, unknown="x" * size)


# What the refusal must say, and the message.
_PAST: dict[str, tuple[str, Callable[[], str]]] = {
    "A message": ("exceeds limit", partial(_padded, limits.SOCKET_MESSAGE_BYTES)),
    "Audio": ("the limit is", partial(_audio, "AAAA")),
    "Audio, in broken base64": ("the limit is", partial(_audio, "AA AA ")),
    "Nesting": ("nested", partial(_nested, limits.SETTINGS_DEPTH)),
    "Nesting, a million deep": ("nested", partial(_nested, 1_000_000)),
    "Values": ("values", partial(_values, limits.EVENT_VALUES + 1)),
    "Values, ten million": ("values", partial(_values, 10_000_000)),
    "Tools": ("session.tools", partial(_tools, limits.TOOLS + 1)),
    "Text": ("session.instructions", partial(_text, limits.TEXT_CHARS + 1)),
}
_USUAL: dict[str, tuple[int, Callable[[int], str]]] = {
    "Bytes of a message": (3_000_000, _padded),
    "Values": (9_000, _values),
    "Tools": (12, _tools),
    "Characters of text": (6_000, _text),
    "Characters of a watch's query": (50, _query),
}


class _Call:
    """A bare socket, so that the time is the server's."""

    def __init__(self, url: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(url).port or 0), 30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.ask(ClientProtocol(parse_uri(url)).connect().serialize(), b"session.created")

    def ask(self, data: bytes, mark: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # a refusal need not wait for the rest
            self.socket.sendall(data)
        answer = b""
        while mark not in answer:
            answer += (more := self.socket.recv(1 << 20))
            assert more, f"Expected {mark!r}, and got {answer[-300:]!r}"

    def close(self) -> None:
        self.socket.close()


def run(flags: list[str]) -> None:
    def row(name: str, measure: Callable[..., str], *arguments: object) -> None:
        with _gateway(flags) as own:  # a new one, or it would reuse the last row's memory
            report.row(name, measure(own, *arguments))

    print(f"Past a limit, with {capped.ROOM_MIB} MiB to spare: time, and peak memory gained")
    for name, (cause, make) in _PAST.items():
        row(name, _on_socket, make(), cause)
    row("An HTTP body", _over_http, "/reset", _spaces(limits.BODY_BYTES + 1), 413)
    row("A chat's body", _over_http, _CHAT, _spaces(limits.SOCKET_MESSAGE_BYTES + 1), 413)
    row("A chat's tool calls, thirty thousand", _over_http, _CHAT, _chat_of_calls(30_000), 400)
    print("\nA usual size, and ten times that")
    for name, (usual, make_sized) in _USUAL.items():
        for size in usual, 10 * usual:
            row(f"{name}: {size:,}", _on_socket, make_sized(size), "session.updated")
    for size in 100_000, 1_000_000:
        row(f"Bytes of an HTTP body: {size:,}", _over_http, "/reset", _spaces(size), 200)
    print("\nAnother call's heartbeat: p50, p99, longest")
    with _gateway(flags) as own:
        report.row("Alone", _heartbeats(own))
        for kind in "session.heartbeat", "input_video_buffer.clear", "no.such.event":
            with _running(_flood, own.url, _frame(_event(kind))):
                report.row(f"Beside a flood of {kind}", _heartbeats(own))
    limits_media.run()


@contextlib.contextmanager
def _running(target: Callable[..., None], *arguments: object) -> Iterator[None]:
    (process := multiprocessing.Process(target=target, args=arguments, daemon=True)).start()
    try:
        yield
        assert process.is_alive(), f"{target.__name__} ended early."
    finally:
        process.kill()


@contextlib.contextmanager
def _gateway(flags: list[str]) -> Iterator[OwnServer]:
    with (
        tempfile.TemporaryDirectory() as folder,
        _running(echo_engine.serve, address := f"ipc://{folder}/engine"),
        own_server(f"--engine={address}", *flags, command="gateway") as own,
    ):
        capped.cap(own.process)
        yield own


def _on_socket(own: OwnServer, message: str, mark: str) -> str:
    data, costs = _frame(message), []
    for _ in range(_REPEATS):
        with contextlib.closing(_Call(own.url)) as call:
            costs.append(capped.cost(own.process, partial(call.ask, data, mark.encode())))
    return capped.told(costs)


def _over_http(own: OwnServer, path: str, body: bytes, status: int) -> str:
    """With no stated length, so that the server has to read it to find out."""

    def post() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", urlsplit(own.url).port, timeout=30)
        with contextlib.closing(connection):
            connection.request("POST", path, iter([body]))
            answered = connection.getresponse().status
        assert answered == status, answered

    return capped.told([capped.cost(own.process, post) for _ in range(_REPEATS)])


def _flood(url: str, frame: bytes) -> None:
    """It reads its answers, or the server would simply stop reading it."""
    call = _Call(url)

    def read() -> None:
        while call.socket.recv(1 << 20):
            pass

    threading.Thread(target=read, daemon=True).start()
    while True:
        call.socket.sendall(frame * 10_000)


def _heartbeats(own: OwnServer) -> str:
    trips, heartbeat = [], _frame(_event("session.heartbeat"))
    with contextlib.closing(_Call(own.url)) as call:
        time.sleep(0.5)  # for a flood to begin
        end = time.monotonic() + _FLOOD_SECONDS
        while (began := time.monotonic()) < end:
            call.ask(heartbeat, _ANSWER)
            trips.append(time.monotonic() - began)
            time.sleep(0.01)
    return "{:.1f}, {:.1f}, {:.1f} ms".format(*np.percentile(trips, [50, 99, 100]) * 1000)
