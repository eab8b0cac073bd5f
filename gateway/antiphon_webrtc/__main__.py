"""Runs one worker. It ends with its gateway's stream, and tells its peers as it goes."""

import asyncio
import contextlib
import logging
import socket
import sys

import msgspec

from antiphon_protocol import webrtc_link as link
from antiphon_protocol.process import garbage, logs
from antiphon_webrtc import ice
from antiphon_webrtc.peer import Peer

_log = logging.getLogger("antiphon_webrtc")
_READ_BYTES = 1 << 18


async def _serve(stream: socket.socket, setup: link.Setup) -> None:
    garbage.collect_regularly(asyncio.get_running_loop().call_later)
    reader, writer = await asyncio.open_connection(sock=stream)
    commands = link.Reader[link.Command](msgspec.msgpack.Decoder(link.Command).decode)
    peers: dict[int, Peer] = {}

    def report(message: link.Report) -> None:
        if not writer.is_closing():
            writer.write(link.pack(message))

    async def hold(peer: Peer, offer: link.Offer) -> None:
        try:
            await peer.run(offer)
        except Exception:  # which must not end the others
            _log.exception("A WebRTC connection failed as it closed")
        del peers[offer.peer]

    async with asyncio.TaskGroup() as tasks:
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(_READ_BYTES):
                for command in commands.read(data):
                    if isinstance(command, link.Offer):
                        peers[command.peer] = new = Peer(command.peer, setup, report)
                        tasks.create_task(hold(new, command))
                    elif peer := peers.get(command.peer):
                        peer.handle(command)
        writer.close()
        for each in peers.values():
            each.close()


def main() -> None:
    setup = msgspec.json.decode(sys.stdin.buffer.readline(), type=link.Setup)
    logs.configure(setup.logs)
    for library in ("aiortc", "aioice", "libav"):  # or a peer's bad packets could fill the log
        logging.getLogger(library).setLevel(logging.ERROR)
    if sys.platform == "win32":
        stream = socket.fromshare(sys.stdin.buffer.read())
    else:
        stream = socket.socket(fileno=int(sys.stdin.buffer.read()))
    ice.install()
    asyncio.run(_serve(stream, setup))


if __name__ == "__main__":
    main()
