"""A TCP relay on loopback whose connections can be cut, or can swallow what is sent."""

import asyncio
import contextlib
from urllib.parse import urlsplit


class Relay:
    def __init__(self, server):
        self._far, self._writers = urlsplit(server.url), []
        self.swallowing, self.connections = False, 0

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = f"ws://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}{self._far.path}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.cut()

    def lead_to(self, server):
        self._far = urlsplit(server.url)

    def cut(self):
        self.swallowing = False
        while self._writers:
            self._writers.pop().transport.abort()

    async def _connect(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._far.port)
        self._writers += [writer, far_writer]
        self.connections += 1
        await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))

    async def _pass(self, reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(65_536):
                if not self.swallowing:
                    writer.write(data)
