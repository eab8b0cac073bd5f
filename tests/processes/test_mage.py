"""The Mage-VL dialect on the real server, with a stand-in checkpoint whose gate fires on red."""

import contextlib
import json
import re

import pytest
import websockets
from PIL import Image

from tests.support.media import b64, clip
from tests.support.servers import SMALL_SPEECH, Wire, running

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def started(mage):
    flags = ["--auth-token=token", "--max-sessions=2", "--idle-timeout=4", "--max-new-tokens=150"]
    flags += [
        "--max-message-bytes=100000",
        "--gate-threshold=0.6",
        "--window-size=4",
        "--no-memory",
    ]
    with running(
        "serve",
        "--port=0",
        f"--model={mage}",
        "--trust-remote-code",
        *flags,
        *SMALL_SPEECH,
        key="token",
    ) as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


@pytest.fixture
def server(started):
    yield started
    started.wait_idle()


class Socket(Wire):
    async def window(self, colour, key="data", **fields):
        data = {"video_base64": b64(clip([Image.new("RGB", (8, 8), colour)] * 3))}
        await self.send("input.append", modality="video", data={key: data, **fields})

    async def judged(self, colour, **fields):
        await self.window(colour, **fields)
        return (await self.until("gate.score"))["action"]

    async def rest(self):
        with contextlib.suppress(websockets.ConnectionClosedError):
            async for each in self.socket:
                self.events.append(json.loads(each))
        return self.socket.close_code

    def outline(self):
        return [
            (e["type"], e.get("response_index"))
            for e in self.events
            if e["type"] != "response.delta"
        ][1:]


@contextlib.asynccontextmanager
async def opened(server, query="", token="token"):
    url = server.url.replace("/realtime", f"/mage-vl/duplex{query}")
    async with websockets.connect(
        url, proxy=None, additional_headers={"Authorization": f"Bearer {token}"}
    ) as socket:
        yield Socket(socket, lambda event: event)


async def test_the_first_event_and_the_count_of_sessions(server, mage):
    async with opened(server) as call:
        created = await call.until("session.created")
        assert server.get("/ready").json()["active_sessions"] == 1
    assert re.fullmatch("mage-[0-9a-f]{32}", created.pop("session_id"))
    capabilities = {
        "input_modalities": ["text", "video"],
        "output_modalities": ["text"],
        "proactive": True,
    }
    assert created == {"type": "session.created", "model": mage, "capabilities": capabilities}


async def test_each_refusal_has_its_own_code(server):
    with pytest.raises(websockets.InvalidStatus, match="403"):
        async with opened(server, token="wrong"):
            pass

    async def refusal(query):
        async with opened(server, query) as call:
            return await call.rest(), call.events[0]["code"]

    async with opened(server, "?session_id=cam-1.a") as first:
        assert (await first.until("session.created"))["session_id"] == "cam-1.a"
        assert await refusal("?session_id=cam-1.a") == (4409, "session_id_in_use")
        assert await refusal("?session_id=a%20b") == (4400, "invalid_session_id")
        async with opened(server):
            assert await refusal("") == (4429, "server_full")


async def test_the_first_window_is_gated_and_close_waits_for_its_streamed_comment(server):
    async with opened(server) as call:
        await call.window(
            "red", segment_id="s1", pts_ms=1500, duration_ms=1000, kind="x", metadata={}
        )
        for kind in ("input.commit", "response.create", "playback.ack", "close"):
            await call.send(kind, cursor=3)
        assert await call.rest() == 1000
    assert call.outline() == [("response.created", 1), ("response.done", 1)]
    created, deltas = call.events[1], call.of("response.delta")
    assert (created["trigger"], created["segment_id"], created["pts_ms"]) == ("gate", "s1", 1500)
    assert created["score"] > 0.9 and len(deltas) > 1
    assert {(each["modality"], each["response_index"], type(each["data"])) for each in deltas} == {
        ("text", 1, str)
    }


async def test_it_fires_when_a_thing_begins_and_once_for_a_segment(server):
    windows = [("black", 1), ("red", 2), ("#d00000", 3), ("black", 4), ("red", 2), ("red", 5)]
    async with opened(server, "?scores=1") as call:
        actions = [
            await call.judged(colour, segment_id=name, pts_ms=at * 4000)
            for at, (colour, name) in enumerate(windows)
        ]
    assert actions == ["silence", "response", "silence", "silence", "silence", "response"]


async def test_a_query_waits_for_a_window_and_nothing_aborts_its_answer(server):
    async with opened(server) as call:
        for text in ("  ", "What is it?"):
            await call.send("input.append", modality="text", data=text)
        await call.window("black")
        await call.until("response.delta")
        await call.send("input.append", modality="text", data="And now?")
        await call.window("red")
        await call.send("close")
        await call.rest()
    assert call.outline() == [
        (f"response.{edge}", n) for n in (1, 2, 3) for edge in ("created", "done")
    ]
    assert [each["trigger"] for each in call.of("response.created")] == ["query", "query", "gate"]


async def test_cancel_is_always_answered_once(server):
    async with opened(server) as call:
        await call.send("response.cancel")
        await call.window("red")
        await call.until("response.created")
        await call.send("response.cancel")
        await call.send("close")
        await call.rest()
    assert call.outline() == [
        ("response.cancelled", 0),
        ("response.created", 1),
        ("response.cancelled", 1),
    ]


async def test_bad_events_are_named_and_mute_nothing(server):
    def video(data):
        return json.dumps({"type": "input.append", "modality": "video", "data": data})

    bad = {
        "{": "invalid_json",
        "[]": "invalid_value",
        '{"type": "dance"}': "invalid_value",
        '{"type": "input.append"}': "invalid_value",
        '{"type": "input.append", "modality": "audio"}': "invalid_value",
        video({"data": {}}): "missing_required_parameter",
        video({"data": {"video_base64": "A" * 100_000}}): "payload_too_large",
        video(
            {"data": {"video_base64": b64(clip([Image.new("RGB", (8, 8))] * 3)[:500])}}
        ): "invalid_media",
    }
    async with opened(server, "?scores=1") as call:
        for message, code in bad.items():
            await call.socket.send(message)
            error = await call.until("error")
            assert error["code"] == code and error["message"]
        for key, action in [("frames", "silence"), ("frame", "silence"), ("codec", "response")]:
            assert await call.judged("red" if key == "codec" else "blue", key=key) == action


async def test_an_idle_socket_is_told_and_closed(server):
    async with opened(server) as call:
        await call.rest()
    assert call.events[-1]["code"] == "idle_timeout"
