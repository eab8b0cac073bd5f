"""How long a socket may be quiet, how fast it may send, and how many may wait."""

import pytest

from antiphon_protocol import limits
from tests.limits.rig import settle, text_frame

UNOPENED = "/v1/realtime?resume=1"


@pytest.mark.parametrize(
    ("path", "how", "seconds", "cause", "close_code"),
    [
        (UNOPENED, {}, limits.FIRST_EVENT_SECONDS, "No event came within 10 seconds", 1008),
        ("/v1/realtime", {}, limits.IDLE_SECONDS, "No event came for 3600 seconds", 1000),
        ("/v1/realtime", {"ready": False}, limits.ENGINE_WAIT_SECONDS, "No engine was", 1013),
        ("/v1/duplex?model=m", {}, limits.DIALECT_IDLE_SECONDS, "session.expired", 1000),
        ("/mage", {}, limits.DIALECT_IDLE_SECONDS, "idle_timeout", 1000),
        ("/v1/realtime", {"idle_seconds": 7}, 7, "No event came for 7 seconds", 1000),
        ("/v1/realtime", {"idle_seconds": 7, "ready": False}, 7, "for 7 seconds", 1000),
        ("/v1/duplex?model=m", {"idle_seconds": 7}, 7, "session.expired", 1000),
    ],
)
async def test_a_wait_ends_on_time_and_says_why(rig, clock, path, how, seconds, cause, close_code):
    call = await (server := rig(**how)).call(path)
    await clock.wait(seconds - 0.1)
    assert call.close_code is None
    await clock.wait(0.2)
    assert cause in str(call.events[-1]) and call.close_code == close_code
    assert not server.engine.callers


async def test_any_event_starts_the_idle_time_again(rig, clock):
    call = await rig(idle_seconds=7).call()
    await clock.wait(6)
    await call.say("session.heartbeat")
    await clock.wait(6.9)
    assert call.close_code is None
    await clock.wait(0.2)
    assert call.close_code == 1000


@pytest.mark.parametrize(
    ("late", "answer"), [(-0.1, "session.resumed"), (0.1, "session_resume_expired")]
)
async def test_a_dropped_call_is_kept_for_a_time(rig, clock, late, answer):
    call = await (server := rig()).call()
    await call.say("session.update", session={"resumable": True})
    told = call.events[-1]
    call.close()
    await settle()
    await clock.wait(limits.RESUME_GRACE_SECONDS + late)
    call = await server.call(UNOPENED)
    claim = {"session_id": told["session"]["id"], "resume_token": told["resume_token"]}
    await call.say("session.resume", **claim)
    assert answer in str(call.events[0])


@pytest.mark.parametrize("late", [-0.1, 0.1])
async def test_a_client_may_stop_reading_for_a_time(rig, clock, late):
    call = await rig().call()
    call.protocol.pause_writing()
    await call.say("session.heartbeat")
    await clock.wait(limits.SLOW_READER_SECONDS + late)
    assert call.closed == (late > 0)
    if not call.closed:
        call.protocol.resume_writing()
        await clock.wait(1)
        assert call.events[-1]["type"] == "session.heartbeat_ack" and not call.closed


@pytest.mark.parametrize("leaving", ["speaks", "goes", "times out"])
async def test_sockets_with_no_session_are_counted_until_they_leave(
    rig, clock, monkeypatch, leaving
):
    monkeypatch.setattr(limits, "UNOPENED_SOCKETS", 2)
    server = rig()
    first = await server.call(UNOPENED)
    await clock.wait(5)
    second, third = await server.call("/v1/duplex"), await server.call(UNOPENED)
    assert [each.response.status_code for each in (first, second, third)] == [101, 101, 503]
    assert b"2 sockets have yet to send their first event" in third.response.body
    assert (await server.call()).events[0]["type"] == "session.created"
    if leaving == "speaks":
        await first.say("session.heartbeat")
    elif leaving == "goes":
        first.close()
    await clock.wait(5.1 if leaving == "times out" else 0)
    assert [(await server.call(UNOPENED)).response.status_code for _ in range(2)] == [101, 503]


async def test_a_key_has_its_share_of_such_sockets_whatever_another_holds(rig, monkeypatch):
    monkeypatch.setattr(limits, "UNOPENED_SOCKETS", limits.KEY_SHARE)
    server = rig()
    for owner, count in (0, limits.KEY_SHARE), (1, 1):
        server.owner = owner
        answers = [(await server.call(UNOPENED)).response.status_code for _ in range(count + 1)]
        assert answers == [101] * count + [503]


async def test_calls_with_no_engine_to_say_how_many_fit_are_bounded(rig):
    server = rig(ready=False)
    *admitted, refused = [(await server.call()).response for _ in range(limits.CALLS + 1)]
    assert {each.status_code for each in admitted} == {101} and refused.status_code == 503
    assert b"--max-sessions" in refused.body
    assert refused.headers["retry-after"] == str(limits.RETRY_SECONDS)


async def refusals(call, count):
    """Of so many events, sent at once."""
    before = len(call.events)
    frames = (text_frame("input_video_buffer.clear", event_id=str(n)) for n in range(count))
    await call.send(b"".join(frames))
    await settle(count)
    answers = call.events[before:]
    assert len(answers) == count
    return [each["error"] for each in answers if each["type"] == "error"]


async def test_events_past_a_burst_are_refused_until_time_has_passed(rig, clock):
    server, burst = rig(), limits.EVENTS_IN_A_BURST
    call, other = await server.call(), await server.call()
    (error,) = await refusals(call, burst + 1)
    assert (error["code"], error["event_id"]) == ("rate_limit_exceeded", str(burst))
    assert "200 a second" in error["message"]
    assert not await refusals(other, 1)
    await clock.wait(1)
    assert len(await refusals(call, limits.EVENTS_A_SECOND + 1)) == 1
    await clock.wait(600)
    assert len(await refusals(call, burst + 1)) == 1


async def test_media_and_heartbeats_pass_when_other_events_would_not(rig, monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_IN_A_BURST", 1)
    call = await rig().call()
    assert len(await refusals(call, 2)) == 1
    before = len(call.events)
    await call.say("input_audio_buffer.append", audio="AAAAAAAA")
    await call.say("session.heartbeat")
    assert [each["type"] for each in call.events[before:]] == ["session.heartbeat_ack"]
