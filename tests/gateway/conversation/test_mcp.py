"""MCP in the conversation, with the test in the place of the servers."""

import json

import msgspec
import pytest

from antiphon_gateway.conversation.mcp.calls import McpOutcome, McpRequest
from antiphon_gateway.conversation.state.outbox import RequestDropped
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.dialects.beta import Beta
from antiphon_gateway.dialects.duplex import Duplex
from antiphon_protocol import limits, link
from antiphon_protocol.items import McpListedTool, McpProtocolError
from antiphon_protocol.server_events import ServerEvent
from tests.support.scripted import WEATHER, Script
from tests.support.servers import check_event

POLICY = Policy(mcp_servers=("home", "work"))
HOME = {"type": "mcp", "server_label": "home"}
TRUSTED = HOME | {"require_approval": "never"}
TOOLS = [
    McpListedTool("get_weather", WEATHER["parameters"], "Weather.", {"readOnlyHint": True}),
    McpListedTool("unlock", {"type": "object"}),
]
PARIS, UNLOCK = ("get_weather", {"city": "Paris"}), ("unlock", {})
DOWN = McpProtocolError(-32000, "It is down.")


class Session(Script):
    def __init__(self, *tools, listed=True, **how):
        super().__init__(policy=POLICY, **how)
        self.update(tools=tools)
        for request in self.requests if listed else ():
            self.request_ended(McpOutcome(request.id, tools=TOOLS))

    @property
    def requests(self):
        return self.noticed(McpRequest)

    @property
    def called(self):
        return [(each.server, each.tool) for each in self.requests if each.tool]

    @property
    def offered(self):
        box = self.last(link.Generate).request.toolbox
        return [tool.name for tool in box.tools] if box else []

    def reply(self, **outcome):
        self.request_ended(McpOutcome(self.requests[-1].id, **outcome))

    def ask(self, *calls, **response):
        self.write("Weather?")
        self.send("response.create", response=response)
        if calls:
            self.calls(*calls)

    def items(self, kind):
        return [e["item"] for e in self.of("conversation.item.done") if e["item"]["type"] == kind]

    def approve(self, approve=True, **fields):
        request = self.items("mcp_approval_request")[-1]["id"]
        item = {"type": "mcp_approval_response", "approval_request_id": request, "approve": approve}
        self.send("conversation.item.create", item=item | fields, previous_item_id=request)

    def uses(self):
        parts = (part for message in self.context() for part in message)
        return [(part.name, part.output) for part in parts if isinstance(part, link.ToolUse)]

    def check(self):
        """OpenAI's SDK and our own client can both read every event."""
        for event in self.events:
            msgspec.json.decode(json.dumps(check_event(event)), type=ServerEvent)


def test_a_listing_and_a_call_come_in_order_and_the_client_asks_for_the_answer():
    call = Session(TRUSTED)
    assert call.types() == [
        "session.updated",
        "conversation.item.added",
        "mcp_list_tools.in_progress",
        "mcp_list_tools.completed",
        "conversation.item.done",
    ]
    call.ask(PARIS)
    assert call.requests[-1].arguments == '{"city": "Paris"}'
    call.reply(output="Sunny")
    assert call.types()[7:] == [
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.mcp_call_arguments.delta",
        "response.mcp_call_arguments.done",
        "response.mcp_call.in_progress",
        "response.done",
        "response.mcp_call.completed",
        "conversation.item.done",
        "response.output_item.done",
    ]
    assert call.one("response.done")["response"]["output"][0]["output"] is None
    assert call.events[-1]["item"]["output"] == "Sunny"
    call.send("response.create")
    assert call.uses() == [("get_weather", "Sunny")]
    call.check()


def test_a_session_that_declares_none_hears_nothing_of_mcp():
    call = Session(WEATHER)
    call.ask(PARIS)
    assert not call.requests and "mcp" not in json.dumps(call.events)


def test_only_a_draft_that_is_released_calls_its_tool():
    def draft(words):
        call.speak(words)
        job = call.last(link.Generate).job
        call.engine(link.Called, job, "unlock", "{}")
        call.engine(link.Ended, job, "done", 9)

    call = Session(TRUSTED)
    draft("Unlock the door.")
    assert call.offered == ["get_weather", "unlock"] and not call.called
    call.end_turn("Unlock the door. No, don't.")
    call.answer("Fine.")
    assert not call.called
    draft("Now do.")
    jobs = len(call.all(link.Generate))
    call.end_turn("Now do.")
    assert call.called == [("home", "unlock")] and len(call.all(link.Generate)) == jobs


def test_a_cancelled_response_calls_nothing():
    call = Session(TRUSTED)
    call.ask()
    call.engine(link.Called, call.last(link.Generate).job, "unlock", "{}")
    call.send("response.cancel")
    assert not call.called


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"server_url": "https://example.com/mcp"}, "server_url"),
        ({"connector_id": "connector_gmail"}, "connector_id"),
        ({"tunnel_id": "tunnel_1"}, "tunnel_id"),
        ({"headers": {"X-Key": "secret"}}, "headers"),
        ({"authorization": "secret"}, "authorization"),
        ({"server_label": "elsewhere"}, "server_label"),
        ({"server_label": ["home"]}, "server_label"),
        ({"server_label": "work"}, "server_label"),
        ({"require_approval": "sometimes"}, "require_approval"),
        ({"allowed_tools": "unlock"}, "allowed_tools"),
    ],
)
def test_a_bad_declaration_is_refused_and_nothing_is_contacted(fields, param):
    call, tools = Session(), [HOME | {"server_label": "work"}, HOME | fields]
    call.update(tools=tools)
    assert call.refusal() == ("invalid_value", f"session.tools[1].{param}")
    call.send("response.create", response={"tools": tools})
    assert call.refusal() == ("invalid_value", f"response.tools[1].{param}")
    assert not call.requests and "secret" not in json.dumps(call.events)


@pytest.mark.parametrize(
    ("allowed", "names"),
    [
        (["unlock", "other"], ["unlock"]),
        ([], []),
        ({"read_only": True}, ["get_weather"]),
        ({"read_only": True, "tool_names": ["unlock"]}, []),
    ],
)
def test_allowed_tools_limit_the_list_and_the_model(allowed, names):
    call = Session(HOME | {"allowed_tools": allowed})
    call.ask()
    assert [tool["name"] for tool in call.items("mcp_list_tools")[0]["tools"]] == names
    assert call.offered == names


@pytest.mark.parametrize(
    ("rule", "at_once"),
    [
        (None, []),
        ("always", []),
        ("never", ["get_weather", "unlock"]),
        ({"never": {"read_only": True}}, ["get_weather"]),
        ({"never": {}, "always": {"tool_names": ["get_weather"]}}, ["unlock"]),
    ],
)
def test_which_calls_need_approval(rule, at_once):
    call = Session(HOME | {"require_approval": rule})
    call.ask(PARIS, UNLOCK)
    assert [tool for _, tool in call.called] == at_once
    assert len(call.items("mcp_approval_request")) == 2 - len(at_once)


def test_an_approved_call_runs_once():
    call = Session(HOME)
    call.ask(UNLOCK)
    call.approve()
    call.approve()
    assert call.refusal() == ("invalid_value", "item.approval_request_id")
    assert call.called == [("home", "unlock")] and len(call.items("mcp_approval_response")) == 1
    call.reply(output="Open")
    request = call.items("mcp_approval_request")[0]
    assert call.items("mcp_call")[0]["approval_request_id"] == request["id"]
    call.send("response.create")
    assert call.uses() == [("unlock", "Open")] and len(call.context()) == 2
    call.check()


def test_the_model_reads_why_a_call_was_rejected_or_failed():
    call = Session(HOME)
    call.ask(UNLOCK)
    call.approve(False, reason="Not at night.")
    assert not call.called
    call.ask(PARIS)
    call.approve()
    call.reply(error=DOWN)
    call.send("response.create")
    (_, rejected), (_, failed) = call.uses()
    assert "Not at night." in rejected and DOWN.message in failed
    assert len(call.of("response.mcp_call.failed")) == 2
    assert call.items("mcp_call")[1]["error"] == msgspec.to_builtins(DOWN)
    call.check()


@pytest.mark.parametrize(
    "item",
    [
        {"type": "mcp_call", "server_label": "home", "name": "unlock", "arguments": "{}"},
        {"type": "mcp_approval_request", "server_label": "home", "name": "a", "arguments": "{}"},
        {"type": "mcp_list_tools", "server_label": "home", "tools": []},
    ],
)
def test_a_client_cannot_make_the_servers_items(item):
    call = Session(TRUSTED)
    call.send("conversation.item.create", item=item)
    assert call.refusal() == ("invalid_value", "item.type") and not call.called


def test_tools_of_one_name_each_reach_their_owner():
    call = Session(TRUSTED, TRUSTED | {"server_label": "work"}, WEATHER, {"name": "work_unlock"})
    call.ask()
    assert call.offered == [
        *("get_weather", "work_unlock"),
        *("home_get_weather", "unlock"),
        *("work_get_weather", "work_unlock_2"),
    ]
    assert len(call.calls(PARIS, ("home_get_weather", {}), ("work_unlock_2", {}))) == 1
    assert call.called == [("home", "get_weather"), ("work", "unlock")]


@pytest.mark.parametrize(
    ("choice", "offered"),
    [
        (HOME, ["home_get_weather", "unlock"]),
        (HOME | {"name": "get_weather"}, ["home_get_weather"]),
        ({"type": "function", "name": "get_weather"}, ["get_weather"]),
        (HOME | {"name": "other"}, None),
        ({"type": "function", "name": "unlock"}, None),
    ],
)
def test_tool_choice(choice, offered):
    call = Session(HOME, WEATHER)
    call.ask(tool_choice=choice)
    if offered:
        assert call.offered == offered and call.last(link.Generate).request.toolbox.required
    else:
        error = call.one("response.done")["response"]["status_details"]["error"]
        assert error["code"] == "invalid_tool_choice" and choice["name"] in error["message"]


@pytest.mark.parametrize("response", [{"tools": [HOME]}, {"tool_choice": "required"}])
def test_only_a_response_that_needs_a_listing_waits_for_it(response):
    call = Session(HOME, listed=False)
    call.ask()
    assert call.offered == []
    call.answer("Hello.")
    call.ask(**response)
    assert len(call.all(link.Generate)) == 1
    call.reply(tools=TOOLS)
    assert call.offered == ["get_weather", "unlock"] and len(call.requests) == 1


def test_a_response_may_declare_a_server_or_name_the_sessions():
    call = Session(TRUSTED | {"allowed_tools": ["unlock"]})
    call.ask(UNLOCK, tools=[HOME])
    assert call.offered == ["unlock"] and call.called == [("home", "unlock")]
    call.ask(tools=[TRUSTED | {"server_label": "work"}], conversation="none")
    call.reply(tools=TOOLS)
    call.engine(link.Called, job := call.last(link.Generate).job, "unlock", "{}")
    call.engine(link.Ended, job, "done", 9)
    call.reply(output="Open")
    assert call.events[-1]["item"]["output"] == "Open" and not call.items("mcp_call")
    call.check()


def test_a_failed_listing_gives_its_cause_and_is_tried_when_declared_again():
    call = Session(HOME, WEATHER, listed=False)
    call.reply(error=DOWN)
    assert call.one("mcp_list_tools.failed")["error"]["message"] == DOWN.message
    call.update(instructions="Be brief.")
    call.ask()
    assert call.offered == ["get_weather"] and len(call.requests) == 1
    call.update(tools=[HOME])
    call.reply(tools=TOOLS)
    call.update(tools=[TRUSTED])
    assert len(call.requests) == 2
    call.check()


def test_a_long_list_must_be_narrowed():
    many = [McpListedTool(f"tool {number}", {}) for number in range(limits.TOOLS + 1)]
    call = Session(HOME, listed=False)
    call.reply(tools=many)
    assert "allowed_tools" in call.one("mcp_list_tools.failed")["error"]["message"]
    call.update(tools=[TRUSTED | {"allowed_tools": ["tool 7"]}])
    call.reply(tools=many)
    call.ask(("tool_7", {}))
    assert call.offered == ["tool_7"] and call.called == [("home", "tool 7")]


@pytest.mark.parametrize("reply_has_begun", [True, False])
def test_an_output_that_comes_during_another_turn_is_read_last(reply_has_begun):
    call = Session(TRUSTED)
    call.ask(PARIS)
    call.speak("Are you there?")
    call.end_turn("Are you there?")
    assert call.uses() == [("get_weather", None)]
    if reply_has_begun:
        call.answer("Yes.")
    call.reply(output="Sunny")
    if not reply_has_begun:
        call.answer("Yes.")
    call.send("response.create")
    assert call.context()[-1][1] == "Yes." and call.context()[-1][-1].output == "Sunny"


def test_a_response_that_has_yet_to_start_does_not_lose_a_call_that_ends():
    call = Session(TRUSTED)
    call.ask(UNLOCK)
    unlocking = call.requests[-1]
    call.ask(tools=[HOME, HOME | {"server_label": "work"}])
    call.request_ended(McpOutcome(unlocking.id, "Open"))
    call.reply(tools=TOOLS)
    assert len(call.all(link.Generate)) == 2 and [name for name, _ in call.uses()] == ["unlock"]


def test_long_listings_cost_the_conversation_nothing():
    wordy = [McpListedTool(name, {}, "word " * 12_000) for name in "abcd"]
    call = Session()
    call.write("My name is Bo.")
    for number in range(6):
        call.update(tools=[HOME | {"allowed_tools": [*"abcd", str(number)]}])
        call.reply(tools=wordy)
    call.send("response.create")
    assert call.of("conversation.item.deleted") and call.context() == [("user", "My name is Bo.")]
    call.answer("Hello, Bo.", prompt_tokens=60_000)
    call.ask()
    call.answer("Sunny.", prompt_tokens=60_020)
    assert not call.all(link.Generate, aside=True)  # no summary


def test_a_call_outlives_its_engine_but_a_deleted_one_is_not_read():
    call = Session(TRUSTED)
    call.ask(PARIS, UNLOCK)
    call.send("conversation.item.delete", item_id=call.requests[-1].id)
    call.detach()
    call.reply(output="Open")
    call.request_ended(McpOutcome(call.requests[-2].id, "Sunny"))
    call.attach()
    call.send("response.create")
    assert call.uses() == [("get_weather", "Sunny")]


def test_open_calls_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MCP_CALLS", 2)
    call = Session(HOME | {"require_approval": {"never": {"read_only": True}}})
    call.ask(PARIS, UNLOCK)
    call.ask(PARIS, PARIS)
    assert call.noticed(RequestDropped) == [RequestDropped(call.requests[1].id)]
    assert [item["name"] for item in call.items("mcp_call")] == ["get_weather", "unlock"]
    call.approve()
    assert call.refusal() == ("invalid_value", "item.approval_request_id")


def test_a_listing_does_not_come_between_a_turn_and_its_frame():
    call = Session()
    frame = call.show()
    call.write("What is this?")
    call.update(tools=[HOME])
    call.send("conversation.item.retrieve", item_id=call.requests[0].id)
    assert call.one("conversation.item.retrieved")["item"]["type"] == "mcp_list_tools"
    call.send("response.create")
    assert call.context() == [("user", frame, "What is this?")]


def test_the_tools_in_a_client_secret_are_listed_once():
    call = Script(policy=POLICY, tools=[HOME])
    call.detach()
    call.attach()
    assert [request.server for request in call.noticed(McpRequest)] == ["home"]


@pytest.mark.parametrize("dialect", [Beta, Duplex])
def test_the_other_dialects_carry_a_call(dialect):
    call = Session(TRUSTED, dialect=dialect)
    call.ask(PARIS)
    call.reply(output="Sunny")
    assert call.one("response.output_item.done")["item"]["output"] == "Sunny"
