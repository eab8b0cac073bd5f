"""What the holder of a client secret can reach, through real sockets."""

import json

import pytest
import websockets

from tests.support.mcp_server import OVER_STDIO
from tests.support.media import image_url
from tests.support.servers import calling_once

KEY = {"Authorization": "Bearer sesame"}
HOME, VAULT = ({"type": "mcp", "server_label": label} for label in ("home", "vault"))
WEATHER = HOME | {"allowed_tools": ["get_weather"]}
DIALECTS = {
    "ga": {},
    "beta": {"subprotocols": ["realtime", "openai-beta.realtime-v1"]},
    "duplex": {"path": "/v1/duplex"},
}


@pytest.fixture(scope="module")
def server(gateway):
    servers = json.dumps({"home": OVER_STDIO, "vault": OVER_STDIO})
    with gateway("--api-key=sesame", f"--mcp-servers={servers}") as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors()


def mint(server, **session):
    return server.post("/v1/realtime/client_secrets", {"session": session}, headers=KEY)


def holder(server, **session):
    return {"Authorization": f"Bearer {mint(server, **session).json()['value']}"}


def opened(server, headers, query="", **how):
    return calling_once(server, query, dict, additional_headers=headers, **how)


async def refusal(call, kind, **fields):
    """The error that answers this event, which must come before the answer to a later one."""
    await call.send(kind, **fields, event_id="tried")
    await call.send("conversation.item.retrieve", item_id="none")
    error = (await call.until("error"))["error"]
    assert error["event_id"] == "tried", call.events
    await call.until("error")
    return error


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_secret_declares_no_other_server_and_learns_of_none(server, dialect):
    async with opened(server, holder(server), **DIALECTS[dialect]) as call:
        for kind, root in [("session.update", "session"), ("response.create", "response")]:
            known, unknown = [
                await refusal(call, kind, **{root: {"tools": [tool]}})
                for tool in (VAULT, HOME | {"server_label": "none"})
            ]
            assert known["param"] == f"{root}.tools[0].server_label"
            assert known["message"].replace("vault", "none") == unknown["message"]
        assert "home" not in json.dumps(call.events) and not call.of("mcp_list_tools.in_progress")


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_secret_gets_no_more_of_its_own_server(server, dialect):
    function = {"type": "function", "name": "wave"}
    async with opened(server, holder(server, tools=[WEATHER]), **DIALECTS[dialect]) as call:
        assert (await call.update(tools=[]))["tools"] == []
        tools = [function, HOME | {"require_approval": "never"}]
        session = await call.update(instructions="Mine.", tools=tools)
        assert session["tools"] == [function, WEATHER | {"require_approval": "always"}]
        assert session["instructions"] == "Mine."


@pytest.mark.slow
async def test_a_response_lists_only_the_secrets_tools_from_a_real_server(server):
    async with opened(server, holder(server, tools=[WEATHER])) as call:
        await call.update(tools=[])
        await call.send("response.create", response={"tools": [HOME]})
        await call.response()
    (listing,) = [e["item"] for e in call.of("item.done") if e["item"]["type"] == "mcp_list_tools"]
    assert [tool["name"] for tool in listing["tools"]] == ["get_weather"]


def test_a_secret_that_could_not_work_is_not_made(server):
    unknown = {"tools": [HOME | {"server_label": "attic"}]}
    for reply, param in [
        (mint(server, **unknown), "session.tools[0].server_label"),
        (server.post("/v1/realtime/sessions", unknown, headers=KEY), "tools[0].server_label"),
        (mint(server, type="transcription", watch={}), "session.watch"),
    ]:
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(
    ("minted", "dialect", "kind", "session"),
    [
        ("transcription", "ga", "session.update", {"type": "realtime"}),
        ("transcription", "beta", "session.update", {"type": "realtime"}),
        ("realtime", "ga", "session.update", {"type": "transcription"}),
        ("realtime", "beta", "transcription_session.update", {}),
    ],
)
async def test_an_update_keeps_the_secrets_type(server, minted, dialect, kind, session):
    async with opened(server, holder(server, type=minted), **DIALECTS[dialect]) as call:
        assert (await refusal(call, kind, session=session))["param"] == "session.type"
        await call.send("session.update", session={"type": minted})
        await call.send("response.create")
        await call.until("response.done" if minted == "realtime" else "error")
        assert len(call.of("session.updated")) == 1


@pytest.mark.parametrize("address", ["/v1/duplex", "/v1/duplex?model=m", "/v1/realtime?duplex=1"])
async def test_a_transcription_secret_opens_no_duplex_session(server, address):
    async with opened(server, holder(server, type="transcription"), path=address) as call:
        if "model" not in address:
            await call.send("session.update", session={})
        assert json.loads(await call.socket.recv())["error"]["param"] == "session.type"
        await call.socket.wait_closed()
        assert call.socket.close_code == 1008


async def test_the_address_cannot_change_a_secrets_type(server):
    with pytest.raises(websockets.InvalidStatus, match="400"):
        async with opened(server, holder(server), "?intent=transcription"):
            pass
    for headers in (KEY, holder(server, type="transcription")):
        async with opened(server, headers, "?intent=transcription") as call:
            assert (await call.until("session.created"))["session"]["type"] == "transcription"


async def test_a_transcription_secret_reaches_no_other_model(server):
    picture = image_url("red")["image_url"]["url"]
    content = [{"type": "input_image", "image_url": picture}]
    item = {"type": "message", "role": "user", "content": content}
    async with opened(server, holder(server, type="transcription")) as call:
        for kind, fields in [
            ("session.update", {"session": {"watch": {"query": "What do you see?"}}}),
            ("input_video_buffer.append", {"image": picture}),
            ("output_video.start", {"prompt": "A fox"}),
            ("conversation.item.create", {"item": item}),
        ]:
            assert "only for transcription" in (await refusal(call, kind, **fields))["message"]


@pytest.mark.parametrize("opener", ["key", "secret"])
async def test_a_secret_resumes_only_what_it_opened_even_with_the_token(server, opener):
    own = KEY if opener == "key" else holder(server)
    async with opened(server, own) as call:
        session = await call.update(resumable=True)
        request = {"session_id": session["id"], "resume_token": call.events[-1]["resume_token"]}
        for headers, answer in [(holder(server), "error"), (own, "session.resumed")]:
            async with opened(server, headers, "?resume=1") as other:
                await other.send("session.resume", **request)
                assert json.loads(await other.socket.recv())["type"] == answer
