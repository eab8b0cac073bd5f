"""Implements OpenAI's beta dialect, which has flat settings and older names for some events."""

from typing import Annotated

import msgspec

from antiphon_gateway.conversation.input.events import Reconfigure
from antiphon_gateway.conversation.state.outbox import Output
from antiphon_gateway.conversation.state.settings import TEMPERATURE
from antiphon_gateway.dialects import flat
from antiphon_gateway.dialects.base import Decoded
from antiphon_gateway.dialects.ga import Ga, parts_in
from antiphon_gateway.parsing import Json, converted
from antiphon_protocol.client_events import SessionUpdate

_NAMES = {
    "conversation.item.added": "conversation.item.created",
    "response.output_audio.delta": "response.audio.delta",
    "response.output_audio.done": "response.audio.done",
    "response.output_audio_transcript.delta": "response.audio_transcript.delta",
    "response.output_audio_transcript.done": "response.audio_transcript.done",
    "response.output_text.delta": "response.text.delta",
    "response.output_text.done": "response.text.done",
}
_UNSENT = ("conversation.item.done", "input_audio_buffer.timeout_triggered")
_GA_ONLY = ("type", "audio", "output_modalities", "truncation", "prompt")
_SHOWN_TEMPERATURE = 0.8  # until a client sets one, the model's own settings apply


class _OwnFields(msgspec.Struct):
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None


def session_patch(fields: Json, *, transcription: bool) -> Json:
    own = converted(fields, _OwnFields, "session")
    dropped = ("temperature", "client_secret", "extras")
    patch = flat.nested({name: value for name, value in fields.items() if name not in dropped})
    if own.temperature is not None:
        patch["extras"] = {TEMPERATURE: own.temperature}
    return patch | {"type": "transcription"} if transcription else patch


def in_beta_terms(text: str) -> str:
    """Rewrites an error's message or `param` with the flat name of the field at fault."""
    for name, path in flat.PATHS.items():
        for root in ("session.", "response."):
            if text.startswith(root + path):
                return root + name + text.removeprefix(root + path)
    return text


class Beta(Ga):
    _temperature = _SHOWN_TEMPERATURE

    def encode(self, output: Output) -> list[Json]:
        return [self._renamed(e) for e in super().encode(output) if e["type"] not in _UNSENT]

    def describe(self, session: Json) -> Json:
        self._temperature = session["extras"].get(TEMPERATURE, _SHOWN_TEMPERATURE)
        shown = super().describe(session)
        kept = {n: v for n, v in shown.items() if n not in (*_GA_ONLY, "max_output_tokens")}
        if session["type"] == "transcription":
            return kept | flat.flattened(shown) | {"modalities": ["text", "audio"]}
        return kept | flat.flattened(shown) | {"temperature": self._temperature}

    def _read(self, message: str | bytes) -> list[Decoded]:
        event = msgspec.json.decode(message, type=Json)
        transcription = event.get("type") == "transcription_session.update"
        decoded = flat.as_ga(event | {"type": "session.update"} if transcription else event)
        if not isinstance(decoded, SessionUpdate):
            return [decoded]
        patch = session_patch(decoded.session, transcription=transcription)
        return [Reconfigure(lambda _: patch, event_id=decoded.event_id)]

    def _renamed(self, event: Json) -> Json:
        kind = event["type"]
        event["type"] = _NAMES.get(kind, kind)
        for part in parts_in(event):
            part["type"] = flat.OLD_PARTS.get(part["type"], part["type"])
        if response := event.get("response"):
            kept = {name: value for name, value in response.items() if name not in _GA_ONLY}
            event["response"] = kept | flat.flattened(response) | {"temperature": self._temperature}
            del event["response"]["max_response_output_tokens"]
        elif kind == "error" and (error := event["error"])["param"]:
            error |= {key: in_beta_terms(error[key]) for key in ("param", "message")}
        elif kind in ("session.created", "session.updated") and "voice" not in event["session"]:
            event["type"] = f"transcription_{kind}"
        return event
