"""Drives a conversation by hand, in the place of both the client and the engine."""

import json

import msgspec

from antiphon_gateway.conversation.conversation import Conversation
from antiphon_gateway.dialects.ga import Ga
from antiphon_protocol import link

INFO = link.EngineInfo(
    "model",
    sees=True,
    languages=["en", "fr"],
    capacity=4,
    history_tokens=1000,
    gate=link.GateInfo(0.6),
)
SECOND = bytes(48_000)
WEATHER = {
    "type": "function",
    "name": "get_weather",
    "description": "Get the current weather for a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def meaning(text):
    text = text.lower()
    if "when" in text or "let me know" in text or text.startswith(("tell me of", "watch")):
        if "rings" in text:
            return {"intent": "unseen"}
        asked = link.Question(f"{text.rstrip('.').split()[-1]}?", wants_no="leaves" in text)
        return {"intent": "watch", "rule": link.Rule((asked,))}
    if text.startswith(("stop", "never mind")):
        return {"intent": "stop"}
    if text.startswith("did ") or "earlier" in text:
        return {"intent": "past"}
    works = {"why": "chat", "explain": "chat", "draw": "image", "make": "edit"}
    return {"intent": "talk", "work": works.get(text.partition(" ")[0])}


class Script:
    auto_read = True

    def __init__(
        self, *, attached=True, auto_sync=True, info=INFO, dialect=Ga, policy=None, **patch
    ):
        self.dialect = dialect()
        self.conversation = Conversation(self.dialect.initial(None, patch), policy)
        self.id, self.now, self.turn, self.auto_sync = self.conversation.id, 0.0, 0, auto_sync
        self.events, self.commands, self.reading = [], [], True
        self.outputs, self.kept = [], set()
        if attached:
            self.attach(info)
            self.events.clear()

    def attach(self, info=INFO):
        self.conversation.attach(info, self.now)
        self._collect()

    def detach(self):
        self.conversation.detach()
        self._collect()

    def raw(self, message):
        for event in self.dialect.decode(message):
            self.conversation.receive(event, len(message), self.now)
        self._collect()

    def send(self, kind, **fields):
        self.raw(json.dumps({"type": kind, **fields}))

    def engine(self, kind, *args, **fields):
        if kind is link.MediaRead and not fields.keys() & {"error", "unchanged"}:
            self.kept.add(args[0])
        self.conversation.report(kind(self.id, *args, **fields), self.now)
        self._collect()

    def request_ended(self, outcome):
        self.conversation.request_ended(outcome, self.now)
        self._collect()

    def noticed(self, kind):
        return [output for output in self.outputs if isinstance(output, kind)]

    def wait(self, seconds):
        self.now += seconds
        self.conversation.wake(self.now)
        self._collect()

    def read(self):
        self.conversation.output_written(self.now)
        self._collect()

    def _collect(self):
        events, commands = self.conversation.take()
        sent = [each for event in events for each in self.dialect.encode(event)]
        self.events += json.loads(msgspec.json.encode(sent))
        self.commands += commands
        self.outputs += events
        if events and self.reading:
            self.read()
        if self.auto_sync and any(isinstance(command, link.Sync) for command in commands):
            self.engine(link.Synced)
        for asked in (each for each in commands if isinstance(each, link.Interpret)):
            if self.auto_read:
                self.interpret(asked)

    def interpret(self, asked):
        """Plays the chat model, which knows only the wordings of `meaning`."""
        read = meaning(asked.text)
        if asked.kind == "turn" and (read["intent"] == "stop" or "instead" in asked.text):
            read["ends"] = list(asked.standing)
        if asked.kind == "steer":
            read = {"intent": "talk" if asked.text.startswith("Thanks") else "steer"}
        if not asked.may_delegate:
            read.pop("work", None)
        self.engine(link.Interpreted, asked.job, **read)
        self.engine(link.Ended, asked.job, "done")

    def update(self, **session):
        self.send("session.update", session={"type": "realtime", **session})

    def write(self, text, role="user", previous=None, **fields):
        part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        item = {"type": "message", "role": role, "content": [part], **fields}
        self.send("conversation.item.create", item=item, previous_item_id=previous)

    def show(self, **result):
        self.send("input_video_buffer.append", image="AAAA", event_id="frame")
        frame = self.last(link.Show).id
        self.engine(link.MediaRead, frame, **result)
        return link.PictureRef(frame)

    def speak(self, words):
        """Speak, and pause."""
        self.engine(link.SpeechBegan, 700)
        self.engine(link.Transcript, self.turn, words, final=False)

    def end_turn(self, words):
        self.engine(link.TurnEnded, self.turn, 3000, 2.3, committed=False)
        self.engine(link.Transcript, self.turn, words, final=True)
        self.turn += 1

    def answer(self, *phrases, end=True, prompt_tokens=10):
        """Each phrase lasts a second."""
        command = self.last(link.Generate, aside=False)
        self.engine(link.Prompted, command.job, prompt_tokens, 0, 0, 0)
        self.engine(link.Stages, command.job, 1, 2, 3)
        for count, phrase in enumerate(phrases, start=1):
            self.engine(link.Words, command.job, phrase, count, 1000)
            if command.request.speech:
                self.engine(
                    link.Sound,
                    command.job,
                    data=SECOND[
                        : command.request.speech.format.hertz * command.request.speech.format.width
                    ],
                )
        if end:
            self.engine(link.Ended, command.job, "done", len(phrases))

    def calls(self, *calls):
        """End the latest job with these calls, each a name and its arguments."""
        job = self.last(link.Generate, aside=False).job
        for name, arguments in calls:
            self.engine(link.Called, job, name, json.dumps(arguments))
        self.engine(link.Ended, job, "done", 9)
        output = self.of("response.done")[-1]["response"]["output"]
        return [item["call_id"] for item in output if item["type"] == "function_call"]

    def output(self, call_id, text):
        item = {"type": "function_call_output", "call_id": call_id, "output": text}
        self.send("conversation.item.create", item=item)

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def refusal(self):
        """The code and the field of the latest event, which must be an error."""
        return self.events[-1]["error"]["code"], self.events[-1]["error"]["param"]

    def all(self, kind, **fields):
        found = [command for command in self.commands if isinstance(command, kind)]
        return [c for c in found if all(getattr(c, k) == v for k, v in fields.items())]

    def last(self, kind, **fields):
        return self.all(kind, **fields)[-1]

    def context(self):
        """Of the latest reply, without the instructions."""
        context = self.last(link.Generate, aside=False).request.context
        return [(message.role, *message.parts) for message in context[1:]]

    def types(self):
        return [event["type"] for event in self.events]

    def one(self, kind):
        (event,) = self.of(kind)
        return event
