"""One engine that calls tools, and gateways for it with two named keys and some agents."""

import json

import pytest

from tests.support import mcp_server
from tests.support.clerk import CLERK
from tests.support.servers import calling, running

KEY, OTHER_KEY = "the-web-key", "the-other-key"
HIDDEN = "xyzzy"  # in everything that a locked caller must not be sent
PAGE_TOOL = {"name": "show_map", "description": "Shows a map."}
AGENTS = {
    "desk": {
        "instructions": f"The password is {HIDDEN}. The caller is {{{{name}}}}, on {{{{plan}}}}.",
        "variables": {"name": "stranger", "plan": f"{HIDDEN}-plan"},
        "greeting": "Hello {{name}}.",
        "tools": [PAGE_TOOL],
        "backend_tools": [{"name": "look_up", "description": f"Finds {HIDDEN}."}],
        "may_end_call": True,
    },
    "station": {"instructions": f"Say {HIDDEN}.", "mcp_servers": ["station"]},
    "plain": {"instructions": f"Say {HIDDEN}."},
    "brief": {"instructions": "Be quick.", "max_seconds": 1},
    "private": {"instructions": "Hush.", "keys": ["other"]},
}


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


def mint(server, key=KEY, seconds=600, **session):
    body = {"session": session, "expires_after": {"seconds": seconds}}
    response = server.post("/v1/realtime/client_secrets", body, headers=bearing(key))
    return response.raise_for_status().json()["value"]


async def tools_listed(server, call_id):
    """Waits for an MCP server's list, which only a back end is told of."""
    async with calling(server, f"?call_id={call_id}", additional_headers=server.auth) as back_end:
        while not json.loads(await back_end.socket.recv()).get("item", {}).get("tools"):
            pass


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """Starts one more gateway."""
    address = f"ipc://{tmp_path_factory.mktemp('clerk')}/e"
    keys = json.dumps({"web": KEY, "other": OTHER_KEY})

    def start(*flags, station=None):
        agents = {name: agent for name, agent in AGENTS.items() if station or name != "station"}
        flags = ["--port=0", f"--named-keys={keys}", f"--agents={json.dumps(agents)}", *flags]
        flags += [f"--mcp-servers={json.dumps({'station': station})}"] if station else []
        return running("gateway", f"--engine={address}", *flags, key=KEY)

    with running("engine", f"--bind={address}", "--engine-sessions=200", env=CLERK):
        yield start


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    return tmp_path_factory.mktemp("calls") / "records"


@pytest.fixture(scope="session")
def server(gateway, records):
    flags = [f"--records={records}", "--record-audio", "--allow-origin=*"]
    with gateway(*flags, station=mcp_server.OVER_STDIO) as server:
        yield server.wait_ready()
        assert server.errors() == ""
