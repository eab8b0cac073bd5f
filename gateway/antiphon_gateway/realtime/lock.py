"""Stands between an agent's conversation and a caller who must neither read nor change the agent.

Both directions work from lists of what may pass, so a new event or field is withheld until it is
added here.
"""

import msgspec
from msgspec.structs import replace

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.state.outbox import Output, refusal
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.patches import only, repatched
from antiphon_protocol import client_events as client
from antiphon_protocol import items
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError

_OUTPUT = {"output_modalities": True, "audio": {"output": {"format": True}}}
# Some can only be switched on, since their contents could fill the settings up to their limit.
_SETTABLE = {
    **dict.fromkeys(("output_modalities", "resumable", "timings"), True),
    "audio": {
        "input": {"format": True, "noise_reduction": {}, "transcription": {}},
        "output": {"format": True},
    },
}
_SHOWN = dict.fromkeys(
    ("id", "object", "type", "model", "output_modalities", "max_output_tokens", "truncation"), True
) | {"resumable": True, "timings": True, "prompt": {"id": True}}
_SHOWN_INPUT = ("format", "noise_reduction", "turn_detection")
_FAILED = "The server could not do this; its back end is told why."

_FREE_INPUTS = (
    client.AudioAppend
    | client.AudioCommit
    | client.AudioClear
    | client.VideoAppend
    | client.VideoClear
    | client.ItemRetrieve
    | client.ItemTruncate
    | client.ResponseCancel
    | client.OutputAudioClear
    | events.Unreadable
)
_FREE_OUTPUTS = (
    server.SpeechStarted
    | server.SpeechStopped
    | server.AudioCleared
    | server.VideoCleared
    | server.TimeoutTriggered
    | server.TranscriptionDelta
    | server.TranscriptionCompleted
    | server.OutputAudioStarted
    | server.OutputAudioStopped
    | server.OutputAudioCleared
    | server.ResponseTimings
    | server.WatchDecision
)
_OF_AN_ITEM = (
    server.AudioDelta
    | server.AudioDone
    | server.TranscriptDelta
    | server.TranscriptDone
    | server.TextDelta
    | server.TextDone
    | server.ContentPartAdded
    | server.ContentPartDone
    | server.ArgumentsDelta
    | server.ArgumentsDone
    | server.ItemTruncated
)


class LockState(msgspec.Struct):
    shown: dict[str, str | None] = {}  # the items that the caller knows, each with any call's id
    before: dict[str, str | None] = {}  # for each hidden item, the last known one before it


class Lock:
    def __init__(self, tools: set[str], state: LockState | None = None) -> None:
        self.tools = tools  # the functions that the caller runs
        self.state = state or LockState()
        self._asides: set[str] = set()  # out-of-band responses, which only a back end can ask for

    def allowed(self, patch: Json) -> Json:
        """Stock clients send their own instructions and tools, so to ask for more is no error."""
        return only(patch, _SETTABLE)

    def screen(self, event: events.Input) -> events.Input:
        """Returns what the conversation may be given for the caller's event."""
        match event:
            case client.SessionUpdate() | events.Reconfigure():
                return repatched(event, self.allowed)
            case client.ResponseCreate(response=None):
                return event
            case client.ResponseCreate(response=asked) if asked:
                if asked.input is not None or asked.conversation == "none":
                    return _refused(event, "response", "a response outside the conversation")
                kept = only(msgspec.structs.asdict(asked), _OUTPUT | {"metadata": True})
                return replace(event, response=client.ResponseOptions(**kept))
            case client.ItemCreate(item=item):
                is_users = isinstance(item, items.Message) and item.role == "user"
                if is_users or self._answers_known_call(item):
                    return replace(event, previous_item_id=None)
                return _refused(event, "item", "any item but a user's message or its tool's output")
        return event if isinstance(event, _FREE_INPUTS) else _refused(event, "type", "this event")

    def show(self, output: Output) -> Output | None:
        """Returns what the caller may be sent of an output, if anything."""
        if isinstance(output, _OF_AN_ITEM):
            return output if output.item_id in self.state.shown else None
        match output:
            case server.SessionCreated() | server.SessionUpdated():
                return replace(output, session=self.describe(output.session))
            case server.ResponseCreated() | server.ResponseDone():
                return self._response(output)
            case server.OutputItemAdded() if output.response_id not in self._asides:
                return output if self._admit(output.item) else None
            case server.OutputItemDone():
                return output if self._knows(output.item) else None
            case server.ItemAdded():
                previous = self._known_before(output.previous_item_id)
                if self._admit(output.item):
                    return replace(output, previous_item_id=previous)
                self.state.before[output.item.id or ""] = previous
            case server.ItemDone() if self._knows(output.item):
                return replace(output, previous_item_id=self._known_before(output.previous_item_id))
            case server.AudioCommitted():
                return replace(output, previous_item_id=self._known_before(output.previous_item_id))
            case server.ItemRetrieved() if not self._knows(output.item):
                cause = "item_id: There is no such item."
                return refusal(
                    RequestError(ErrorCode.RETRIEVE_UNKNOWN_ITEM, cause, "item_id"), None
                )
            case server.ItemRetrieved():
                return output
            case server.ItemDeleted():
                self.state.before.pop(output.item_id, None)
                if output.item_id in self.state.shown:
                    del self.state.shown[output.item_id]
                    return output
            # Another server's error may quote what it was sent.
            case server.TranscriptionFailed():
                return replace(output, error=output.error | {"message": _FAILED})
            case server.Error(error=error) if error.type == "server_error":
                return replace(output, error=replace(error, message=_FAILED))
            case server.Error():
                return output
        return output if isinstance(output, _FREE_OUTPUTS) else None

    def describe(self, session: Json) -> Json:
        audio, heard = session["audio"], session["audio"]["input"]
        captions = only(heard["transcription"], {"model": True, "language": True}) or None
        shown_input = {name: heard[name] for name in _SHOWN_INPUT} | {"transcription": captions}
        return only(session, _SHOWN) | {
            "instructions": "",
            "audio": {"input": shown_input, "output": audio["output"]},
            "tools": [t for t in session["tools"] if is_function(t) and t["name"] in self.tools],
            "tool_choice": "auto",
            "extras": {},
        }

    def state_after(self, unsent: list[Output]) -> LockState:
        """Returns the state as it will be, for a snapshot that goes ahead of these outputs."""
        ahead = Lock(self.tools, LockState(dict(self.state.shown), dict(self.state.before)))
        ahead._asides = set(self._asides)
        for output in unsent:
            ahead.show(output)
        return ahead.state

    def _response(self, event: server.ResponseCreated | server.ResponseDone) -> Output | None:
        response = event.response
        if response.conversation_id is None:
            is_open = isinstance(event, server.ResponseCreated)
            (self._asides.add if is_open else self._asides.discard)(response.id)
            return None
        details = response.status_details
        if details and "error" in details:
            details = details | {"error": details["error"] | {"message": _FAILED}}
        output = list(filter(self._knows, response.output))
        return replace(event, response=replace(response, output=output, status_details=details))

    def _admit(self, item: items.Item) -> bool:
        """Decides whether the caller is to know of a new item, which may have an old one's id."""
        is_talk = isinstance(item, items.Message) and item.role != "system"
        call_id = (
            item.call_id
            if isinstance(item, items.FunctionCall) and item.name in self.tools
            else None
        )
        if is_known := bool(is_talk or call_id or self._answers_known_call(item)):
            self.state.shown[item.id or ""] = call_id
        else:
            self.state.shown.pop(item.id or "", None)
        return is_known

    def _knows(self, item: items.Item) -> bool:
        """The caller names its own items, so it may have given one the id of a hidden item."""
        if item.id not in self.state.shown:
            return False
        if isinstance(item, items.FunctionCall):
            return self.state.shown[item.id] == item.call_id
        if isinstance(item, items.Message):
            return item.role != "system"
        return self._answers_known_call(item)

    def _answers_known_call(self, item: items.Item) -> bool:
        calls = self.state.shown.values()
        return isinstance(item, items.FunctionCallOutput) and item.call_id in calls

    def _known_before(self, item_id: str | None) -> str | None:
        return item_id if item_id in self.state.shown else self.state.before.get(item_id or "")


def is_function(tool: Json) -> bool:
    return tool.get("type") != "mcp"


def _refused(event: events.Input, param: str, what: str) -> events.Unreadable:
    message = f"{param}: The session is locked to an agent, so its caller cannot send {what}."
    return events.Unreadable(
        RequestError(ErrorCode.LOCKED, message, param), event_id=event.event_id
    )
