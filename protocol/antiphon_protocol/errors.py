"""Error codes, and the exceptions that carry a cause to whoever must read it."""

import re
from collections.abc import Iterable
from enum import StrEnum

import msgspec


class ErrorCode(StrEnum):
    INVALID_JSON = "invalid_json"
    INVALID_VALUE = "invalid_value"
    MISSING_PARAMETER = "missing_required_parameter"
    UNKNOWN_PARAMETER = "unknown_parameter"
    TOO_LARGE = "payload_too_large"
    INVALID_MEDIA = "invalid_media"
    COMMIT_EMPTY = "input_audio_buffer_commit_empty"
    DUPLICATE_ITEM = "item_create_duplicate_item_id"
    UNKNOWN_PREVIOUS_ITEM = "item_create_invalid_previous_item_id"
    RETRIEVE_UNKNOWN_ITEM = "item_retrieve_invalid_item_id"
    DELETE_UNKNOWN_ITEM = "item_delete_invalid_item_id"
    TRUNCATE_UNKNOWN_ITEM = "item_truncate_invalid_item_id"
    UNSUPPORTED_CONTENT = "unsupported_content_type"
    UNSUPPORTED_LANGUAGE = "unsupported_language"
    RESPONSE_ACTIVE = "conversation_already_has_active_response"
    CANCEL_NOT_ACTIVE = "response_cancel_not_active"
    CANCEL_NOT_FOUND = "response_cancel_not_found"
    UNKNOWN_CALL = "invalid_tool_call_id"
    UNKNOWN_REFERENCE = "invalid_reference_item_id"
    INVALID_TOOL_CHOICE = "invalid_tool_choice"
    INVALID_TOOL_SCHEMA = "invalid_tool_schema"
    VOICE_LOCKED = "cannot_update_voice"
    RATE_LIMITED = "rate_limit_exceeded"
    UNSUPPORTED_TRANSPORT = "unsupported_transport"
    CONTEXT_TOO_LONG = "context_length_exceeded"
    INVALID_API_KEY = "invalid_api_key"
    FORBIDDEN_ORIGIN = "forbidden_origin"
    SERVER_FULL = "server_full"
    ENGINE_UNAVAILABLE = "engine_unavailable"
    ENGINE_ERROR = "engine_error"
    SESSION_EXPELLED = "session_ended_engines"
    MODEL_NOT_LOADED = "model_not_loaded"
    NOT_FOUND = "not_found"
    SESSION_EXPIRED = "session_expired"
    REQUEST_TIMEOUT = "request_timeout"
    SERVER_ERROR = "server_error"
    INVALID_OFFER = "invalid_offer"
    UNKNOWN_CALL_ID = "call_id_not_found"
    UNKNOWN_AGENT = "prompt_not_found"
    LOCKED = "session_locked"

    # Of generated video
    VIDEO_ACTIVE = "video_already_active"
    STEER_CONFLICT = "event_id_conflict"
    STEER_FAILED = "interaction_failed"
    UNSUPPORTED_TRACK = "unsupported_track"

    # Of resumable sessions
    INVALID_ACK = "invalid_event_ack"
    INVALID_RESUME = "invalid_session_resume"
    INVALID_RESUME_TOKEN = "invalid_resume_token"
    RESUME_EXPIRED = "session_resume_expired"
    RESUME_UNSUPPORTED = "unsupported_session_resume"
    CONFIG_TIMEOUT = "config_timeout"

    # Of the Mage-VL dialect
    INVALID_SESSION_ID = "invalid_session_id"
    SESSION_ID_IN_USE = "session_id_in_use"
    IDLE_TIMEOUT = "idle_timeout"

    # Of the duplex dialect
    BAD_AUDIO = "bad_audio"
    BAD_FRAMES = "invalid_video_frames"
    UNSUPPORTED_FORMAT = "unsupported_audio_format"
    UNSUPPORTED_TURNS = "unsupported_turn_detection"
    PLAYBACK_MISMATCH = "playback_item_mismatch"
    PLAYBACK_NOT_FOUND = "playback_item_not_found"


class RequestError(Exception):
    """A request that cannot be met. `param` is the path of the field at fault."""

    def __init__(self, code: ErrorCode, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.param = param


class CommandError(Exception):
    """Ends a command with this one sentence and no traceback."""

    EXIT_STATUS = 2


def refuse_given(body: object, names: Iterable[str], cause: str) -> None:
    """For fields that are not served, and whose neglect would give a wrong answer.

    Null, zero, false and empty ask for nothing, and neither does an object of such values.
    """
    for name in names:
        value = getattr(body, name)
        if any(value.values()) if isinstance(value, dict) else value:
            raise RequestError(ErrorCode.INVALID_VALUE, f"{name}: {cause}.", name)


_LOCATION = re.compile(r" - at (?:`key` in )?`\$\.?([^`]*)`$")
_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`$", re.DOTALL)
_FORMS: dict[str, str] = {}  # msgspec's message for a pattern, and ours


def form(pattern: str, words: str) -> msgspec.Meta:
    """Constrain a string to a pattern, which `explain` then gives in words."""
    _FORMS[f"Expected `str` matching regex {pattern!r}"] = f"Expected {words}"
    return msgspec.Meta(pattern=pattern)


def explain(error: msgspec.ValidationError, root: str = "") -> RequestError:
    """Restate a msgspec error with the protocol's code and the field's full path."""
    cause, *location = _LOCATION.split(str(error))
    cause, path = _FORMS.get(cause, cause), [root, *location]
    code = ErrorCode.INVALID_VALUE
    if field := _FIELD.match(cause):
        path.append(field[2][:100])
        missing = field[1] == "missing required"
        code = ErrorCode.MISSING_PARAMETER if missing else ErrorCode.UNKNOWN_PARAMETER
        cause = "This field is required" if missing else "There is no such field"
    param = ".".join(filter(None, path))
    return RequestError(code, f"{param or 'The message'}: {cause[:200]}.", param or None)
