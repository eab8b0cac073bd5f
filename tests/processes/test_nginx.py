"""deploy/nginx.conf in a real nginx, before two gateways. Only its addresses are changed."""

import asyncio
import dataclasses
import secrets
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.async_api import expect

import antiphon_client
from antiphon_gateway.engines.local import free_address
from antiphon_protocol import server_events as events
from tests.support.browser import devices, program, visiting
from tests.support.media import image_url
from tests.support.relay import Relay
from tests.support.servers import calling
from tests.support.waiting import until

KEY = "door-key"
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@pytest.fixture(scope="module")
def gateways(gateway):
    with (
        gateway("--gateway-name=a", f"--api-key={KEY}", key=KEY) as a,
        gateway("--gateway-name=b", f"--api-key={KEY}", key=KEY) as b,
    ):
        yield {"a": a.wait_ready(), "b": b.wait_ready()}


@pytest.fixture(scope="module")
def front(gateways, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("nginx"), urlsplit(free_address("127.0.0.1"))
    site = (Path(__file__).parents[2] / "deploy/nginx.conf").read_text()
    site = site.replace("listen 8080", f"listen {address.netloc}")
    for name, server in gateways.items():
        site = site.replace(f"gateway-{name}:8000", urlsplit(server.url).netloc)
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in TEMPORARY)
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths}\n{site} }}")

    def listens():
        assert nginx.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((address.hostname, address.port)) == 0

    with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]) as nginx:
        try:
            asyncio.run(until(listens))
            yield dataclasses.replace(
                gateways["a"], url=f"ws://{address.netloc}/antiphon/v1/realtime"
            )
        finally:
            nginx.terminate()


def with_secret(secret):
    return {"subprotocols": ["realtime", f"openai-insecure-api-key.{secret}"]}


async def test_calls_spread_and_each_resumes_on_its_own_gateway(front):
    async def drop_and_resume(relay, session):
        home = (await session.receive()).session["id"][-1]
        for number in range(4):
            await session.add_text(f"Word{number}")
            while not isinstance(await session.receive(), events.ItemDone):
                pass
            relay.cut()
        await session.respond(output_modalities=["text"])
        while not isinstance(event := await session.receive(), events.TextDone):
            pass
        assert event.text.split() == ["Word0", "Word1", "Word2", "Word3"]
        return home

    async with (
        Relay(front) as one,
        Relay(front) as other,
        antiphon_client.connect(one.url, api_key=KEY) as first,
        antiphon_client.connect(other.url, api_key=KEY) as second,
        asyncio.timeout(60),
    ):
        assert {await drop_and_resume(one, first), await drop_and_resume(other, second)} == {
            "a",
            "b",
        }


async def test_a_secret_works_on_every_gateway_and_a_long_one_is_taken_to_its_own(front, gateways):
    def secret(instructions):
        body = {"session": {"type": "realtime", "instructions": instructions}}
        return gateways["b"].post("/v1/realtime/client_secrets", body, headers=front.auth).json()

    long = secrets.token_hex(8_000)
    for server, instructions in [
        *((each, "Be brief.") for each in gateways.values()),
        *[(front, long)] * 2,
    ]:
        async with calling(server, **with_secret(secret(instructions)["value"])) as call:
            assert (await call.until("session.created"))["session"]["instructions"] == instructions


def test_clients_that_give_no_id_are_told_apart_by_their_forwarded_addresses(front):
    content = [image_url("green")]
    body = {"session_id": "default", "messages": [{"role": "user", "content": content}]}

    def tick(address):
        with httpx.Client(transport=httpx.HTTPTransport(local_address=address), timeout=60) as http:
            reply = http.post(f"{front.http}/v1/chat/completions", json=body, headers=front.auth)
        return reply.json()["interaction"]["frame_index"]

    addresses = [f"127.0.0.{number}" for number in (2, 3, 4)]  # two at least share a gateway
    assert [tick(address) for address in addresses * 2] == [1, 1, 1, 2, 2, 2]


@pytest.mark.slow
async def test_the_studio_works_under_the_prefix(front, tmp_path):
    async with visiting(f"{front.http}/#key={KEY}", *devices(tmp_path)) as page:
        await page.get_by_role("button", name="Start", exact=True).click()
        await expect(page.get_by_role("status").first).to_have_text("Live", timeout=60_000)


async def test_new_calls_pass_a_draining_gateway_by(front, gateways):
    how = {"additional_headers": front.auth}
    async with calling(gateways["a"], **how):
        gateways["a"].process.terminate()
        gateways["a"].wait_for(lambda ready: ready.status_code == 503)
        for _ in range(3):
            async with calling(front, **how) as call:
                assert (await call.until("session.created"))["session"]["id"].endswith(".b")


@pytest.mark.slow
async def test_a_call_whose_gateway_is_killed_goes_on_with_the_other_and_can_be_ended(
    front, gateway, gateways
):
    gateways["a"].process.kill()
    await asyncio.to_thread(gateways["a"].process.wait)
    port = f"--port={urlsplit(gateways['a'].url).port}"
    async with antiphon_client.connect(front.url, api_key=KEY) as session:
        call_id = (await session.receive()).session["id"]
        await session.add_text("Word")
        while not isinstance(await session.receive(), events.ItemDone):
            pass
        with gateway("--gateway-name=a", f"--api-key={KEY}", port) as again:
            await asyncio.to_thread(again.wait_ready)
            gateways["b"].process.kill()
            await session.respond(output_modalities=["text"])
            while not isinstance(event := await session.receive(), events.TextDone):
                pass
            assert call_id.endswith(".b") and event.text.split() == ["Word"]
            assert front.post(f"/v1/realtime/calls/{call_id}/hangup", headers=front.auth).is_success
