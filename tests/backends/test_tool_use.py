"""What every back end must do, with the real weights of a model that was trained on tools."""

import json

from tests.server.test_tool_use import TOOL_TRAINED, alone, calls_in, round_trip
from tests.support.requests import HOUSEHOLD
from tests.support.servers import calling

MODEL = TOOL_TRAINED


async def test_a_spoken_request_makes_two_calls_and_the_answer_uses_both(server):
    await round_trip(server, "What's the weather in Paris and in London?", ["Paris", "London"])


async def test_every_tool_choice(server):
    async with calling(server) as call:
        await call.update(tools=HOUSEHOLD, output_modalities=["text"], max_output_tokens=80)

        async def made(text, **response):
            calls = calls_in(await alone(call, text, **response))
            return [(each["name"], json.loads(each["arguments"])) for each in calls]

        heating, both = (
            ("set_thermostat", {"degrees": 20}),
            "Set the heating to 20, and call Maria.",
        )
        assert await made(both, parallel_tool_calls=False) == [heating]
        assert await made(both, tool_choice="none", max_output_tokens=5) == []
        assert await made("What is the square root of 81?", max_output_tokens=12) == []
        assert await made("Call Maria.", tool_choice="required")
        choice = {"type": "function", "name": "call_contact"}
        assert await made(both, tool_choice=choice) == [("call_contact", {"person": "Maria"})]
