import json
import math

import jsonschema
import pytest

import antiphon_client
from antiphon_protocol import server_events as events
from tests.support.media import silence, speech
from tests.support.requests import AUTO, DEMANDING, HOUSEHOLD, MORE_AUTO
from tests.support.scripted import WEATHER
from tests.support.servers import calling, running, words_of

LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TOOL_TRAINED = "ibm-granite/granite-4.0-350m"


def calls_in(response):
    assert response["status"] != "failed", response
    return [item for item in response["output"] if item["type"] == "function_call"]


async def alone(call, text, **response):
    """A response to this text and nothing else."""
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    await call.send(
        "response.create", response={"input": [item], "conversation": "none", **response}
    )
    return await call.response()


async def round_trip(server, question, cities):
    async with calling(server) as call:
        await call.update(tools=[WEATHER], max_output_tokens=80)
        await call.stream(speech(question) + silence(0.7))
        made = calls_in(await call.response())
        assert [json.loads(each["arguments"])["city"].split(",")[0] for each in made] == cities
        for each, degrees in zip(made, [23, 31], strict=False):
            output = json.dumps({"temperature_c": degrees})
            item = {"type": "function_call_output", "call_id": each["call_id"], "output": output}
            await call.send("conversation.item.create", item=item)
        await call.send("response.create")
        answer = words_of(await call.response())
        assert all(str(degrees) in answer for degrees in [23, 31][: len(cities)]), answer
        assert not any("{" in event["delta"] for event in call.of("transcript.delta"))


async def decisions(server, requests=AUTO):
    right = 0
    async with calling(server) as call:
        await call.update(tools=HOUSEHOLD, output_modalities=["text"], max_output_tokens=40)
        for text, wanted in requests.items():
            names = {each["name"] for each in calls_in(await alone(call, text))}
            right += names == ({wanted} if wanted else set())
    return right


async def test_a_spoken_request_calls_a_tool_and_the_answer_uses_its_output(server):
    await round_trip(server, "What's the weather in Paris?", ["Paris"])


@pytest.mark.slow
async def test_required_calls_fit_their_schemas(server):
    texts = [
        'Say "hi" to Zoë and Ann, \\ twice.',
        "Tell me a long story.",
        "?",
        "Do it on May 5.",
        "你好",
    ]
    async with calling(server) as call:
        for tool in DEMANDING:
            for text in texts:
                made = calls_in(await alone(call, text, tools=[tool], tool_choice="required"))
                assert made, (tool["name"], text)
                for each in made:
                    arguments, checker = json.loads(each["arguments"]), jsonschema.FormatChecker()
                    jsonschema.validate(arguments, tool["parameters"], format_checker=checker)
        assert not call.of("output_audio.delta")


@pytest.mark.slow
async def test_several_calls_and_every_tool_choice(server):
    async with calling(server) as call:
        await call.update(tools=HOUSEHOLD, output_modalities=["text"], max_output_tokens=60)

        async def names(text, **response):
            return [each["name"] for each in calls_in(await alone(call, text, **response))]

        both = "Set the heating to 20, and call Maria."
        assert await names(both) == ["set_thermostat", "call_contact"]
        assert await names(both, parallel_tool_calls=False) == ["set_thermostat"]
        assert await names(both, tool_choice="none", max_output_tokens=5) == []
        assert await names(both, tool_choice={"type": "function", "name": "get_forecast"}) == [
            "get_forecast"
        ]
        assert await names("Hello!", tool_choice="required")


@pytest.mark.slow
async def test_the_python_client_runs_plain_functions(server):
    cities = []

    def get_weather(city: str) -> dict[str, int]:
        """Get the current weather for a city."""
        cities.append(city)
        return {"temperature_c": 23}

    async with antiphon_client.connect(server.url) as session:
        await session.use_tools(get_weather)
        await session.update(tool_choice="required")
        await session.add_text("What's the weather in Paris?")
        await session.respond(output_modalities=["text"], max_output_tokens=40)
        async for event in session:
            assert not isinstance(event, events.Error), event
            if isinstance(event, events.TextDone):
                break
    assert cities == ["Paris"] and "23" in event.text


@pytest.mark.slow
async def test_the_default_model_decides_better_than_chance(server):
    requests = AUTO | MORE_AUTO
    right, count = await decisions(server, requests), len(requests)
    # The coin only says whether to call, and is given the right tool. Never calling scores half.
    by_coin = sum(math.comb(count, score) for score in range(right, count + 1)) / 2**count
    print(f"Right decisions, default model: {right} of {count}; a coin's chance: {by_coin:.2g}")
    assert by_coin < 0.01


@pytest.mark.slow
async def test_a_larger_model_decides_well():
    with running("serve", "--port=0", f"--model={LARGER}") as server:
        right = await decisions(server.wait_ready())
    print(f"Right decisions, {LARGER}: {right} of 20")
    assert right >= 16


@pytest.mark.slow
async def test_a_tool_trained_model_uses_its_own_template():
    with running("serve", "--port=0", f"--model={TOOL_TRAINED}") as server:
        print(f"Right decisions, {TOOL_TRAINED}: {await decisions(server.wait_ready())} of 20")
        await round_trip(server, "What's the weather in Paris and in London?", ["Paris", "London"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("question", "word"),
    [
        ("What is the capital of Portugal?", "Lisbon"),
        ("Which river runs through Cairo?", "Nile"),
        ("How many people live in Tokyo?", "million"),
    ],
)
async def test_a_question_that_only_names_a_place_is_not_for_the_weather(
    cpu_server, question, word
):
    async with calling(cpu_server) as call:
        await call.update(tools=[WEATHER], output_modalities=["text"])
        done = await alone(call, question)
        assert not calls_in(done) and word in words_of(done)
