"""Real MCP servers, asked as a conversation's driver asks them."""

import argparse
import asyncio
import json
import subprocess
import sys

import msgspec
import psutil
import pytest

from antiphon_gateway.cli import flags
from antiphon_gateway.conversation.mcp.calls import McpRequest
from antiphon_gateway.options import McpServer, ServerOptions
from antiphon_gateway.runtime.mcp_servers import McpServers
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError
from tests.support.mcp_server import OVER_STDIO, free_port, over_http
from tests.support.waiting import until


@pytest.fixture
def note(tmp_path):
    return tmp_path / "note"


def asker(description, **more):
    servers = McpServers({"home": McpServer(**description | more)})

    async def ask(tool=None, **arguments):
        return await servers.run(McpRequest("item", "home", tool, json.dumps(arguments)))

    return ask


def configured(*arguments, **config):
    parser = argparse.ArgumentParser()
    flags.add_flags(parser, [ServerOptions])
    return flags.resolve(ServerOptions, vars(parser.parse_args(arguments)), config).mcp_servers


async def check_a_working_server(ask, note):
    tools = {tool.name: tool for tool in (await ask()).tools}
    assert tools["get_weather"].is_read_only and not tools["crash"].is_read_only
    assert tools["get_weather"].input_schema["required"] == ["city"]
    assert json.loads((await ask("get_weather", city="Paris")).output) == {"temperature_c": 23}
    assert "no station there" in (await ask("get_weather", city="Atlantis")).error.message
    long = (await ask("ramble")).output
    assert long.startswith("[image left out]\nlala") and long.endswith(" [cut short]")
    assert len(long) < 8_100

    slow = asyncio.create_task(ask("dawdle"))
    await until(note.exists)
    assert (await ask("process_id")).output
    slow.cancel()
    await until(lambda: note.read_text() == "cancelled")


@pytest.mark.slow
async def test_a_command_is_called_and_started_again_when_it_dies(note):
    await check_a_working_server(ask := asker(OVER_STDIO, env={"NOTE": str(note)}), note)
    assert "closed the connection" in (await ask("crash")).error.message
    assert (await ask("process_id")).output


@pytest.mark.slow
async def test_no_call_is_lost_to_a_command_that_died_while_idle():
    ask = asker(OVER_STDIO, env={"DEGREES": "31"})
    psutil.Process(process := int((await ask("process_id")).output)).kill()
    await until(lambda: not psutil.pid_exists(process))
    await asyncio.sleep(0.1)
    assert "31" in (await ask("get_weather", city="Paris")).output


@pytest.mark.slow
async def test_a_slow_tool_times_out_and_only_a_stuck_server_is_replaced(note):
    ask = asker(OVER_STDIO, env={"NOTE": str(note)}, timeout=12)
    process = (await ask("process_id")).output
    assert "within 12 seconds" in (await ask("dawdle")).error.message
    await until(lambda: note.read_text() == "cancelled")
    assert (await ask("process_id")).output == process
    assert "within 12 seconds" in (await ask("freeze")).error.message
    await until(lambda: not psutil.pid_exists(int(process)))
    assert (await ask("process_id")).output not in ("", process)


@pytest.mark.slow
@pytest.mark.parametrize("env", [{}, {"WITH_SESSIONS": "1"}])
async def test_a_url_is_called_with_its_headers_and_found_again_after_a_restart(note, env):
    with over_http(port := free_port(), NOTE=str(note), **env) as description:
        await check_a_working_server(ask := asker(description), note)
        refused = (await asker(description, headers={})()).error
        assert msgspec.to_builtins(refused).items() >= {"type": "http_error", "code": 401}.items()
    assert "could not be reached" in (await ask("process_id")).error.message
    with over_http(port, **env):
        assert (await ask("process_id")).output


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"command": "/no/such/secret"}, "could not be started"),
        ({"command": sys.executable, "args": ["-c", "print('secret')"]}, "closed the connection"),
        (
            {"command": sys.executable, "args": ["-c", "open(0).read()"], "timeout": 0.2},
            "did not answer",
        ),
    ],
)
async def test_an_absent_server_fails_with_a_cause_that_does_not_describe_it(
    description, cause, caplog
):
    message = (await asker(description)()).error.message
    assert cause in message and "secret" not in message + caplog.text


async def test_a_label_that_no_server_has_fails_its_listing():
    assert "no MCP server 'a'" in (await McpServers().run(McpRequest("item", "a"))).error.message


def test_servers_come_from_a_table_or_from_json(monkeypatch):
    table = {"home": {"command": "home-tools", "args": ["--quiet"], "timeout": 5}}
    expected = {"home": McpServer(**table["home"])}
    assert configured(mcp_servers=table) == expected
    assert configured("--mcp-servers", json.dumps(table)) == expected
    monkeypatch.setenv("ANTIPHON_MCP_SERVERS", "home")
    with pytest.raises(CommandError, match="ANTIPHON_MCP_SERVERS is not valid"):
        configured()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"a": {}}, "either a url or a command"),
        ({"a": {"url": "localhost:9"}}, "begins with http"),
        ({"a": {"command": "b", "headers": {"c": "d"}}}, "A url takes headers"),
        ({"a": {"comand": "b"}}, "comand"),
        ({"a b": {"command": "b"}}, "key"),
    ],
)
def test_a_bad_table_is_explained(table, cause):
    with pytest.raises(CommandError, match=cause):
        configured(mcp_servers=table)


def test_the_sdk_is_needed_only_when_a_server_is_configured():
    program = (
        "import sys; sys.modules['mcp'] = None; import antiphon_gateway.server.run;"
        "from antiphon_gateway.runtime.mcp_servers import McpServers;"
        "McpServers({}); McpServers({'a': 1})"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stderr.endswith("pip install '.[mcp]'.\n")


@pytest.mark.slow
async def test_the_size_of_a_list_of_tools(monkeypatch):
    tools = (await (ask := asker(OVER_STDIO))()).tools
    monkeypatch.setattr(limits, "MCP_LIST_BYTES", size := len(msgspec.json.encode(tools)))
    assert (await ask()).tools == tools
    monkeypatch.setattr(limits, "MCP_LIST_BYTES", size - 1)
    assert f"longer than {size - 1} bytes" in (await ask()).error.message
