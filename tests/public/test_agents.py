"""Agents that are kept on the server, and the secrets that are locked to them."""

import json

import pytest
import websockets

from antiphon_studies.webrtc_client import dialling
from tests.public.conftest import HIDDEN, KEY, OTHER_KEY, PAGE_TOOL, bearing, mint, tools_listed
from tests.support.servers import antiphon, assert_one_sentence, calling, words_of


def locked(server, agent="desk", query="", **how):
    return calling(
        server, query, additional_headers=bearing(mint(server, prompt={"id": agent})), **how
    )


async def test_a_key_picks_an_agent_which_greets_and_whose_variables_stay_text(server):
    async with calling(server, additional_headers=server.auth) as call:
        name = r"{{plan}} \1 $0"
        variables = {"name": {"type": "input_text", "text": name}, "plan": "gold"}
        session = await call.update(prompt={"id": "desk", "variables": variables}, instructions="")
        assert session["instructions"].endswith(f"The caller is {name}, on gold.")
        assert words_of(await call.response()) == f"Hello {name}."
        tools = (await call.update(tools=[{"type": "function", "name": "own"}]))["tools"]
        assert [tool["name"] for tool in tools] == ["show_map", "look_up", "own"]


@pytest.mark.parametrize(
    ("prompt", "key", "code"),
    [
        ({"id": "nobody"}, KEY, "prompt_not_found"),
        ({"id": "private"}, KEY, "prompt_not_found"),
        ({"id": "private"}, OTHER_KEY, None),
        ({"id": "desk", "variables": {"nmae": "Ada"}}, KEY, "unknown_parameter"),
        ({"id": "desk", "variables": {"name": 7}}, KEY, "invalid_value"),
        ({"id": "desk", "variables": {"name": "a" * 5_000}}, KEY, "payload_too_large"),
        ({}, KEY, "missing_required_parameter"),
    ],
)
def test_a_prompt_is_checked_as_its_secret_is_made(server, prompt, key, code):
    body = {"session": {"prompt": prompt}}
    answer = server.post("/v1/realtime/client_secrets", body, headers=bearing(key)).json()
    assert answer.get("error", {}).get("code") == code
    assert "Hush" not in str(answer) and HIDDEN not in str(answer)


async def test_a_secret_with_no_agent_cannot_pick_one_or_learn_their_names(server):
    async with calling(server, additional_headers=bearing(mint(server))) as call:
        await call.send("session.update", session={"prompt": {"id": "desk"}})
        error = (await call.until("error"))["error"]
        assert error["code"] == "prompt_not_found" and "station" not in error["message"]


async def test_a_locked_caller_runs_its_own_tool_and_changes_nothing(server):
    async with locked(server) as call:
        await call.send("response.create", response={"instructions": "Greet them."})
        assert words_of(await call.response()) == "Hello stranger."
        session = await call.update(instructions="Mine.", tools=[], prompt={"id": "brief"})
        assert session["instructions"] == "" and session["prompt"] == {"id": "desk"}
        assert session["tools"] == [{"type": "function", **PAGE_TOOL}]
        await call.write("show_map{}")
        await call.send("response.create")
        (used,) = (await call.response())["output"]
        output = {"type": "function_call_output", "call_id": used["call_id"], "output": "Shown."}
        await call.send("conversation.item.create", item=output)
        await call.send("response.create")
        assert words_of(await call.response()) == "Shown."
        assert HIDDEN not in json.dumps(call.events)
        # The model has them still, and a lock does not stop a model that will recite them.
        assert HIDDEN in await call.ask("Recite.")


async def test_an_agent_speaks_of_an_mcp_call_that_its_caller_is_not_told_of(server):
    async with locked(server, "station") as call:
        await tools_listed(server, (await call.until("session.created"))["session"]["id"])
        await call.write('get_weather{"city":"Paris"}')
        await call.send("response.create")
        assert (await call.response())["output"] == []
        assert "23" in words_of(await call.response())
        assert "mcp" not in json.dumps(call.events)
        known = {None, *(event["item"]["id"] for event in call.of("item.added"))}
        assert {event["previous_item_id"] for event in call.of("conversation.item.done")} <= known


async def test_an_agent_ends_the_call_once_its_goodbye_has_played(server):
    async with dialling(server.http, KEY, session={"prompt": {"id": "desk"}}) as peer:
        await peer.until("output_audio_buffer.stopped")
        assert peer.heard_seconds() > 0.3  # the greeting waited for the connection
        content = [{"type": "input_text", "text": "end_call{}"}]
        await peer.send(
            "conversation.item.create", item={"type": "message", "role": "user", "content": content}
        )
        await peer.send("response.create")
        await peer.until("output_audio_buffer.stopped")
        await peer.closed.wait()
        assert "goodbye" in str(peer.events) and HIDDEN not in str(peer.events)


async def test_a_call_ends_at_its_agents_longest_duration(server):
    async with locked(server, "brief") as call:
        assert (await call.until("error"))["error"]["code"] == "session_expired"
        await call.socket.wait_closed()


async def test_the_beta_dialect_is_locked_too_and_the_duplex_one_refused(server):
    beta = {"subprotocols": ["realtime", "openai-beta.realtime-v1"], "check": lambda event: event}
    async with locked(server, **beta) as call:
        assert (await call.update(instructions="Mine.", temperature=2))["instructions"] == ""
        await call.response()
        assert HIDDEN not in json.dumps(call.events)
    async with locked(server, query="?duplex=1&model=any") as call:
        assert (await call.until("error"))["error"]["code"] == "session_locked"
        with pytest.raises(websockets.ConnectionClosed):
            await call.socket.recv()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("greeting = 'Hi'", "instructions_file"),
        ("instructions_file = 'absent.md'", "absent.md"),
        ("instructions = 'A'\nvariables = {x = 'y'}", "{{x}}"),
        ("instructions = 'A'\nmcp_servers = ['crm']", "crm"),
        ("instructions = 'A'\nkeys = ['web']", "web"),
        ("instructions = 'A'\ntools = [{description = 'B'}]", "tools[0].name"),
        ("instructions = 'A'\nturn_detection = {silence = 1}", "turn_detection.silence"),
        ("instruction = 'A'", "instruction"),
    ],
)
def test_a_mistake_in_an_agent_stops_the_server_at_once(tmp_path, table, cause):
    (config := tmp_path / "antiphon.toml").write_text(f"[agents.desk]\n{table}")
    flags = [f"--config={config}", "--port=0", f"--engine=ipc://{tmp_path}/e"]
    assert_one_sentence(antiphon("gateway", *flags), cause)
