"""The `openai` SDK in both dialects, with only its URL changed, and the HTTP routes."""

import json

import httpx
import openai
import pytest
from openai.types.realtime import ClientSecretCreateResponse

from tests.support.media import b64, silence, speech
from tests.support.scripted import WEATHER
from tests.support.servers import calling, check_event

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def client_of(server, key="unused"):
    sockets = server.url.removesuffix("/realtime")
    return openai.AsyncOpenAI(api_key=key, base_url=f"{server.http}/v1", websocket_base_url=sockets)


@pytest.mark.parametrize("beta", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_a_turn_an_interruption_and_a_tool(server, beta):
    client = client_of(server)
    async with (client.beta if beta else client).realtime.connect(model="gpt-realtime") as call:

        async def until(kind):
            async for event in call:
                assert event.type != "error" and (beta or check_event(event.to_dict())), event
                if event.type == kind:
                    return event
            raise AssertionError("the server closed the socket")

        async def say(words):
            await call.input_audio_buffer.append(audio=b64(speech(words) + silence(0.7)))

        await say("Tell me a long story about a fox.")
        first = await until("response.audio.delta" if beta else "response.output_audio.delta")
        await call.session.update(
            session={"tools": [WEATHER], **({} if beta else {"type": "realtime"})}
        )
        await say("What's the weather in Paris?")
        assert (await until("response.done")).response.status_details.reason == "turn_detected"
        await call.conversation.item.truncate(
            item_id=first.item_id, content_index=0, audio_end_ms=0
        )
        [made] = (await until("response.done")).response.output
        assert made.type == "function_call", made
        assert "Paris" in json.loads(made.arguments)["city"]
        item = {"type": "function_call_output", "call_id": made.call_id, "output": "It is foggy."}
        await call.conversation.item.create(item=item)
        await call.response.create()
        [part] = (await until("response.done")).response.output[0].content
        assert part.type == ("audio" if beta else "output_audio") and "fog" in part.transcript


async def test_a_secret_carries_its_settings_into_the_session(server):
    client = client_of(server)
    session = {
        "type": "realtime",
        "instructions": "Be brief.",
        "audio": {"output": {"voice": "ash"}},
    }
    secret = await client.realtime.client_secrets.create(session=session)
    ClientSecretCreateResponse.model_validate(secret.to_dict())
    offered = ["realtime", f"openai-insecure-api-key.{secret.value}"]
    async with calling(server, subprotocols=offered) as call:
        created = (await call.until("session.created"))["session"]
        assert (created["instructions"], created["audio"]["output"]["voice"]) == (
            "Be brief.",
            "ash",
        )
    listening = await client.realtime.client_secrets.create(session={"type": "transcription"})
    assert (
        ClientSecretCreateResponse.model_validate(listening.to_dict()).session.type
        == "transcription"
    )
    with pytest.raises(openai.BadRequestError, match=r"expires_after\.seconds"):
        await client.realtime.client_secrets.create(expires_after={"seconds": 1})


async def test_the_beta_routes(server):
    routes = client_of(server).beta.realtime
    session = await routes.sessions.create(voice="echo", temperature=0.7)
    async with client_of(server, session.client_secret.value).beta.realtime.connect(
        model="any"
    ) as call:
        created = (await call.recv()).session
        assert (created.voice, created.temperature) == (session.voice, 0.7) == ("echo", 0.7)
    session = await routes.transcription_sessions.create(input_audio_format="g711_ulaw")
    async with client_of(server, session.client_secret.value).beta.realtime.connect(
        model="any"
    ) as call:
        assert json.loads(await call.recv_bytes())["type"] == "transcription_session.created"
    with pytest.raises(openai.BadRequestError) as refused:
        await routes.sessions.create(input_audio_format="mp3")
    assert refused.value.param == "input_audio_format"


def test_an_offer_with_no_sound_is_refused_with_the_cause(server):
    answer = httpx.post(f"{server.http}/v1/realtime/calls", content="v=0", trust_env=False)
    assert answer.status_code == 400 and "one audio track" in answer.json()["error"]["message"]


async def test_an_idle_user_is_prompted(server):
    async with calling(server) as call:
        await call.update(
            audio={"input": {"turn_detection": {"type": "server_vad", "idle_timeout_ms": 300}}}
        )
        await call.ask("Hello.", max_output_tokens=4)
        await call.until("input_audio_buffer.timeout_triggered")
        await call.until("response.output_audio.delta")
