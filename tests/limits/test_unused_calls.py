"""A call that has never been used gives way when there is no room."""

import pytest
from websockets.frames import Frame, Opcode

from antiphon_protocol import limits
from tests.limits.rig import settle

GA, DUPLEX, MAGE = "/v1/realtime", "/v1/duplex?model=m", "/mage"
WAIT = limits.UNUSED_CALL_SECONDS


def message(role):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": "Hi."}]}


async def status(server):
    return (await server.call()).response.status_code


@pytest.mark.parametrize(("full", "refusal"), [({"in_all": 1}, 503), ({"for_a_key": 1}, 429)])
@pytest.mark.parametrize(
    ("path", "offered"),
    [(GA, None), (GA, ["openai-beta.realtime-v1"]), (DUPLEX, None), (MAGE, None)],
)
async def test_it_gives_way_on_time_and_is_told_why(rig, clock, full, refusal, path, offered):
    call = await (server := rig(**full)).call(path, offered)
    await clock.wait(WAIT - 0.1)
    await call.say("session.update", session={"instructions": "Wait."})
    await call.say("session.heartbeat")
    await call.say("input_audio_buffer.append", audio="")
    await call.say("conversation.item.create", item=message("system"))
    await call.send(Frame(Opcode.PING, b"").serialize(mask=True))
    assert await status(server) == refusal
    await clock.wait(0.2)
    assert call.close_code is None and await status(server) == 101
    assert "closed for another caller" in str(call.events[-1]) and call.close_code == 1000
    assert len(server.engine.callers) == 1


@pytest.mark.parametrize("started", [False, True])
async def test_a_video_socket_that_waits_for_an_engine_stays_if_it_has_asked(rig, clock, started):
    call = await (server := rig(in_all=1, ready=False)).call("/video")
    await call.say("session.start" if started else "session.ping", prompt="A fox")
    await clock.wait(WAIT)
    assert await status(server) == (503 if started else 101)
    assert ("closed for another caller" in str(call.events)) != started


@pytest.mark.parametrize(
    ("path", "kind", "fields"),
    [
        (GA, "input_audio_buffer.append", {"audio": "AAAAAAAA"}),
        (GA, "input_video_buffer.append", {"image": "AAAA"}),
        (GA, "conversation.item.create", {"item": message("user")}),
        (GA, "response.create", {}),
        (DUPLEX, "input_audio_buffer.append", {"audio": "AAAAAAAA"}),
        (DUPLEX, "input.text.append", {"text": "Hi."}),
        (MAGE, "input.append", {"modality": "text", "data": "What is this?"}),
        (MAGE, "input.append", {"modality": "video", "data": {"data": "AAAA"}}),
    ],
)
async def test_one_that_has_been_used_stays_however_quiet(rig, clock, path, kind, fields):
    call = await (server := rig(in_all=1)).call(path)
    await call.say(kind, **fields)
    await clock.wait(5 * WAIT)
    assert await status(server) == 503 and call.close_code is None


async def test_none_gives_way_while_there_is_room_and_then_the_oldest(rig, clock):
    server, calls = rig(in_all=2), []
    for ended in ([None], [None, None], [1000, None, None]):
        calls.append(await server.call())
        assert [call.close_code for call in calls] == ended
        await clock.wait(WAIT)


async def test_a_key_at_its_share_takes_no_other_keys_place(rig, clock):
    other = await (server := rig(for_a_key=1)).call()
    server.owner = 1
    await (await server.call()).say("response.create")
    await clock.wait(WAIT)
    assert await status(server) == 429 and other.close_code is None


async def test_it_goes_before_a_dropped_conversation(rig, clock):
    dropped, unused = await (server := rig(in_all=2)).call(DUPLEX), await server.call()
    await dropped.say("input.text.append", text="Hi.")
    await clock.wait(WAIT)
    dropped.close()
    await settle()
    assert await status(server) == 101 and unused.close_code == 1000
