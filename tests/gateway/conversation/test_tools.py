import pytest

from antiphon_protocol import link
from tests.support.scripted import WEATHER, Script
from tests.support.servers import check_event

CLOCK = {"type": "function", "name": "get_time"}
PARIS, ROME = ("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Rome"})


@pytest.fixture
def call():
    call = Script(tools=[WEATHER, CLOCK])
    call.write("Weather?")
    call.events.clear()
    call.send("response.create")
    return call


def test_a_spoken_item_and_two_calls_come_in_the_specified_order(call):
    call.answer("One moment.", end=False)
    call.calls(PARIS, ROME)
    one_call = [
        "response.output_item.added",
        "conversation.item.added",
        "response.function_call_arguments.delta",
        "response.function_call_arguments.done",
        "conversation.item.done",
        "response.output_item.done",
    ]
    assert call.types()[-14:] == ["response.output_item.done", *one_call * 2, "response.done"]
    added = call.of("response.output_item.added")
    assert [event["output_index"] for event in added] == [0, 1, 2]
    assert (added[1]["item"]["status"], added[1]["item"]["arguments"]) == ("in_progress", "")
    response = call.one("response.done")["response"]
    assert [item["status"] for item in response["output"]] == ["completed"] * 3
    assert response["output"][2]["arguments"] == '{"city": "Rome"}'
    assert all(len(item["call_id"]) <= 32 for item in response["output"][1:])
    for event in call.events:
        check_event(event)


def test_a_cancelled_response_sends_no_call(call):
    call.engine(link.Called, call.last(link.Generate).job, "get_time", "{}")
    call.send("response.cancel")
    assert call.types() == ["response.created", "response.done"]


def test_an_output_that_comes_after_another_turn_is_paired_with_its_call(call):
    [call_id] = call.calls(PARIS)
    call.speak("Are you there?")
    call.end_turn("Are you there?")
    running = link.ToolUse(call_id, "get_weather", '{"city": "Paris"}', None)
    assert call.context() == [
        ("user", "Weather?"),
        ("assistant", running),
        ("user", "Are you there?"),
    ]
    call.answer("Yes.")
    call.output(call_id, "Sunny")
    call.send("response.create")
    answered = link.ToolUse(call_id, "get_weather", '{"city": "Paris"}', "Sunny")
    assert call.context() == [
        ("user", "Weather?", "Are you there?"),
        ("assistant", "Yes.", answered),
    ]


def test_history_can_be_replayed_as_items_and_an_unknown_call_is_refused():
    call = Script()
    call.output("call_1", "Sunny")
    assert call.refusal() == ("invalid_tool_call_id", "item.call_id")
    item = {"type": "function_call", "id": "a", "call_id": "call_1", "name": "f", "arguments": "{}"}
    call.send("conversation.item.create", item=item)
    call.output("call_1", "Sunny")
    call.send("conversation.item.delete", item_id="a")
    call.send("response.create")
    assert call.context() == [("assistant", link.ToolUse("call_1", "f", "{}", "Sunny"))]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, (["get_weather", "get_time"], False, True)),
        ({"tool_choice": "none"}, None),
        ({"tools": []}, None),
        ({"tool_choice": "required"}, (["get_weather", "get_time"], True, True)),
        ({"tool_choice": {"type": "function", "name": "get_time"}}, (["get_time"], True, False)),
        ({"tools": [CLOCK], "parallel_tool_calls": False}, (["get_time"], False, False)),
    ],
)
def test_each_tool_choice(overrides, expected):
    call = Script(tools=[WEATHER, CLOCK])
    call.send("response.create", response=overrides)
    box = call.last(link.Generate).request.toolbox
    assert (box and ([tool.name for tool in box.tools], box.required, box.parallel)) == expected


@pytest.mark.parametrize("choice", ["required", {"type": "function", "name": "other"}])
def test_a_choice_that_cannot_be_met_fails_its_response(choice):
    call = Script()
    call.send("response.create", response={"tool_choice": choice})
    assert call.types() == ["response.created", "response.done"]
    assert call.events[1]["response"]["status_details"]["error"]["code"] == "invalid_tool_choice"


@pytest.mark.parametrize(
    ("tools", "refusal"),
    [
        ([{"type": "function", "function": CLOCK}], ("missing_required_parameter", "[0].name")),
        ([CLOCK, CLOCK], ("invalid_value", "[1].name")),
        ([{"name": 'a"b'}], ("invalid_value", "[0].name")),
        ([{"name": "a", "parameters": "{}"}], ("invalid_value", "[0].parameters")),
        ([{"type": "web_search"}], ("invalid_value", "[0].type")),
    ],
)
def test_a_bad_tool_is_named(tools, refusal):
    call = Script()
    call.update(tools=tools)
    assert call.refusal() == (refusal[0], f"session.tools{refusal[1]}")
