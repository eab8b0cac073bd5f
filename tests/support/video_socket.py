"""A client of `/v1/realtime/video`, which holds the server to its pairs of messages."""

import contextlib
import json

from tests.support.servers import calling


class VideoSocket:
    def __init__(self, wire):
        self.send, self.socket, self.events, self.data = wire.send, wire.socket, [], b""

    async def until(self, kind):
        while True:
            self.events.append(event := json.loads(await self.socket.recv()))
            if event["type"] == "video.chunk_metadata":
                binary = await self.socket.recv()
                assert isinstance(binary, bytes) and len(binary) == event["byte_length"]
                self.data += binary
            if event["type"] == kind:
                return event
            assert event["type"] != "error", event

    @property
    def chunks(self):
        return [event for event in self.events if event["type"] == "video.chunk_metadata"]

    async def steer(self, name, prompt):
        interaction = {"event_id": name, "event": {"prompt": prompt}}
        await self.send("session.interaction", interaction=interaction)


@contextlib.asynccontextmanager
async def filming(server, **start):
    async with calling(server, path="/v1/realtime/video") as wire:
        await wire.send("session.start", **start)
        yield VideoSocket(wire)
