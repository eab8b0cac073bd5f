"""What every back end must do, with the real weights of a model that sees."""

import asyncio
import json

import jsonschema

from tests.server.test_sight import image_part
from tests.server.test_tool_use import alone, calls_in
from tests.server.test_watching import CAT, show
from tests.support.media import b64, encoded, photograph, silence, speech
from tests.support.requests import HOUSEHOLD, PERSON
from tests.support.servers import calling, words_of

MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
STORY = "Write a long story about a lighthouse."


async def test_text_streams_and_stops_at_its_limit(server):
    async with calling(server) as call:
        text = await call.ask(STORY, max_output_tokens=12)
        deltas = [each["delta"] for each in call.of("output_text.delta")]
        assert "".join(deltas) == text and len(deltas) > 6
        response = call.events[-1]["response"]
        assert response["status_details"]["reason"] == "max_output_tokens"
        assert response["usage"]["output_tokens"] == 12 and response["usage"]["input_tokens"] > 8


async def test_calls_at_once_each_keep_their_own_history(server):
    async def recalled(name):
        async with calling(server) as call:
            await call.ask(f"My name is {name}.", max_output_tokens=16)
            return await call.ask("What is my name?", max_output_tokens=16)

    first, second = await asyncio.gather(recalled("Marta"), recalled("Oliver"))
    assert "Marta" in first and "Oliver" in second


async def test_a_spoken_question_gets_a_spoken_answer(server):
    async with calling(server) as call:
        await call.update(max_output_tokens=16)
        await call.stream(speech("What is the capital of Germany?") + silence(0.7))
        assert "Berlin" in words_of(await call.response())
        assert sum(len(each["delta"]) for each in call.of("output_audio.delta")) > 24_000


async def test_it_sees_the_camera_and_a_picture(server):
    async with calling(server) as call:
        await call.send("input_video_buffer.append", image=b64(encoded(photograph("chelsea"))))
        assert "cat" in (await call.ask("What do you see?", max_output_tokens=24)).lower()
    async with calling(server) as call:
        answer = await call.ask("What do you see?", image_part(encoded(photograph("coffee"))))
        assert any(word in answer.lower() for word in ("coffee", "espresso", "cup")), answer


async def test_a_watch_is_silent_until_it_sees_the_thing(server):
    async with calling(server) as call:
        await call.update(watch={"query": CAT}, output_modalities=["text"])
        assert (await show(call, "rocket", 0))["action"] == "silence"
        assert (await show(call, "chelsea", 1))["action"] == "response"
        assert "cat" in words_of(await call.response())


async def test_a_cancelled_answer_ends_and_the_next_is_whole(server):
    async with calling(server) as call:
        await call.write(STORY)
        await call.send("response.create", response={"output_modalities": ["text"]})
        await call.until("response.output_text.delta")
        await call.send("response.cancel")
        assert (await call.response())["status"] == "cancelled"
        assert "Paris" in await call.ask("What is the capital of France?", max_output_tokens=16)


def test_a_reply_follows_a_json_schema(server):
    reply = server.sdk().chat.completions.create(
        model="any",
        messages=[{"role": "user", "content": "Ada is 36. Give her details in JSON."}],
        response_format={"type": "json_schema", "json_schema": {"name": "p", "schema": PERSON}},
        max_tokens=60,
    )
    jsonschema.validate(json.loads(reply.choices[0].message.content), PERSON)


async def test_a_prompt_that_is_too_long_fails_alone_and_says_so(server):
    answer = server.post(
        "/v1/chat/completions", {"messages": [{"role": "user", "content": "1 2 3 " * 3_000}]}
    )
    assert answer.status_code == 400
    assert answer.json()["error"]["code"] == "context_length_exceeded"
    async with calling(server) as call:
        assert "Paris" in await call.ask("What is the capital of France?", max_output_tokens=16)


async def test_a_required_call_is_made_though_the_template_has_no_tools(server):
    async with calling(server) as call:
        await call.update(tools=HOUSEHOLD, output_modalities=["text"], max_output_tokens=60)
        choice = {"type": "function", "name": "set_thermostat"}
        (made,) = calls_in(await alone(call, "Set the heating to 20.", tool_choice=choice))
        assert json.loads(made["arguments"]) == {"degrees": 20}
        # A number, since this small model can ramble in a string until its tokens run out.
        assert calls_in(await alone(call, "Set the heating to 20.", tool_choice="required"))
