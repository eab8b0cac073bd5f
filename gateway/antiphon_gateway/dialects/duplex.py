"""Implements vLLM-Omni's duplex dialect: GA's events, with more fields and a few of its own."""

import secrets
from collections.abc import Mapping

import msgspec

from antiphon_gateway.conversation.input.events import Reconfigure, Unreadable
from antiphon_gateway.conversation.state import settings as rules
from antiphon_gateway.conversation.state.outbox import Notice, Output, PlaybackNoted, StayedSilent
from antiphon_gateway.dialects import duplex_commands, duplex_settings
from antiphon_gateway.dialects.base import NO, Decoded
from antiphon_gateway.dialects.ga import Ga
from antiphon_gateway.parsing import Json
from antiphon_gateway.runtime.sound_files import wav_header
from antiphon_protocol import limits
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.ids import new_id
from antiphon_protocol.server_events import SessionExpired
from antiphon_protocol.session import Session

_CODES = {
    ErrorCode.COMMIT_EMPTY: "input_audio_buffer_empty",
    ErrorCode.CANCEL_NOT_ACTIVE: "response_not_active",
    ErrorCode.CANCEL_NOT_FOUND: "response_not_active",
    ErrorCode.VOICE_LOCKED: "voice_update_after_audio_unsupported",
    ErrorCode.TOO_LARGE: "event_too_large",
    ErrorCode.MISSING_PARAMETER: "bad_event",
    ErrorCode.SERVER_FULL: "resource_exhausted",
}


class Duplex(Ga):
    refuses_by_http = False
    opening_event = '{"type": "session.update", "session": {}}'

    def __init__(self) -> None:
        super().__init__()
        self.idle_seconds = limits.DIALECT_IDLE_SECONDS
        self._id = ""
        self._opened = self._created = self._wav = False
        self._formats: dict[str, AudioFormat] = {}  # of the responses under way

    def awaits_first_event(self, query: Mapping[str, str]) -> bool:
        autostarts = "model" in query and query.get("autostart", "").lower() not in NO
        return super().awaits_first_event(query) or not autostarts

    def initial(self, model: str | None, patch: Json) -> Session:
        session = Session(id=f"duplex-{secrets.token_hex(16)}", model=model or "")
        start = duplex_settings.session_patch({"sample_rate_hz": 16_000}, session)
        return rules.updated(rules.updated(session, start), patch | {"type": "realtime"})

    def farewell(self, session_id: str, idle_seconds: float) -> SessionExpired:
        return SessionExpired(session_id, "idle_ttl_expired")

    def decode(self, message: str | bytes) -> list[Decoded]:
        decoded = super().decode(message)
        if self._opened or isinstance(decoded[0], Unreadable):
            return decoded
        self._opened = True
        if isinstance(decoded[0], Reconfigure):
            return decoded
        return [Reconfigure(lambda _: {}, event_id=None), *decoded]

    def encode(self, output: Output) -> list[Json]:
        if isinstance(output, Notice):
            told = self._told(output)
            return [{"event_id": new_id("event"), "session_id": self._id, **told}] if told else []
        (event,) = super().encode(output)
        match event["type"]:
            # `session.created` waits for the first update, whose settings it must show.
            case "session.created":
                self._id = event["session"]["id"]
                return []
            case "session.updated" if not self._created:
                self._created = True
                return [event | {"type": "session.created", "event_id": new_id("event")}, event]
            case "error":
                _translate(event["error"])
            case "response.created":
                event["response_id"] = key = event["response"]["id"]
                given = event["response"]["audio"]["output"]["format"]
                self._formats[key] = msgspec.convert(given, AudioFormat)
            case "response.done":
                event["response_id"] = key = event["response"]["id"]
                del self._formats[key]
            case "response.content_part.added" if event["part"]["type"] == "audio":
                ids = {name: event[name] for name in ("response_id", "item_id")}
                speak = {"type": "response.speak", "event_id": new_id("event"), "metadata": {}}
                return [event, speak | ids]
            case "response.output_audio.delta":
                self._label(event)
        return [event]

    def describe(self, session: Json) -> Json:
        shown = duplex_settings.described(session, super().describe(session))
        self.idle_seconds, self._wav = shown["idle_timeout_s"], session["extras"].get("wav", False)
        return shown

    def _read(self, message: str | bytes) -> list[Decoded]:
        event = msgspec.json.decode(message, type=Json)
        decoded = duplex_commands.read(event)
        if not self._opened and event["type"] == "session.update":
            # A bad first update is refused now, so that the next event can still open the session.
            rules.updated(
                start := self.initial(None, {}),
                duplex_settings.session_patch(event["session"], start),
            )
            if text := event["session"].get("initial_user_text"):
                decoded += duplex_commands.read({"type": "input.text.append", "text": text})
        return decoded

    def _label(self, event: Json) -> None:
        format = self._formats[event["response_id"]]
        event["format"], event["sample_rate_hz"] = format.name, format.hertz
        event["metadata"] = {}
        if self._wav and format.name == "pcm16":
            header = wav_header(format.hertz, len(event["delta"]))
            event["format"], event["delta"] = "wav", header + event["delta"]

    def _told(self, notice: Notice) -> Json | None:
        match notice:
            case StayedSilent():
                response = {"object": "realtime.response", "status": "listening", "metadata": {}}
                return {"type": "response.listen", "epoch": 0, "response": response}
            case PlaybackNoted():
                heard = {"played_ms": notice.heard_ms, "committed_ms": notice.heard_ms}
                playback = {"generated_ms": notice.sent_ms, "sent_ms": notice.sent_ms, **heard}
                state = {"truncate": notice.heard_ms < notice.sent_ms, "history_committed": True}
                told = {"item_id": notice.item_id, **heard, **state, "playback": playback}
                return {"type": "playback.acknowledged", "event": told}
            case duplex_commands.TurnSignalled():
                return {"type": "turn.event", "event": notice.event}
        return None


def _translate(error: Json) -> None:
    code, param = error["code"], error["param"]
    if code == ErrorCode.SERVER_FULL:
        error["type"] = "rate_limit_error"
    if param == "image":
        unseen = code == ErrorCode.UNSUPPORTED_CONTENT
        error["code"] = "invalid_input_modality" if unseen else ErrorCode.BAD_FRAMES
        error["param"] = "video_frames"
    elif code == ErrorCode.INVALID_VALUE:
        error["code"] = "unknown_event" if param == "type" else "bad_event"
    else:
        error["code"] = _CODES.get(code, code)
