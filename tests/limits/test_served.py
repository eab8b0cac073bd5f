"""Limits that take a whole server: on its sockets, its HTTP routes and its keys."""

import asyncio
import contextlib
import json
import sys

import httpx
import pytest
import websockets

from antiphon_protocol import limits
from tests.limits.rig import text_frame
from tests.limits.test_events import event, padded, tools, x
from tests.support.media import image_url, sound_file
from tests.support.parrot import PARROT, tone
from tests.support.servers import calling, running

KEYS = ["first-key", "second-key", "third-key"]
LOWERED = {"WAITING_REQUESTS": 1, "HELD_INPUT_EVENTS": 100, "UPLOAD_BYTES": 100_000}
PROGRAM = f"""from antiphon_protocol import limits
vars(limits).update({LOWERED})
from antiphon_gateway.cli.main import main
main()"""
CHAT, SECRETS = "/v1/chat/completions", "/v1/realtime/client_secrets"
FRAME = image_url("blue")


@pytest.fixture(scope="module")
def served():
    flags = ["--port=0", "--max-sessions=3", "--max-sessions-per-key=2", "--api-key", *KEYS]
    command = [sys.executable, "-c", PROGRAM]
    with running("serve", *flags, command=command, key=KEYS[0], env=PARROT) as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors()


@pytest.fixture
def server(served):
    yield served
    served.post("/reset", headers=auth())
    served.wait_idle()


def auth(key=0):
    return {"Authorization": f"Bearer {KEYS[key]}"}


def call_as(server, key=0):
    return calling(server, additional_headers=auth(key))


def user(content):
    return {"role": "user", "content": content}


def chat(content="Hello.", **fields):
    return {"messages": [user(content)], "max_tokens": 1, **fields}


def functions(count):
    return chat(tools=[{"function": {"name": t["name"]}} for t in tools(count)], tool_choice="none")


def with_calls(count):
    """So many items, in far fewer messages."""
    calls = [{"id": f"call{n}", "function": {"name": "f"}} for n in range(99)]
    replies = [{"role": "assistant", "tool_calls": calls}] * ((count - 1) // 100)
    return chat(messages=replies + [user("x")] * (count - 100 * len(replies)))


# The limit, the route, the refusal's status and what it names, and a body of a given size.
BODIES = [
    ("BODY_BYTES", "/reset", 413, "body", lambda n: padded({}, n)),
    ("SOCKET_MESSAGE_BYTES", CHAT, 413, "body", lambda n: padded(chat(), n)),
    ("EVENT_VALUES", "/reset", 400, "values", lambda n: {"unknown": [0] * (n + 1)}),
    ("NAME_CHARS", "/reset", 400, "session_id", lambda n: {"session_id": x(n)}),
    ("TEXT_CHARS", CHAT, 400, "messages[0].content", lambda n: chat(x(n))),
    ("ITEMS", CHAT, 400, "messages", lambda n: chat(messages=[user("x")] * n)),
    ("ITEMS", CHAT, 400, "messages and tool calls", with_calls),
    ("TOOLS", CHAT, 400, "tools", functions),
    ("STOP_SEQUENCES", CHAT, 400, "stop", lambda n: chat(stop=["x"] * n)),
    ("STOP_CHARS", CHAT, 400, "stop", lambda n: chat(stop=x(n))),
    ("FRAMES_IN_A_TICK", CHAT, 400, "frames", lambda n: chat([FRAME] * n, session_id="default")),
    ("SPEECH_CHARS", "/v1/audio/speech", 400, "input", lambda n: {"input": "Hi.".ljust(n)}),
    (
        "LONGEST_SECRET_SECONDS",
        SECRETS,
        400,
        "expires",
        lambda n: {"expires_after": {"seconds": n}},
    ),
]


@pytest.mark.parametrize(
    ("name", "path", "status", "cause", "make"), BODIES, ids=[c[0] for c in BODIES]
)
def test_a_request(server, name, path, status, cause, make):
    limit = getattr(limits, name)
    taken, refused = (
        server.post(path, content=json.dumps(make(size)), headers=auth())
        for size in (limit, limit + 1)
    )
    assert (taken.status_code, refused.status_code) == (200, status), taken.text[:300]
    assert cause in refused.text and str(limit) in refused.text


def test_a_session_id_in_a_header(server):
    taken, refused = (
        server.post("/reset", {}, headers=auth() | {"X-Session-Id": x(limits.NAME_CHARS + extra)})
        for extra in (0, 1)
    )
    assert taken.status_code == 200 and "session_id: The limit is 256" in refused.text


def test_the_shortest_life_of_a_secret(server):
    least = limits.SHORTEST_SECRET_SECONDS
    taken, refused = (
        server.post(SECRETS, {"expires_after": {"seconds": each}}, headers=auth())
        for each in (least, least - 1)
    )
    assert taken.status_code == 200 and f">= {least}" in refused.json()["error"]["message"]


def test_a_form(server):
    def transcribe(size, files=1, fields=0):
        sound = ("file", ("a.wav", sound_file(tone(0.2)).ljust(size, b"\0")))
        data = {f"unknown{number}": "x" for number in range(fields)}
        path = "/v1/audio/transcriptions"
        return server.post(path, files=[sound] * files, data=data, headers=auth())

    size, parts = LOWERED["UPLOAD_BYTES"], limits.FORM_PARTS
    assert transcribe(size).status_code == transcribe(0, parts, parts).status_code == 200
    assert f"file: It has {size + 1} bytes, and the limit is {size}" in transcribe(size + 1).text
    assert f"files is {parts}" in transcribe(0, files=parts + 1).text
    assert f"fields is {parts}" in transcribe(0, fields=parts + 1).text


async def test_a_message_past_the_limit_closes_its_socket_and_no_other(server):
    most = limits.SOCKET_MESSAGE_BYTES
    async with call_as(server) as call, call_as(server) as other:
        await call.socket.send(json.dumps(padded(event("session.heartbeat"), most)))
        await call.until("session.heartbeat_ack")
        with pytest.raises(websockets.ConnectionClosed) as closed:
            await call.socket.send(json.dumps(padded(event("session.heartbeat"), most + 1)))
            await call.socket.recv()
        assert closed.value.rcvd.code == 1009 and str(most) in closed.value.rcvd.reason
        assert await other.ask("Still here.") == "Still here."


async def test_thousands_of_events_in_one_write_arrive_in_order_through_a_full_session(server):
    """Each commit waits for the engine, so that the events behind it fill the session."""
    kinds = ["input_audio_buffer.commit", *["output_video.stop"] * 299] * 10
    async with call_as(server) as call:
        await call.until("session.created")
        frames = (text_frame(kind, event_id=str(number)) for number, kind in enumerate(kinds))
        call.socket.transport.write(b"".join(frames))
        answers = [int((await call.until("error"))["error"]["event_id"]) for _ in kinds]
    assert answers == list(range(len(kinds)))


async def test_the_shortest_commit(server):
    async with call_as(server) as call:
        await call.update(audio={"input": {"turn_detection": None}})
        await call.stream(tone((limits.SHORTEST_COMMIT_MS - 5) / 1000))
        await call.send("input_audio_buffer.commit")
        assert "less than 100 ms" in (await call.until("error"))["error"]["message"]
        await call.stream(tone(0.005))
        await call.send("input_audio_buffer.commit")
        await call.until("input_audio_buffer.committed")


async def test_calls_of_one_key_and_of_all(server):
    async def refusal(key):
        with pytest.raises(websockets.InvalidStatus) as refused:
            await call_as(server, key).__aenter__()
        return refused.value.response.status_code, refused.value.response.body.decode()

    async with call_as(server):
        async with call_as(server) as second:
            status, body = await refusal(0)
            assert status == 429 and "2 calls, its --max-sessions-per-key" in body
            async with call_as(server, 1):
                status, body = await refusal(2)
                assert status == 503 and "(--max-sessions)" in body
            await second.send("session.close")
            await second.until("session.closed")
        async with call_as(server) as again:
            await again.until("session.created")


def test_tick_sessions_of_one_key_and_of_all(server):
    def tick(key, name):
        return server.post(CHAT, chat([FRAME], session_id=name), headers=auth(key))

    def reset(key, name):
        server.post("/reset", {"session_id": name}, headers=auth(key))

    assert [tick(0, name).status_code for name in "aba"] == [200] * 3
    refused = tick(0, "c")
    assert refused.status_code == 429 and "2 tick sessions, its --max-sessions-per" in refused.text
    assert tick(1, "a").status_code == 200
    refused = tick(2, "a")
    assert refused.status_code == 503 and "3 tick sessions" in refused.text
    reset(0, "a")
    assert tick(0, "c").status_code == 200
    reset(0, "b"), reset(0, "c"), reset(1, "a")


async def test_requests_of_one_key_and_of_all(server):
    async with httpx.AsyncClient(base_url=server.http, trust_env=False, timeout=120) as http:

        def ask(key, words="Hello."):
            body = chat(words, max_tokens=None)
            return asyncio.create_task(http.post(CHAT, json=body, headers=auth(key)))

        async def until_load(count):
            async with asyncio.timeout(60):
                while (await http.get("/load", headers=auth())).json()["server_load"] != count:
                    await asyncio.sleep(0.02)

        endless = [ask(0, "Talk for ever.") for _ in range(2)]
        await until_load(2)
        refused = await ask(0)
        assert refused.status_code == 429 and "2 requests, its --max-sessions-per" in refused.text
        endless.append(ask(1, "Talk for ever."))
        await until_load(3)
        waiting = ask(1)
        await until_load(4)
        refused = await ask(2)
        assert refused.status_code == 503 and "(--max-sessions), and 1 wait" in refused.text
        for each in endless:
            each.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await each
        assert (await waiting).status_code == 200
        await until_load(0)
        assert (await ask(0)).status_code == 200


async def test_the_idle_flag_reaches_calls(tmp_path):
    flags = ["--port=0", f"--engine=ipc://{tmp_path}/none", "--max-idle=0.2"]
    with running("gateway", *flags) as server:
        async with calling(server) as call:
            assert "for 0.2 seconds" in (await call.until("error"))["error"]["message"]
