"""Runs an engine with no models, whose every reply is the caller's own sound, as it arrives."""

from collections import Counter
from collections.abc import Iterator

import zmq

from antiphon_protocol import limits, link, wire

_INFO = link.EngineInfo(
    "echo", True, ["en"], capacity=100_000, history_tokens=100_000, gate=link.GateInfo(0.5)
)


def serve(address: str) -> None:
    socket, echo = zmq.Context().socket(zmq.ROUTER), _Echo()
    socket.sndhwm = socket.rcvhwm = 0
    socket.bind(address)
    while True:
        peer, frame = socket.recv_multipart()
        commands = wire.unpack_commands(frame)
        if reports := [report for command in commands for report in echo.answer(command)]:
            socket.send_multipart([peer, wire.pack(reports)])


class _Echo:
    def __init__(self) -> None:
        self._jobs: dict[str, int] = {}
        self._consumed = Counter[str]()

    def answer(self, command: link.Command) -> Iterator[link.Report]:
        match command:
            case link.Audio(session=session, data=data):
                if session in self._jobs:
                    yield link.Sound(session, self._jobs[session], data=data)
                self._consumed[session] += command.credit
                if self._consumed[session] >= limits.INPUT_CREDIT_BYTES // 4:
                    yield link.Consumed(session, self._consumed.pop(session))
            case link.Ping():
                yield link.Status(link.VERSION, "epoch", _INFO, 0.0, 1.0, [], 0, 0)
            case link.Generate():
                self._jobs[command.session] = command.job
                yield link.Words(command.session, command.job, "Echo.", 1)
            case link.Sync():
                yield link.Synced(command.session)
