"""The gateway's own protocol classes in this process, with no network, on a clock that is moved by
hand. So a time limit is tested at its real value, and a write is exactly one read."""

import asyncio
import json

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import WebSocketRoute
from uvicorn.server import ServerState
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.options import WatchOptions
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.routes.websocket import WebSocketRoutes
from antiphon_gateway.runtime.admission import Quota
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.server.header_timeout import HeaderTimeoutProtocol
from antiphon_gateway.server.run import _config
from antiphon_gateway.web.auth import Credentials
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_gateway.web.endpoint import post
from tests.support.scripted import INFO


async def settle(turns=30):
    for _ in range(turns):
        await asyncio.sleep(0)


def text_frame(kind, **fields):
    return Frame(Opcode.TEXT, json.dumps({"type": kind, **fields}).encode()).serialize(mask=True)


class Clock:
    now = 1_000_000.0

    async def wait(self, seconds):
        self.now += seconds
        await settle()


class Engine:
    """It takes calls, and never reports."""

    def __init__(self, ready):
        self.ready, self.callers = ready, {}

    def room(self, need):
        return 10_000 if self.ready else None

    def join(self, session, caller, need, is_call):
        self.callers[session] = caller
        if self.ready:
            caller.attach(INFO)

    def leave(self, session):
        del self.callers[session]

    def send(self, command):
        pass


class Connection(asyncio.Transport):
    def __init__(self, protocol):
        super().__init__({"peername": ("127.0.0.1", 2), "sockname": ("127.0.0.1", 1)})
        self.protocol, self.written, self.reading, self.closed = protocol, bytearray(), True, False
        protocol.connection_made(self)

    async def send(self, data):
        self.protocol.data_received(data)
        await settle()

    def set_protocol(self, protocol):
        self.protocol = protocol

    def write(self, data):
        self.written += data

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def is_closing(self):
        return self.closed

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    abort = close


class Socket(Connection):
    async def open(self, path, subprotocols=None):
        address = parse_uri(f"ws://127.0.0.1{path}")
        self._client, self._read = ClientProtocol(address, subprotocols=subprotocols), []
        self._client.send_request(self._client.connect())
        await self.send(b"".join(self._client.data_to_send()))
        return self

    async def say(self, kind, **fields):
        await self.send(text_frame(kind, **fields))

    def _received(self):
        if self.written:
            self._client.receive_data(bytes(self.written))
            self.written.clear()
        self._read += self._client.events_received()
        return self._read

    @property
    def response(self):
        return self._received()[0]

    def frames(self, opcode):
        return [each.data for each in self._received()[1:] if each.opcode is opcode]

    @property
    def events(self):
        return [json.loads(data) for data in self.frames(Opcode.TEXT)]

    @property
    def close_code(self):
        return next((int.from_bytes(data[:2]) for data in self.frames(Opcode.CLOSE)), None)


class Rig:
    """`POST /size` answers with the size of its body."""

    def __init__(self, ready=True, **quota):
        self.engine, self.connections, self.owner = Engine(ready), [], 0
        services = Services(self.engine, None, Policy(), quota=Quota(**quota))
        sockets = WebSocketRoutes(CallRegistry(services, SecretStore()), WatchOptions())
        app = Starlette(
            routes=[
                post("/size", _size),
                WebSocketRoute("/v1/realtime", sockets.realtime),
                WebSocketRoute("/v1/duplex", sockets.realtime),
                WebSocketRoute("/mage", sockets.mage),
                WebSocketRoute("/video", sockets.video),
            ]
        )

        async def admitted(scope, receive, send):
            await app(scope | {"credentials": Credentials(self.owner, None)}, receive, send)

        self._config = _config(admitted, ws_ping_interval=None)

    def connect(self, kind=Connection):
        self.connections.append(kind(HeaderTimeoutProtocol(self._config, ServerState(), {})))
        return self.connections[-1]

    async def call(self, path="/v1/realtime", subprotocols=None):
        return await self.connect(Socket).open(path, subprotocols)

    async def post(self, size):
        """A request whose body is yet to come."""
        head = f"POST /size HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {size}\r\n\r\n"
        await (connection := self.connect()).send(head.encode())
        return connection


async def _size(request):
    return PlainTextResponse(f"{len(request.data)} bytes")
