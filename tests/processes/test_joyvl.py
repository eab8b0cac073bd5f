"""JoyVL's routes on the real server, with a stand-in checkpoint: red is news, and blue is hard."""

import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.media import image_url
from tests.support.servers import SMALL_SPEECH, running
from tests.support.upstream import completion, upstream

KEY = {"Authorization": "Bearer door-key"}


@pytest.fixture(scope="module")
def delegate():
    with upstream() as server:
        yield server


@pytest.fixture(scope="module")
def server(joyvl, delegate):
    flags = [
        f"--main-model={joyvl}",
        "--served-model-name=joy",
        "--interaction",
        "--chunk-frames=3",
    ]
    flags += [f"--delegation-backend-url={delegate.url}/v1", "--delegation-api-key=secret"]
    flags += ["--delegation-model=big", "--delegation-timeout=3", "--api-key=door-key"]
    with running(
        "serve", "--port=0", "--max-tokens=12", *flags, *SMALL_SPEECH, key="door-key"
    ) as server:
        assert server.get("/health").status_code == 503
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


class Client:
    def __init__(self, server):
        self.server, self.headers = server, KEY | {"x-streaming-session": uuid.uuid4().hex}

    def post(self, path, body=None, **how):
        return self.server.post(path, body, headers=self.headers, **how)

    def send(self, *parts, text=None, **fields):
        content = [image_url(each) if isinstance(each, str) else each for each in parts]
        content += [{"type": "text", "text": text}] * bool(text)
        return self.post(
            "/v1/chat/completions", {"messages": [{"role": "user", "content": content}], **fields}
        )

    def tick(self, *parts, **fields):
        response = self.send(*parts, **fields)
        assert response.status_code == 200, response.text
        self.content = response.json()["choices"][0]["message"]["content"]
        return response.json()["interaction"]

    def until(self, condition):
        for _ in range(300):
            if condition(told := self.tick("black")):
                return told
            time.sleep(0.05)
        raise AssertionError(told)

    def outcome(self):
        return self.until(lambda told: told["delegation"])["delegation"]


@pytest.fixture
def client(server, delegate):
    delegate.answer, delegate.requests[:] = lambda *_: completion("Because."), []
    yield (client := Client(server))
    assert client.post("/reset").json() == {"status": "reset"}
    server.wait_idle()


def test_the_probes_and_the_door(server):
    assert server.get("/health").json() == {"status": "ok"}
    assert server.get("/v1/models", headers=KEY).json()["data"][0]["id"] == "joy"
    for path in ("/v1/chat/completions", "/reset", "/v1/streaming/reset", "/v1/streaming/persona"):
        assert server.post(path, {}).status_code == 401


def test_a_tick_has_every_field_and_is_silent_until_there_is_a_query(client):
    reply = client.send("red", model="other", temperature=2).json()
    assert re.fullmatch("intchat-[0-9a-f]{32}", reply.pop("id"))
    assert abs(reply.pop("created") - time.time()) < 600
    assert reply["interaction"].pop("latency_ms") >= 0
    assert reply == {
        "object": "chat.completion",
        "model": "joy",
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        "choices": [
            {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant", "content": "</silence>"},
            }
        ],
        "interaction": {
            "action": "silence",
            "spoke": False,
            "text": "",
            "delegated_question": None,
            "delegation": None,
            "chunk_index": 1,
            "frame_index": 1,
            "inference_skipped": True,
            "memory": {"long_term_memory": "", "mid_term_summaries": []},
            "score": None,
            "unchanged": False,
        },
    }
    told = client.tick("red", text="Watch the lamp.")
    assert (told["action"], told["spoke"], told["text"]) == ("response", True, "It is red.")
    assert (client.content, told["inference_skipped"]) == ("</response> It is red.", False)


def test_the_query_stands_repeats_are_dropped_and_it_can_be_withdrawn(client):
    client.tick("black", text="Watch the lamp.")
    actions = [client.tick(each)["action"] for each in ("red", "#e00000", "red", "black", "red")]
    assert actions == ["response", "silence", "silence", "silence", "response"]
    assert client.tick("red", text=" Watch the lamp. ")["unchanged"]
    client.tick("black", clear_query=True)
    assert client.tick("red")["inference_skipped"]


def test_chunks_close_into_summaries_with_the_clients_times(client):
    for second in range(3):
        assert client.tick("black", timestamp_ms=second * 5000)["chunk_index"] == 1
    told = client.tick("black", "black", timestamp_ms=15_000)
    assert (told["chunk_index"], told["frame_index"]) == (2, 5)
    first = client.until(lambda told: told["memory"]["mid_term_summaries"])["memory"][
        "mid_term_summaries"
    ][0]
    assert (first["chunk_index"], first["frame_range"]) == (1, "0.0 seconds-10.0 seconds")
    assert (
        first["summary_text"].startswith("At 0.0 seconds: ") and "</" not in first["summary_text"]
    )
    memory = client.until(lambda told: told["memory"]["long_term_memory"])["memory"]
    assert memory["long_term_memory"].startswith("<0.0 seconds-")


def test_the_session_id_comes_from_the_first_place_that_has_one(server, client):
    def frames(headers, **fields):
        client.headers = KEY | headers
        return client.tick("black", **fields)["frame_index"]

    assert frames({"x-streaming-session": "a", "x-session-id": "b"}, session_id="c", user="d") == 1
    assert frames({"x-session-id": "a"}, session_id="c", user="d") == 2
    assert frames({}, session_id="a", user="d") == 3
    assert (frames({}, user="a"), frames({}), frames({})) == (4, 1, 2)
    assert client.post("/v1/streaming/reset", {"session_id": "a"}).json() == {"status": "reset"}
    assert frames({}) == 3 and server.get("/ready").json()["active_sessions"] == 1
    assert client.post("/reset", {"session_id": "unknown"}).json() == {"status": "reset"}


def test_ticks_at_once_take_turns(client):
    with ThreadPoolExecutor(6) as pool:
        told = pool.map(lambda each: client.tick(each, text="Watch."), ["black", "red"] * 3)
    assert sorted(each["frame_index"] for each in told) == [1, 2, 3, 4, 5, 6]


def test_bad_requests_are_named_and_count_for_nothing(client):
    def url(text):
        return {"type": "image_url", "image_url": {"url": text}}

    refused = {
        "needs a frame": client.send(text="Hello"),
        "not valid JSON": client.post("/v1/chat/completions", content=b"{"),
        "messages": client.post("/v1/chat/completions", {"messages": 3}),
        "not fetched": client.send(url("http://127.0.0.1:1/a.jpg")),
        "content[1].image_url: It is not a JPEG": client.send(
            "red", url("data:,AAAA"), text="Watch."
        ),
        "32 frames": client.send(*["black"] * 33),
    }
    for cause, response in refused.items():
        assert response.status_code == 400 and cause in response.json()["error"]
    told = client.tick("red", text="Watch.")
    assert (told["frame_index"], told["action"]) == (1, "response")


def test_a_tick_whose_model_call_fails_is_taken_back(client):
    client.tick("black", text="Watch.")
    failed = client.send("red", text="x" * 3_000)  # past the model's window
    assert failed.status_code == 500 and "The prompt has" in failed.json()["error"]
    told = client.tick("red")
    assert (told["frame_index"], told["action"]) == (2, "response")


def test_a_tick_may_be_streamed_to_the_openai_sdk(server, client):
    sdk = openai.OpenAI(
        base_url=f"{server.http}/v1", api_key="door-key", default_headers=client.headers
    )
    messages = [
        {"role": "user", "content": [image_url("blue"), {"type": "text", "text": "Watch."}]}
    ]
    chunks = list(sdk.chat.completions.create(model="any", messages=messages, stream=True))
    content = "".join(each.choices[0].delta.content or "" for each in chunks)
    assert content == "</response> One moment. </delegation> Why is it blue?"
    assert chunks[-1].interaction["delegated_question"] == "Why is it blue?"


def test_personas_are_set_kept_beside_the_memory_and_reset(client):
    assert client.post("/v1/streaming/persona", {"persona": "rude"}).json() == {
        "status": "unknown_persona"
    }
    assert client.post("/v1/streaming/persona").json() == {"status": "ok"}
    client.tick("black", text="Watch.")
    assert client.post("/v1/streaming/persona", {"persona": "silent"}).json() == {"status": "ok"}
    told = client.tick("blue")
    assert (told["action"], told["frame_index"], told["delegation"]) == ("response", 2, None)
    client.post("/reset")
    told = client.tick("blue", text="Watch.")
    assert (told["action"], told["frame_index"]) == ("delegate", 1)


def test_a_delegation_is_reported_once_for_each_step(client, delegate):
    client.tick("black", text="Watch.")
    told = client.tick("blue")
    task = told["delegation"]["task_id"]
    assert re.fullmatch(r"deleg-\d+", task) and told["text"] == "One moment."
    asked = {"task_id": task, "question": "Why is it blue?"}
    assert told["delegation"] == asked | {"status": "submitted"}
    assert client.outcome() == asked | {"status": "ready", "digest": "Because."}
    assert client.tick("black")["delegation"] is None
    ((path, key, body),) = delegate.requests
    assert (path, key, body["model"], body["max_tokens"]) == (
        "/v1/chat/completions",
        "Bearer secret",
        "big",
        512,
    )
    assert [part["type"] for part in body["messages"][1]["content"]] == [
        "text",
        "image_url",
    ] * 2 + ["text"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "within 3 seconds"),
        ((500, {}), "HTTP 500"),
        ((200, b"<html>"), "not in OpenAI's format"),
    ],
)
def test_a_delegate_that_is_slow_or_fails_blocks_nothing_and_is_reported(
    client, delegate, answer, reason
):
    delegate.answer = lambda *_: answer
    client.tick("blue", text="Watch.")
    if answer is None:
        told = client.tick("red")
        assert (told["action"], told["delegation"]) == ("response", None)
    outcome = client.outcome()
    assert outcome["status"] == "error" and reason in outcome["reason"]


def test_a_reset_hangs_up_on_the_delegate(client, delegate):
    delegate.answer, before = lambda *_: None, delegate.hang_ups
    client.tick("blue", text="Watch.")
    client.until(lambda _: delegate.requests)
    client.post("/reset")
    assert client.until(lambda _: delegate.hang_ups > before)["delegation"] is None
