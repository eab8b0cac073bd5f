"""The operator's defaults for sessions, from a config file that the clients read too."""

import pytest

from tests.support.media import image_url
from tests.support.parrot import PARROT
from tests.support.servers import antiphon, assert_one_sentence, calling_once, running

OWN = "Speak like a pirate."
CONFIG = f'instructions = "{OWN}"\nsilence_ms = 800\nthreshold = 0.7\nvideo = "a.mp4"\n'
VAD = {"audio": {"input": {"turn_detection": {"type": "server_vad"}}}}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (file := tmp_path_factory.mktemp("defaults") / "antiphon.toml").write_text(CONFIG)
    return file


@pytest.fixture(scope="module")
def server(config):
    with running("serve", "--port=0", "--config", config, env=PARROT) as server:
        yield server.wait_ready()


def silence_of(session):
    heard = session["audio"]["input"] if "audio" in session else session
    return heard["turn_detection"]["silence_duration_ms"]


@pytest.mark.parametrize(
    "how", [{}, {"subprotocols": ["realtime", "openai-beta.realtime-v1"]}, {"path": "/v1/duplex"}]
)
async def test_a_session_has_them_until_it_sets_its_own(server, how):
    async with calling_once(server, check=dict, **how) as call:
        session = await call.update(**VAD)
        assert (session["instructions"], silence_of(session)) == (OWN, 800)
        own = {"input": {"turn_detection": {"type": "server_vad", "silence_duration_ms": 500}}}
        await call.update(instructions="", audio=own)
        session = await call.update(**VAD)
        assert (session["instructions"], silence_of(session)) == ("", 500)
        await call.update(audio={"input": {"turn_detection": None}})
        assert silence_of(await call.update(**VAD)) == 800


@pytest.mark.parametrize(("given", "expected"), [(None, OWN), ("Be brief.", "Be brief."), ("", "")])
async def test_a_secret_shows_and_opens_with_them(server, given, expected):
    older = server.post("/v1/realtime/sessions", {"instructions": given}).json()
    secret = server.post("/v1/realtime/client_secrets", {"session": {"instructions": given}}).json()
    headers = {"Authorization": f"Bearer {secret['value']}"}
    async with calling_once(server, additional_headers=headers) as call:
        opened = (await call.until("session.created"))["session"]
    for session in (older, secret["session"], opened):
        assert (session["instructions"], silence_of(session)) == (expected, 800)


async def test_a_watch_has_the_files_threshold(server):
    async with calling_once(server) as call:
        await call.update(watch={"query": "Tell me when you see red."})
        await call.send("input_video_buffer.append", image=image_url("green")["image_url"]["url"])
        assert (await call.until("watch.decision"))["threshold"] == 0.7


def test_the_same_file_does_not_stop_talk_from_drawing(server, config):
    result = antiphon(
        "talk", "--config", config, f"--url={server.url}", "--draw=A fox", "--chunks=1"
    )
    assert_one_sentence(result, "--diffusion")  # which is the server's answer


@pytest.mark.slow
def test_serve_names_the_keys_that_it_does_not_use(config):
    result = antiphon("serve", "--config", config, "--engines=0")
    assert result.stdout.endswith("have no effect here: video.\n")
