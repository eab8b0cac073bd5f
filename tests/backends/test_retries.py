"""Which refusals are tried again, and after how long."""

import asyncio
import email.utils
import time

import httpx
import pytest

from antiphon_engine.backends.remote.retries import Retries
from antiphon_engine.backends.remote.upstream import Upstream, UpstreamError
from tests.support.model_server import CHAT, model_server
from tests.support.waiting import until

ROUTE = CHAT.removeprefix("/v1")


@pytest.fixture
def server():
    with model_server() as server:
        yield server


def client(server):
    return Upstream("model server", "--remote-url", server.url, None, 60)


def wait(status=429, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Retries(60).wait_after(httpx.Response(status, headers=headers))


def test_only_a_fault_that_may_pass_is_tried_again():
    statuses = (400, 401, 403, 404, 408, 422, 429, 500, 501, 502, 503, 504, 529)
    assert [each for each in statuses if wait(each)] == [408, 429, 500, 502, 503, 504, 529]
    assert wait(500, x_should_retry="false") is None


def test_the_servers_own_wait_is_heeded_unless_it_is_too_long():
    assert wait(retry_after="7") == 7
    assert wait(retry_after="7", retry_after_ms="1500") == 1.5
    assert 20 < wait(retry_after=email.utils.formatdate(time.time() + 30, usegmt=True)) <= 30
    assert wait(retry_after="61") is None


@pytest.mark.parametrize("value", ["", "soon", "-5", "nan", "inf", "Mon, 01 Jan 1990 00:00:00 GMT"])
def test_a_wait_that_makes_no_sense_is_ignored(value):
    assert 0 < wait(retry_after=value) <= 0.25


async def test_a_request_has_three_tries(server):
    server.next_answers((429, {}), (503, {}), (200, b"whole"))
    assert await client(server).post(ROUTE, json={}) == b"whole"
    server.next_answers((500, {}), (500, {}), (502, {}))
    with pytest.raises(UpstreamError, match="HTTP 502"):
        await client(server).post(ROUTE, json={})
    assert len(server.requests) == 6


def test_a_request_at_start_up_is_tried_again(server):
    server.next_answers((408, {}), (200, b"whole"))
    assert client(server).ask("POST", ROUTE, json={}) == b"whole"


async def test_a_prompt_that_is_too_long_is_not_sent_again(server):
    server.next_answers((500, {"error": "the request exceeds the available context size"}))
    with pytest.raises(UpstreamError, match="context size"):
        await client(server).post(ROUTE, json={})


async def test_a_request_waits_as_it_is_told_and_can_be_cancelled_meanwhile(server):
    server.next_answers((429, {}, {"Retry-After": "50"}))
    request = asyncio.create_task(client(server).post(ROUTE, json={}))
    await until(lambda: server.requests)
    await asyncio.wait([request], timeout=0.6)  # longer than a wait of its own choosing
    assert request.cancel() and len(server.requests) == 1
    await asyncio.wait([request])
    assert request.cancelled()
