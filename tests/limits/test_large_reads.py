"""One read that holds thousands of frames."""

import asyncio
import itertools
import time
import tracemalloc

import pytest
from websockets.frames import Frame, Opcode

from antiphon_protocol import limits
from tests.limits.rig import settle, text_frame
from tests.support.scripted import INFO

COUNT = 3_000
NAMES = [f"item{number}" for number in range(COUNT)]
# Each is answered by an error that bears its id.
FRAMES = [text_frame("conversation.item.delete", item_id="none", event_id=each) for each in NAMES]
HEARTBEAT = text_frame("session.heartbeat")


def answered(call):
    return [each["error"]["event_id"] for each in call.events if each["type"] == "error"]


async def test_a_large_read_is_taken_in_order_and_in_turns_with_other_sockets(
    rig, clock, monkeypatch
):
    server = rig()
    call, other = await server.call(), await server.call()
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: clock.now + next(ticks) * 0.0001)
    call.protocol.data_received(b"".join(FRAMES) + HEARTBEAT)
    other.protocol.data_received(HEARTBEAT)
    await asyncio.sleep(0)
    assert other.events[-1]["type"] == "session.heartbeat_ack"
    assert "session.heartbeat_ack" not in str(call.events) and not call.reading
    await settle(COUNT)
    assert answered(call) == NAMES and call.reading


@pytest.mark.parametrize("cut", [None, 100_001], ids=["one read", "more that TLS had in hand"])
async def test_a_full_session_stops_in_the_middle_of_a_read_and_loses_nothing(
    rig, monkeypatch, cut
):
    monkeypatch.setattr(limits, "HELD_INPUT_EVENTS", 100)
    call = await (server := rig(ready=False)).call()
    data = b"".join(FRAMES) + HEARTBEAT
    await call.send(data[:cut])
    if cut:
        await call.send(data[cut:])
    assert not call.events and not call.reading
    (caller,) = server.engine.callers.values()
    caller.attach(INFO)
    await settle(COUNT)
    assert answered(call) == NAMES and call.reading
    assert str(call.events).count("session.heartbeat_ack") == 1


@pytest.mark.parametrize(
    ("name", "most"), [("HELD_INPUT_EVENTS", 5), ("HELD_INPUT_BYTES", 5 * (len(FRAMES[0]) - 6))]
)
async def test_reading_stops_just_past_what_may_be_held(rig, monkeypatch, name, most):
    monkeypatch.setattr(limits, name, most)
    call = await rig(ready=False).call()
    await call.send(FRAMES[0] * 5)
    assert call.reading
    await call.send(FRAMES[0])
    assert not call.reading


async def test_reading_stops_just_past_the_answers_that_may_be_unsent(rig):
    call = await rig().call()
    call.protocol.pause_writing()
    await call.send(HEARTBEAT * limits.UNSENT_EVENTS)
    assert call.reading
    await call.send(HEARTBEAT)
    assert not call.reading
    call.protocol.resume_writing()
    await settle()
    assert call.reading and len(call.events) == 1 + limits.UNSENT_EVENTS + 1


async def test_pings_from_a_client_that_does_not_read_get_one_pong_when_it_does(rig):
    call = await rig().call()
    pings = [Frame(Opcode.PING, name.encode()).serialize(mask=True) for name in NAMES]
    await call.send(pings[0])
    call.protocol.pause_writing()
    await call.send(b"".join(pings[1:]))
    call.protocol.resume_writing()
    assert call.frames(Opcode.PONG) == [NAMES[0].encode(), NAMES[-1].encode()]


@pytest.mark.parametrize("path", ["/v1/realtime", "/v1/realtime?resume=1"])
async def test_a_message_in_very_many_fragments_takes_no_more_room_than_its_bytes(rig, path):
    def fragment(opcode, data, fin=False):
        return Frame(opcode, data, fin).serialize(mask=True)

    call, count = await rig().call(path), 4_000
    await call.send(fragment(Opcode.TEXT, b'{"type":'))
    read = (fragment(Opcode.CONT, b"  ") + fragment(Opcode.CONT, b"")) * 100
    tracemalloc.start()
    try:
        for _ in range(count // 100):
            call.protocol.data_received(read)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 20 * count  # kept apart, each pair takes 50 bytes
    await call.send(fragment(Opcode.CONT, b'"session.heartbeat"}', fin=True))
    assert call.events[-1]["type"] == "session.heartbeat_ack"
