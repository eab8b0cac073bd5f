"""Real MCP servers behind `antiphon serve`, with the default models."""

import json
import signal

import psutil
import pytest

from tests.stock import clients
from tests.support.mcp_server import OVER_STDIO, over_http
from tests.support.media import silence, speech
from tests.support.servers import SMALL_MODELS, calling, running, words_of
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="class")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("mcp") / "antiphon.toml"
    with over_http(DEGREES="31") as far:
        config.write_text(f"""
            [mcp_servers.near]
            command = {json.dumps(OVER_STDIO["command"])}
            args = {json.dumps(OVER_STDIO["args"])}

            [mcp_servers.far]
            url = "{far["url"]}"
            headers.Authorization = "{far["headers"]["Authorization"]}"

            [mcp_servers.absent]
            command = "/no/such/command"
        """)
        with running("serve", "--port=0", "--config", config) as server:
            yield server.wait_ready()
            server.wait_idle()
            assert "Traceback" not in server.errors(), server.errors()


def declared(label, tool, **more):
    return {"type": "mcp", "server_label": label, "allowed_tools": [tool], **more}


async def finished(call, kind):
    while (item := (await call.until("conversation.item.done"))["item"])["type"] != kind:
        pass
    return item


async def begin(call, tool, note):
    tools = [declared("near", tool, require_approval="never")]
    await call.write("Go on.")
    choice = {"type": "mcp", "server_label": "near", "name": tool}
    await call.send("response.create", response={"tools": tools, "tool_choice": choice})
    await call.until("response.mcp_call.in_progress")
    await until(lambda: note.exists() and note.read_text())


class TestWithTheDefaultModel:
    @pytest.mark.parametrize(
        ("label", "approval", "degrees"), [("near", "never", "23"), ("far", "always", "31")]
    )
    async def test_a_spoken_turn_calls_a_tool_and_its_answer_is_spoken_once(
        self, server, label, approval, degrees
    ):
        async with calling(server) as call:
            tools = [declared(label, "get_weather", require_approval=approval)]
            await call.update(tools=tools, max_output_tokens=80)
            await finished(call, "mcp_list_tools")
            await call.stream(speech("What's the weather in Paris?") + silence(0.7))
            if approval == "always":
                request = await finished(call, "mcp_approval_request")
                item = {"type": "mcp_approval_response", "approval_request_id": request["id"]}
                await call.send("conversation.item.create", item=item | {"approve": True})
            made = await finished(call, "mcp_call")
            assert json.loads(made["arguments"]) == {"city": "Paris"} and degrees in made["output"]
            await call.send("response.create")
            assert degrees in words_of(await call.response())
            await call.update()
            assert call.of("output_audio.delta") and len(call.of("response.created")) == 2

    def test_the_agents_sdk_approves_a_call_and_asks_for_the_answer_itself(self, server):
        names = ["get_weather"]
        rule = {"always": {"toolNames": names}}
        tool = {"serverLabel": "far", "allowedTools": names, "requireApproval": rule}
        report = clients.call("agents_js", server, "What's the weather in Paris?", mcp=tool)
        _, (_, answer) = report["history"]
        assert report["approved"] == "get_weather" and "31" in answer and report["audio_bytes"]

    async def test_a_session_goes_on_without_an_absent_server(self, server):
        async with calling(server) as call:
            await call.update(tools=[declared("absent", "get_weather")])
            error = (await call.until("mcp_list_tools.failed"))["error"]
            assert "could not be started" in error["message"]
            assert "Paris" in await call.ask("What is the capital of France?")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_call_ends_with_its_session_and_a_stuck_command_with_the_gateway(tmp_path, number):
    note = tmp_path / "note"
    servers = json.dumps({"near": OVER_STDIO | {"env": {"NOTE": str(note)}}})
    with running("serve", "--port=0", "--mcp-servers", servers, *SMALL_MODELS) as server:
        async with calling(server.wait_ready()) as call:
            await begin(call, "dawdle", note)
        await until(lambda: note.read_text() == "cancelled")
        note.unlink()
        async with calling(server) as call:
            await begin(call, "freeze", note)
        server.process.send_signal(number)
        server.process.wait(30)
        assert not psutil.pid_exists(int(note.read_text()))
        assert "Traceback" not in server.errors(), server.errors()
