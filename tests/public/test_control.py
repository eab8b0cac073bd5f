"""A back end lists its key's calls, joins one by its id, and ends it."""

import contextlib

import pytest
import websockets

from antiphon_client import connect
from antiphon_protocol import limits
from tests.public.conftest import KEY, OTHER_KEY, bearing, mint
from tests.support.servers import calling, words_of


def joining(server, call_id, key=KEY):
    return calling(server, f"?call_id={call_id}", additional_headers=bearing(key))


async def test_a_back_end_sees_a_call_changes_it_and_ends_it(server):
    secret = mint(server, metadata={"user": "7"}, audio={"output": {"format": "g711_ulaw"}})
    async with calling(server, additional_headers=bearing(secret)) as caller:
        call_id = (await caller.until("session.created"))["session"]["id"]
        await caller.ask("Earlier")
        (listed,) = server.get("/v1/realtime/calls", headers=server.auth).json()["data"]
        expected = {"id": call_id, "transport": "websocket", "metadata": {"user": "7"}}
        assert listed.items() >= expected.items()
        async with joining(server, call_id) as back_end:
            changed = await back_end.update(
                instructions="New.", audio={"output": {"format": "pcm16"}}
            )
            assert changed["audio"]["output"]["format"] == {"type": "audio/pcmu"}
            assert [each["item"]["role"] for each in back_end.of("item.added")] == [
                "user",
                "assistant",
            ]
            await back_end.send("conversation.item.delete", item_id="none", event_id="mine")
            assert (await back_end.until("error"))["error"]["event_id"] == "mine"
            await back_end.ask("Recite.", output_modalities=["audio"])
            assert words_of(await caller.response()) == "New."  # which any error would come before
            assert caller.of("audio.delta") and not back_end.of("audio.delta")
            assert server.post(
                f"/v1/realtime/calls/{call_id}/hangup", headers=server.auth
            ).is_success
            assert (await back_end.until("session.closed"))["reason"] == "hangup"
        await caller.socket.wait_closed()
        assert caller.socket.close_code == 1000
    assert (
        server.post(f"/v1/realtime/calls/{call_id}/hangup", headers=server.auth).status_code == 404
    )


async def test_only_its_own_key_lists_joins_or_ends_a_call(server):
    secret = mint(server)
    async with calling(server, additional_headers=bearing(secret)) as caller:
        call_id = (await caller.until("session.created"))["session"]["id"]
        assert server.get("/v1/realtime/calls", headers=bearing(OTHER_KEY)).json()["data"] == []
        assert server.get("/v1/realtime/calls", headers=bearing(secret)).status_code == 401
        for key, status in [(OTHER_KEY, 404), (secret, 401)]:
            ended = server.post(f"/v1/realtime/calls/{call_id}/hangup", headers=bearing(key))
            with pytest.raises(websockets.InvalidStatus) as refusal:
                async with joining(server, call_id, key):
                    pass
            assert ended.status_code == refusal.value.response.status_code == status
        assert "Still" in await caller.ask("Still here")


async def test_a_call_takes_only_a_few_sidebands_and_outlives_them(server):
    async with calling(server, additional_headers=server.auth) as caller:
        call_id = (await caller.until("session.created"))["session"]["id"]
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(limits.SIDEBANDS):
                last = await stack.enter_async_context(joining(server, call_id))
            with pytest.raises(websockets.InvalidStatus, match="429"):
                await stack.enter_async_context(joining(server, call_id))
            await last.send("session.close")
            await last.socket.wait_closed()
        assert "Still" in await caller.ask("Still here")


async def test_the_python_client_answers_a_locked_calls_tool_unseen(server):
    def look_up(order: int) -> str:
        return f"Order {order} has left."

    secret = mint(server, prompt={"id": "desk"})
    async with calling(server, additional_headers=bearing(secret)) as caller:
        call_id = (await caller.until("session.created"))["session"]["id"]
        await caller.response()
        async with connect(server.url, api_key=KEY, call_id=call_id) as back_end:
            back_end.answer_tools(look_up)
            await caller.write('look_up{"order":5}')
            await caller.send("response.create")
            assert (await caller.response())["output"] == []
            assert words_of(await caller.response()) == "Order 5 has left."
        assert "function_call" not in str(caller.events)
