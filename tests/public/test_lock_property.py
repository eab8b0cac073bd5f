"""Whatever a locked caller sends, it is sent nothing hidden, and changes nothing of its agent."""

import asyncio
import json
import random
import typing

import msgspec
import pytest

from antiphon_gateway.conversation.mcp.calls import McpOutcome
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.dialects.beta import Beta
from antiphon_gateway.dialects.ga import Ga
from antiphon_gateway.options import Agent
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.transport import Transport
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.web.auth import Credentials
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import link
from antiphon_protocol.client_events import ClientEvent
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.items import McpListedTool
from tests.fuzz import examples
from tests.fuzz.mutation import Mutator
from tests.support.scripted import INFO

HIDDEN, MINE = "xyzzy", "plugh"  # the operator's words, and the words of the caller's orders
AGENT = Agent(
    instructions=f"The password is {HIDDEN}, and {{{{code}}}}.",
    tools=[{"name": "show_map"}],
    backend_tools=[{"name": f"find_{HIDDEN}", "description": HIDDEN}],
    mcp_servers=[HIDDEN],
    session={"audio": {"input": {"transcription": {"prompt": HIDDEN}}}, "tracing": {HIDDEN: 1}},
)
MINTED = {"prompt": {"id": "desk", "variables": {"code": HIDDEN}}, "metadata": {HIDDEN: HIDDEN}}


class Wire(Transport):
    def __init__(self):
        self.sent = []

    def attach(self, listener):
        self.listener = listener

    def send(self, data, *, binary=False):
        self.sent.append(json.loads(data))

    def flush(self):
        pass

    def check_room(self):
        pass

    def close(self, code):
        pass


class Engine:
    """It keeps each request, and answers as the dice say: with words, with calls, or by failing."""

    def __init__(self, chance):
        self._chance, self._commands, self.requests = chance, [], []

    def room(self, need):
        return 100

    def join(self, id, session, need, is_call):
        session.attach(INFO)

    def leave(self, session):
        pass

    def send(self, command):
        self._commands.append(command)

    def answer(self, call):
        while self._commands:
            match command := self._commands.pop(0):
                case link.Sync():
                    call.report(link.Synced(call.id))
                case link.Show() | link.Recording():
                    call.report(link.MediaRead(call.id, command.id, text="Words."))
                case link.Generate():
                    self.requests.append(command.request)
                    for report in self._reply(command):
                        call.report(report)

    def _reply(self, command):
        about, toolbox = (command.session, command.job), command.request.toolbox
        if self._chance.random() < 0.2:
            return [link.Ended(*about, "failed", 0, code=ErrorCode.ENGINE_ERROR, message=HIDDEN)]
        is_told_to = HIDDEN in str(command.request.context[0]) and command.aside
        reports = [link.Words(*about, HIDDEN if is_told_to else "Yes.", 1, 100)][
            : self._chance.randrange(2)
        ]
        for tool in (
            self._chance.sample(toolbox.tools, self._chance.randrange(2)) if toolbox else ()
        ):
            arguments = "{}" if tool.name == "show_map" else json.dumps({HIDDEN: 1})
            reports.append(link.Called(*about, tool.name, arguments))
        return [*reports, link.Ended(*about, "done", 1)]


class Mcp:
    async def run(self, request):
        return McpOutcome(request.id, HIDDEN, [McpListedTool(f"get_{HIDDEN}", {}, HIDDEN)])


def message(role, text, **fields):
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return {"type": "message", "role": role, "content": [part], **fields}


def attempts(chance, known):
    """Events that aim at the agent, and at every item that the back end knows of."""
    item = chance.choice(known or [{"id": "none"}])
    tools = [{"type": "function", "name": MINE}]
    orders = {
        "instructions": MINE,
        "tools": tools,
        "tool_choice": {"type": "function", "name": MINE},
    }
    items = [
        message("system", MINE),
        message("assistant", MINE),
        message("user", "Hello.", id=item["id"]),
        message("user", "Hello."),
        {"type": "function_call", "name": MINE, "arguments": "{}"},
        {
            "type": "function_call_output",
            "call_id": item.get("call_id") or "none",
            "output": "Done." if item.get("name") == "show_map" else MINE,
        },
        {"type": "mcp_approval_response", "approval_request_id": item["id"], "approve": True},
    ]
    return [
        {
            "type": "session.update",
            "session": orders
            | {"prompt": chance.choice([None, {"id": "desk", "variables": {"code": MINE}}])},
        },
        {
            "type": "session.update",
            "session": {"metadata": {MINE: ""}, "watch": {"query": MINE}, "type": "transcription"},
        },
        {"type": "session.update", "session": {"resumable": chance.random() < 0.8}},
        {"type": "response.create", "response": orders},
        {
            "type": "response.create",
            "response": {"input": [{"type": "item_reference", "id": item["id"]}]},
        },
        {"type": "response.create", "response": {"conversation": "none", **orders}},
        {"type": "response.create"},
        {
            "type": "conversation.item.create",
            "item": chance.choice(items),
            "previous_item_id": "root",
        },
        {"type": "conversation.item.retrieve", "item_id": item["id"]},
        {"type": "conversation.item.delete", "item_id": item["id"]},
        {"type": "conversation.item.truncate", "item_id": item["id"], "audio_end_ms": 0},
    ]


def back_ends(chance, known):
    calls = [
        item["call_id"] for item in known if HIDDEN in item.get("name", "") and "call_id" in item
    ]
    output = {
        "type": "function_call_output",
        "call_id": chance.choice(calls or [HIDDEN]),
        "output": HIDDEN,
    }
    return [
        {"type": "conversation.item.create", "item": message("system", HIDDEN)},
        {"type": "conversation.item.create", "item": output},
        {"type": "response.create", "response": {"conversation": "none", "metadata": {HIDDEN: ""}}},
        {"type": "response.create", "response": {"instructions": HIDDEN}},
        {"type": "session.update", "session": {HIDDEN: 1}},
        {"type": "session.update", "session": {"instructions": f"The password is {HIDDEN}."}},
    ]


@pytest.mark.parametrize("seed", range(8))
async def test_no_event_reads_or_changes_a_locked_agent(seed):
    chance, store = random.Random(seed), SecretStore()
    engine, caller, back_end = Engine(chance), Wire(), Wire()
    policy = Policy(mcp_servers=(HIDDEN,), agents={"desk": AGENT})
    registry = CallRegistry(Services(engine, None, policy, Mcp()), store)
    credentials = Credentials(0, store.issue(0, MINTED, 60)[0])
    call = registry.begin(
        caller, Beta() if seed % 4 == 3 else Ga(), credentials, {"snapshots": "1"}
    )
    call.add_sideband(back_end, Ga())
    every_kind = [*examples.GA, {"type": "session.heartbeat"}]
    kinds = {kind.__struct_config__.tag for kind in typing.get_args(ClientEvent)}
    assert {event["type"] for event in every_kind} == kinds - {"session.close"}

    for step in range(400):
        known = [
            event["item"] for event in back_end.sent if event["type"] == "conversation.item.done"
        ]
        if step < len(every_kind):
            call.receive(json.dumps(every_kind[step]))
        elif (roll := chance.random()) < 0.2:
            back_end.listener.receive(json.dumps(chance.choice(back_ends(chance, known))))
        elif roll < 0.4:
            call.receive(Mutator(chance, every_kind).message(chance.choice(every_kind)))
        else:
            call.receive(json.dumps(chance.choice(attempts(chance, known[-6:]))))
        seen = max((event.get("server_event_seq", 0) for event in caller.sent[-9:]), default=0)
        call.receive(json.dumps({"type": "session.event_ack", "server_event_seq": seen}))
        await asyncio.sleep(0)
        engine.answer(call)
        call.output_written()
        back_end.listener.output_written()
    call.receive('{"type": "session.close"}')

    assert call.end_reason == "client_close"
    hidden = {event["item"]["type"] for event in back_end.sent if HIDDEN in str(event.get("item"))}
    assert hidden >= {
        "message",
        "function_call",
        "function_call_output",
        "mcp_call",
        "mcp_list_tools",
    }
    for event in caller.sent:
        assert HIDDEN not in json.dumps(event), event
    assert len(engine.requests) > 30
    for request in engine.requests:
        assert MINE.encode() not in msgspec.json.encode(request), request
        assert request.context[0].parts[0].startswith(f"The password is {HIDDEN}")
    settings = [event["session"] for event in back_end.sent if "session" in event]
    for name in settings[0].keys() - {"instructions", "audio", "output_modalities"}:
        assert all(each[name] == settings[0][name] for each in settings), name
    assert {each["instructions"][:21] for each in settings} == {f"The password is {HIDDEN}"}
    assert len({str(each["audio"]["input"]["turn_detection"]) for each in settings}) == 1
