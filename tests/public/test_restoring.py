"""A call goes on from its snapshot, when the gateway that had it is killed or stopped."""

import asyncio
import contextlib
import json

import pytest
import websockets

from antiphon_client import connect
from antiphon_protocol import server_events as events
from antiphon_protocol.client_events import ItemRetrieve
from tests.public.conftest import HIDDEN, KEY, OTHER_KEY, bearing, mint, tools_listed
from tests.public.test_records import lines_of
from tests.support import mcp_server
from tests.support.media import silence
from tests.support.parrot import tone
from tests.support.relay import Relay
from tests.support.servers import calling
from tests.support.waiting import until


async def next_of(session, kind, seen=None):
    async with asyncio.timeout(60):
        while not isinstance(event := await session.receive(), kind):
            assert not isinstance(event, events.Error), event
            (seen if seen is not None else []).append(event)
    return event


async def ask(session, text, seen=None):
    await session.add_text(text)
    await session.respond(output_modalities=["text"])
    return (await next_of(session, events.ResponseDone, seen)).response


async def snapshot_of(call):
    """Returns a request to resume, and the secret that goes with it."""
    session = await call.update(resumable=True)
    token, kept = call.events[-1]["resume_token"], await call.until("session.snapshot")
    request = {"session_id": session["id"], "resume_token": token, "snapshot": kept["data"]}
    return request | {"last_received_server_event_seq": kept["server_event_seq"]}, kept["secret"]


async def answer_to(server, key, request):
    async with calling(server, "?resume=1", additional_headers=bearing(key)) as call:
        await call.send("session.resume", **request)
        return json.loads(await call.socket.recv())


async def test_a_locked_call_goes_on_with_another_gateway_and_runs_no_tool_twice(
    gateway, server, records
):
    runs, may_return, seen = [], asyncio.Event(), []

    async def show_map() -> str:
        runs.append(1)
        await may_return.wait()
        return "Shown."

    with gateway(f"--records={records}") as doomed:
        secret = mint(doomed.wait_ready(), prompt={"id": "desk", "variables": {"name": "Ada"}})
        async with Relay(doomed) as relay, connect(relay.url, api_key=secret) as session:
            session.answer_tools(show_map)
            call_id = (await next_of(session, events.SessionCreated)).session["id"]
            (greeting,) = (await next_of(session, events.ResponseDone)).response.output
            await ask(session, "I like plums.")
            await ask(session, "show_map{}")
            await until(lambda: runs)
            await session.add_text("Speak for ever.")
            await session.respond()
            await next_of(session, events.AudioDelta)
            await session.append_audio(tone(1))  # a turn that the kill falls in
            await next_of(session, events.SpeechStarted)
            await next_of(session, events.ResponseDone)
            relay.lead_to(server)
            doomed.process.kill()
            await session.append_audio(silence(0.7))
            said = (await next_of(session, events.ResponseDone, seen)).response.output[0]
            assert "plums" in said.content[0].transcript
            assert said.content[0].transcript.count("A tone of 1 seconds.") == 1
            may_return.set()
            answer = (await next_of(session, events.ResponseDone, seen)).response
            assert answer.output[0].content[0].text == "Shown." and runs == [1]
            await session.update(instructions="Mine.")
            await session.send(ItemRetrieve(greeting.id))
            assert (await next_of(session, events.ItemRetrieved, seen)).item.id == greeting.id
            assert HIDDEN not in str(seen)
            assert "The caller is Ada" in str(await ask(session, "Recite."))
    await until(lambda: lines_of(records, call_id)[-1]["type"] == "end")
    kinds = [line["type"] for line in lines_of(records, call_id)]
    assert [kinds.count(kind) for kind in ("header", "tool_call", "restored")] == [1, 1, 1]


@pytest.mark.slow
async def test_a_restart_costs_only_the_reply_in_flight_and_an_mcp_call_is_not_made_again(
    gateway, tmp_path
):
    note, port = tmp_path / "note", f"--port={mcp_server.free_port()}"
    station = mcp_server.OVER_STDIO | {"env": {"NOTE": str(note)}}
    async with contextlib.AsyncExitStack() as stack:
        first = stack.enter_context(
            gateway(port, "--drain-timeout=0", station=station)
        ).wait_ready()
        secret = mint(first, seconds=10, prompt={"id": "station"})
        session = await stack.enter_async_context(connect(first.url, api_key=secret))
        await tools_listed(first, (await next_of(session, events.SessionCreated)).session["id"])
        await ask(session, "dawdle{}")
        await until(note.exists)
        await asyncio.sleep(10)  # for the secret to expire
        await session.add_text("Speak for ever.")
        await session.respond()
        await next_of(session, events.AudioDelta)
        first.process.terminate()
        await asyncio.to_thread(first.process.wait)
        await until(lambda: note.read_text() == "cancelled")
        stack.enter_context(gateway(port, station=station))
        assert (await next_of(session, events.ResponseDone)).response.status == "failed"
        assert "dawdle{} Speak for ever. And now?" in str(await ask(session, "And now?"))
        assert note.read_text() == "cancelled"


async def test_an_mcp_call_waits_until_the_client_has_the_snapshot_that_holds_it(server):
    async with calling(server, "?snapshots=1", additional_headers=server.auth) as call:
        session = await call.update(prompt={"id": "station"}, resumable=True)
        await tools_listed(server, session["id"])
        await call.write('get_weather{"city":"Paris"}')
        await call.send("response.create")
        await call.response()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call.until("response.mcp_call.completed"), 0.5)
        await call.send("session.event_ack", server_event_seq=call.events[-1]["server_event_seq"])
        await call.until("response.mcp_call.completed")
        await call.send("session.close")


@pytest.mark.parametrize("knows_of_it", [True, False])
async def test_a_response_that_was_asked_for_is_told_of_once_wherever_the_kill_falls(
    gateway, server, knows_of_it
):
    async with calling(server, "?snapshots=1", additional_headers=server.auth) as call:
        request, _ = await snapshot_of(call)
        for _ in range(80):  # so that snapshots are past their rate
            await call.write("Hello.")
        await call.send("response.create", response={"output_modalities": ["text"]})
        created = await call.until("response.created")
        seen = (created if knows_of_it else call.events[-2])["server_event_seq"]
        request |= {
            "snapshot": call.of("session.snapshot")[-1]["data"],
            "last_received_server_event_seq": seen,
        }
        await call.send("session.close")
    with gateway() as second:
        async with calling(second, "?resume=1", additional_headers=server.auth) as call:
            await call.send("session.resume", **request)
            assert (await call.until("session.resumed"))["client_event_count"] == 82
            await call.update(instructions="Go on.")
            told = [each["response"] for each in call.events if "response" in each]
            expected = [(created["response"]["id"], each) for each in ("in_progress", "failed")]
            assert [(r["id"], r["status"]) for r in told] == ([] if knows_of_it else expected)


async def test_a_snapshot_serves_only_its_own_call_and_key_and_not_after_a_hangup(gateway, server):
    secret, strangers = mint(server, prompt={"id": "desk"}), mint(server)
    async with (
        calling(server, "?snapshots=1", additional_headers=bearing(secret)) as call,
        calling(server, "?snapshots=1", additional_headers=bearing(strangers)) as other,
    ):
        (request, ticket), (_, others_ticket) = await snapshot_of(call), await snapshot_of(other)
        with pytest.raises(websockets.InvalidStatus, match="401"):
            async with calling(server, additional_headers=bearing(ticket)):
                pass
        with gateway() as second:
            spoilt = request | {"snapshot": request["snapshot"][:-9]}
            renamed = request | {"session_id": "sess_other"}
            tries = [
                (OTHER_KEY, request),
                (strangers, request),
                (others_ticket, request),
                (ticket, spoilt),
                (KEY, renamed),
            ]
            for key, tried in tries:
                assert (await answer_to(second, key, tried))["error"][
                    "code"
                ] == "session_resume_expired"
            resumed = await answer_to(second, ticket, request)
            assert resumed["restored"] and HIDDEN not in json.dumps(resumed)
        server.post(f"/v1/realtime/calls/{request['session_id']}/hangup", headers=server.auth)
        assert (await answer_to(server, ticket, request))["type"] == "error"
        await other.send("session.close")
