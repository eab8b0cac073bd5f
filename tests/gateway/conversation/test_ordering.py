"""Random client events, engine reports and timers must keep the protocol's ordering rules."""

import json
import random
from collections import deque

import pytest

from antiphon_gateway.dialects.beta import Beta
from antiphon_gateway.dialects.duplex import Duplex
from antiphon_gateway.dialects.ga import Ga
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode
from tests.support.scripted import WEATHER, Script
from tests.support.servers import check_event

WORDS = ["Hello.", "Mm-hmm.", "No, stop.", ""]
ANSWERS = {
    "session.update": "session.updated",
    "input_audio_buffer.clear": "input_audio_buffer.cleared",
    "conversation.item.retrieve": "conversation.item.retrieved",
    "conversation.item.delete": "conversation.item.deleted",
    "conversation.item.truncate": "conversation.item.truncated",
    "output_audio_buffer.clear": "output_audio_buffer.cleared",
}


class Engine:
    """Does anything that the link allows, at any time."""

    def __init__(self, call, rng):
        self.call, self.rng, self.seen = call, rng, 0
        self.restart()

    def restart(self):
        self.inputs, self.finals, self.jobs = deque(), deque(), {}
        self.turn, self.state, self.seen = 0, "quiet", len(self.call.commands)

    def busy(self):
        for command in self.call.commands[self.seen :]:
            if isinstance(command, link.Generate | link.Prefill):
                self.jobs[command.job] = [command, False]
            elif isinstance(command, link.InputCommand):
                self.inputs.append(command)
        self.seen = len(self.call.commands)
        return self.inputs or self.finals or self.jobs or self.state != "quiet"

    def step(self, winding_down=False):
        self.busy()
        moves = [self.take_input] * 3 * bool(self.inputs) + [self.work] * 3 * bool(self.jobs)
        moves += [self.transcribe] * bool(self.finals)
        moves += [self.hear] * (self.state != "quiet" or not winding_down)
        self.rng.choice(moves)()

    def take_input(self):
        command, report = self.inputs.popleft(), self.call.engine
        if isinstance(command, link.Sync):
            report(link.Synced)
        elif isinstance(command, link.Show | link.Recording):
            report(link.MediaRead, command.id, error=self.rng.choice([None, None, "Damaged"]))
        elif isinstance(command, link.Clear):
            self.turn, self.state = self.turn + 1, "quiet"
            self.take_input()  # its Sync comes next, with no audio between
        elif isinstance(command, link.Commit) and self.rng.random() < 0.7:
            self.end_turn(committed=True)

    def hear(self):
        report, chance = self.call.engine, self.rng.random()
        if self.state == "quiet":
            self.state = "speaking"
            report(link.SpeechBegan, 0)
        elif self.state == "speaking" and chance < 0.2:
            report(link.Partial, self.rng.choice(WORDS), "", 500)
        elif self.state == "speaking" and chance < 0.9:
            self.state = "paused"
            report(link.Transcript, self.turn, self.rng.choice(WORDS), final=False)
        elif self.state == "paused" and chance < 0.3:
            self.state = "speaking"
            report(link.SpeechResumed)
        else:
            self.end_turn(committed=False)

    def end_turn(self, committed):
        self.finals.append(self.turn)
        self.turn, self.state = self.turn + 1, "quiet"
        self.call.engine(link.TurnEnded, self.turn - 1, 900, 1.0, committed)

    def transcribe(self):
        words, failed = self.rng.choice(WORDS), self.rng.random() < 0.05
        self.call.engine(
            link.Transcript, self.finals.popleft(), words, True, "It failed." if failed else None
        )

    def work(self):
        job = self.rng.choice(list(self.jobs))
        (command, begun), report, chance = self.jobs[job], self.call.engine, self.rng.random()
        if isinstance(command, link.Prefill) or chance < 0.3:
            del self.jobs[job]
            code = ErrorCode.ENGINE_ERROR if begun else ErrorCode.CONTEXT_TOO_LONG
            if chance < 0.05:
                report(link.Ended, job, "failed", code=code)
            else:
                report(link.Ended, job, "done", cut_short=chance < 0.1)
        elif not begun:
            self.jobs[job][1] = True
            report(link.Prompted, job, self.rng.choice([10, 2_000]), 0, 0, 0)
        elif command.request.toolbox and chance < 0.5:
            report(link.Called, job, "get_weather", "{}")
        else:
            report(link.Words, job, " Word.", 1, 1_000)
            if command.request.speech:
                report(link.Sound, job, data=bytes(48_000))


def request(call, rng, number):
    def seen(*path):
        found = [event.get(path[0], {}).get(path[1]) for event in call.events[-40:]]
        return rng.choice([*filter(None, found), "unknown"])

    part = rng.choice(
        [{"type": "input_text", "text": "Hi."}, {"type": "input_image", "image_url": "AAAA"}]
    )
    item = {"type": "message", "role": "user", "content": [part]}
    output = {"type": "function_call_output", "call_id": seen("item", "call_id"), "output": "9"}
    vad = {
        **rng.choice([{"type": "semantic_vad"}, {"type": "server_vad", "idle_timeout_ms": 500}]),
        "interrupt_response": rng.random() < 0.7,
    }
    heard = {"turn_detection": rng.choice([None, vad, vad]), "transcription": {"model": "any"}}
    options = [
        {},
        {"conversation": "none"},
        {"input": [item, {"type": "item_reference", "id": seen("item", "id")}]},
        {"output_modalities": ["text"], "tool_choice": "required"},
    ]
    previous = rng.choice([None, None, "root", seen("item", "id")])
    kind, fields = rng.choice(
        [
            (
                "session.update",
                {"session": {"audio": {"input": heard}, "tools": rng.choice([[], [WEATHER]])}},
            ),
            ("input_audio_buffer.append", {"audio": "AAAAAAAA"}),
            ("input_video_buffer.append", {"image": "AAAA"}),
            ("input_audio_buffer.commit", {}),
            ("input_audio_buffer.clear", {}),
            ("output_audio_buffer.clear", {}),
            (
                "conversation.item.create",
                {
                    "item": {**rng.choice([item, output]), "id": f"mine{number}"},
                    "previous_item_id": previous,
                },
            ),
            ("conversation.item.retrieve", {"item_id": seen("item", "id")}),
            ("conversation.item.delete", {"item_id": seen("item", "id")}),
            ("conversation.item.truncate", {"item_id": seen("item", "id"), "audio_end_ms": 700}),
            (
                "response.create",
                {"response": {**rng.choice(options), "metadata": {"n": str(number)}}},
            ),
            ("response.create", {"response": {"metadata": {"n": str(number)}}}),
            ("response.cancel", {"response_id": rng.choice([None, seen("response", "id")])}),
            ("nonsense", {}),
        ]
    )
    return {"type": kind, "event_id": str(number), **fields}


def play(seed, dialect):
    rng, call, sent = random.Random(seed), Script(dialect=dialect, auto_sync=False), []
    engine = Engine(call, rng)
    sent.append({"type": "session.update", "session": {}, "event_id": "first"})
    call.raw(json.dumps(sent[0]))
    for number in range(400):
        chance = rng.random()
        if chance < 0.25:
            sent.append(request(call, rng, number))
            call.raw(json.dumps(sent[-1]))
        elif chance < 0.32:
            call.wait(rng.random() * 2)
        elif chance < 0.35:
            call.reading = rng.random() < 0.7
            call.read()
        elif chance < 0.355:
            call.detach()
            engine.restart()
            call.attach()
        else:
            engine.step()
    call.reading = True
    call.read()
    while engine.busy():
        engine.step(winding_down=True)
    return sent, call.events


def check_responses(events):
    """Each ends once, with its items ended, and nothing of it follows."""
    running, ended = {}, set()
    for event in events:
        kind, response = event["type"], event.get("response", {})
        key = response.get("id", event.get("response_id"))
        if kind == "response.created":
            assert key not in running and key not in ended
            running[key] = {"own": response["conversation_id"], "open": None, "items": []}
            assert sum(bool(each["own"]) for each in running.values()) <= 1
        elif kind == "response.done":
            state = running.pop(key)
            assert state["open"] is None and response["status"] != "in_progress"
            assert [item["id"] for item in response["output"]] == state["items"]
            ended.add(key)
        elif kind == "response.output_item.added":
            state = running[key]
            assert state["open"] is None and event["output_index"] == len(state["items"])
            state["open"] = event["item"]["id"]
        elif kind == "response.output_item.done":
            assert running[key]["open"] == event["item"]["id"]
            running[key]["items"].append(event["item"]["id"])
            running[key]["open"] = None
        elif kind.startswith("response.") and key:
            assert running[key]["open"] == event["item_id"]
    assert not running


def check_items(events):
    """A client that follows the events has the same order of items as the server."""
    items, speaking, owed = [], None, set()
    for event in events:
        kind = event["type"]
        if kind in ("conversation.item.added", "conversation.item.created"):
            assert event["item"]["id"] not in items
            previous = event["previous_item_id"]
            items.insert(items.index(previous) + 1 if previous else 0, event["item"]["id"])
        elif kind == "conversation.item.done":
            at = items.index(event["item"]["id"])
            assert event["previous_item_id"] == (items[at - 1] if at else None)
        elif kind == "conversation.item.deleted":
            items.remove(event["item_id"])
        elif kind == "input_audio_buffer.speech_started":
            assert speaking is None
            speaking = event["item_id"]
        elif kind == "input_audio_buffer.speech_stopped":
            assert speaking == event["item_id"]
            speaking, owed = None, owed | {speaking}
        elif kind == "input_audio_buffer.cleared":
            speaking = None
        elif kind == "input_audio_buffer.committed":
            owed.discard(event["item_id"])
    assert speaking is None and not owed


def check_answers(sent, events):
    """Every request gets its answer or one error, and never both."""
    refused = [event["error"]["event_id"] for event in events if event["type"] == "error"]
    assert len(set(refused)) == len(refused) and set(refused) <= {e["event_id"] for e in sent}
    granted = [event for event in sent if event["event_id"] not in refused]
    kinds = [event["type"] for event in events]

    def asked(kind):
        return [event for event in granted if event["type"] == kind]

    assert not asked("nonsense")
    for kind, answer in ANSWERS.items():
        assert kinds.count(answer) == len(asked(kind)), kind
    created = [e["response"]["metadata"] for e in events if e["type"] == "response.created"]
    assert list(filter(None, created)) == [
        e["response"]["metadata"] for e in asked("response.create")
    ]
    added = [
        e["item"]["id"] for e in events if e["type"].endswith(("n.item.added", "item.created"))
    ]
    mine = [e["item"]["id"] for e in asked("conversation.item.create")]
    assert [each for each in added if each.startswith("mine")] == mine
    ends = [e["response"]["status_details"] or {} for e in events if e["type"] == "response.done"]
    cancelled = sum(details.get("reason") == "client_cancelled" for details in ends)
    cancels = len(asked("response.cancel"))
    assert cancels <= cancelled <= cancels + len(asked("output_audio_buffer.clear"))


@pytest.mark.parametrize("dialect", [Ga, Beta, Duplex])
@pytest.mark.parametrize("seed", range(30))
def test_the_ordering_rules_hold(seed, dialect):
    sent, events = play(seed, dialect)
    assert len({event["event_id"] for event in events}) == len(events) > 100
    check_responses(events)
    check_items(events)
    check_answers(sent, events)
    for event in events if dialect is Ga else ():
        check_event(event)
