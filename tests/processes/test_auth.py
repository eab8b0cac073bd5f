"""Who is let in, and what one key can do to another's sessions."""

import asyncio
import json
import re
import socket
from urllib.parse import urlsplit

import httpx
import pytest
import websockets
from starlette.routing import WebSocketRoute

from antiphon_gateway.engines.pool import EnginePool
from antiphon_gateway.options import ServerOptions, WatchOptions
from antiphon_gateway.runtime.admission import GracefulShutdown
from antiphon_gateway.server.app import create_app
from tests.support.media import image_url
from tests.support.servers import calling

OPEN = re.compile(r"/|/health|/ready|/studio/state|/(sdk|studio)/[\w-]+\.(js|css|svg)")
FOR_SECRETS = {"/v1/realtime", "/v1/duplex", "/v1/realtime/calls"}
ROUTES = create_app(ServerOptions(), WatchOptions(), EnginePool(), GracefulShutdown(0)).asgi.routes


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def server(gateway):
    with gateway("--api-key", "first", "second", "--allow-host=voice.example") as server:
        yield server.wait_ready()
        assert server.errors() == ""


async def statuses(server, route, headers):
    path = re.sub(r"\{.*\}", "x", route.path)
    if isinstance(route, WebSocketRoute):
        address, headers = urlsplit(server.url), dict(headers)
        url = f"ws://{headers.pop('Host', address.netloc)}{path}"
        loopback = socket.create_connection((address.hostname, address.port))
        try:
            async with websockets.connect(url, sock=loopback, additional_headers=headers):
                return {101}
        except websockets.InvalidStatus as error:
            return {error.response.status_code}
    how = {"base_url": server.http, "headers": headers, "trust_env": False, "verify": False}
    async with httpx.AsyncClient(**how) as client:
        return {(await client.request(method, path)).status_code for method in route.methods}


async def test_every_route_is_locked_but_the_probes_and_the_studios_files(server):
    secret = server.post("/v1/realtime/client_secrets", {}, headers=bearing("first")).json()
    foreign = [{"Origin": "http://elsewhere.invalid"}, {"Host": "elsewhere.invalid"}]
    assert len(ROUTES) > 30
    for route in ROUTES:
        if OPEN.fullmatch(route.path):
            assert await statuses(server, route, {}) == {200}, route
            continue
        locked = {403} if "mage-vl" in route.path else {401}
        for headers in (
            {},
            {"api-key": ""},
            bearing("firs"),
            bearing("first2"),
            bearing("ek_AAAA"),
        ):
            assert await statuses(server, route, headers) == locked, route
        for headers in foreign:
            assert await statuses(server, route, headers | bearing("first")) == {403}, route
        with_secret = await statuses(server, route, bearing(secret["value"]))
        assert (with_secret != locked) == (route.path in FOR_SECRETS and route.name != "listing"), (
            route
        )
        assert not await statuses(server, route, bearing("second")) & {401, 403}, route


@pytest.mark.parametrize("path", ["/no/such/route", "/health/../metrics", "/sdk/%2e%2e/metrics"])
def test_a_path_that_is_no_route_is_locked_too(server, path):
    as_typed = {"target": path.encode()}  # httpx would resolve the dots
    with httpx.Client(trust_env=False) as client:
        assert client.get(server.http, extensions=as_typed).status_code == 401


async def test_the_name_in_a_phones_link_is_answered_to():
    options = ServerOptions(lan=True, host="Studio.local", api_key=["first"])
    app = httpx.ASGITransport(
        create_app(options, WatchOptions(), EnginePool(), GracefulShutdown(0)).asgi
    )
    async with httpx.AsyncClient(transport=app, headers=bearing("first")) as client:
        answers = [await client.get(f"http://{name}.local/load") for name in ("studio", "other")]
    assert [each.status_code for each in answers] == [200, 403]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:1", "[::1]", "192.0.2.1", "Voice.Example:443")),
        *((host, 403) for host in ("voice.example.invalid", "a_b", "[", "localhost.invalid")),
    ],
)
def test_it_answers_to_addresses_and_to_the_names_that_it_was_given(server, host, status):
    assert server.get("/load", headers={"Host": host, **bearing("first")}).status_code == status


async def test_a_key_cannot_resume_anothers_session_even_with_its_token(server):
    secret = server.post("/v1/realtime/client_secrets", {}, headers=bearing("first")).json()
    async with calling(server, additional_headers=bearing(secret["value"])) as call:
        session = await call.update(resumable=True)
        request = {"session_id": session["id"], "resume_token": call.events[-1]["resume_token"]}
        for key, answer in [("second", "error"), ("first", "session.resumed")]:
            async with calling(server, "?resume=1", additional_headers=bearing(key)) as other:
                await other.send("session.resume", **request)
                event = await other.until(answer)
                assert key == "first" or event["error"]["code"] == "session_resume_expired"
                await asyncio.gather(other.send("session.close"), return_exceptions=True)


def test_tick_sessions_of_one_name_are_apart_for_each_key(server):
    def tick(key, *parts):
        body = {"session_id": "shared", "messages": [{"role": "user", "content": [*parts]}]}
        reply = server.post("/v1/chat/completions", body, headers=bearing(key))
        return reply.json()["interaction"]["frame_index"]

    first = tick("first", image_url("green"))
    assert tick("second", image_url("green")) == first
    server.post("/reset", {"session_id": "shared"}, headers=bearing("second"))
    assert tick("first", image_url("green")) == first + 1
    assert tick("second", image_url("green")) == first


async def test_a_name_in_use_by_one_key_tells_another_nothing(server):
    def named(key):
        how = {"path": "/v1/mage-vl/duplex", "additional_headers": bearing(key)}
        return calling(server, "?session_id=porch", **how)

    async with named("first") as first, named("second") as second, named("first") as again:
        kinds = [json.loads(await each.socket.recv())["type"] for each in (first, second, again)]
    assert kinds == ["session.created", "session.created", "error"]


def test_a_spoken_reply_is_recalled_only_for_its_own_key(server):
    def chat(key, *history, **more):
        body = {"messages": [*history, {"role": "user", "content": "Hello."}], **more}
        return server.post("/v1/chat/completions", body, headers=bearing(key))

    spoken = chat("first", modalities=["text", "audio"], audio={"voice": "any", "format": "wav"})
    audio = {"id": spoken.json()["choices"][0]["message"]["audio"]["id"]}
    replies = [chat(key, {"role": "assistant", "audio": audio}) for key in ("first", "second")]
    assert [reply.status_code for reply in replies] == [200, 400]
