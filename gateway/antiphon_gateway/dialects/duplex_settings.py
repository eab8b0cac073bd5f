"""Translates the session object of vLLM-Omni's duplex dialect."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from antiphon_gateway.dialects import flat
from antiphon_gateway.parsing import Json, converted
from antiphon_protocol import audio, limits
from antiphon_protocol.audio import Rate
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

_ENCODINGS: dict[str, Any] = {
    **audio.NAMES,
    **{str(name): name for name in audio.NAMES.values()},
    **dict.fromkeys(("pcm", "pcm_s16le", "s16le", "wav"), "audio/pcm"),
    "f32le": "audio/pcm_f32le",
}
_ECHOED = re.compile(r"overlap_\w+|temperature")
_CAPABILITIES = {
    "implementation_level": "turn_based_duplex",
    "chunk_period_ms": 1_000,
    "required_input_modalities": [],
    "optional_input_modalities": ["audio", "video", "text"],
    "supports_barge_in": True,
    "supports_playback_ack": True,
    "supports_session_resume": True,
}


class _Format(Struct):
    type: str | None = None
    rate: audio.Rate | None = None


class _Side(Struct):
    format: str | _Format | None = None
    sample_rate_hz: audio.Rate | None = None
    turn_detection: Json | UnsetType | None = UNSET


class _Audio(Struct):
    input: _Side = msgspec.field(default_factory=_Side)
    output: _Side = msgspec.field(default_factory=_Side)


class _Fields(Struct):
    audio: _Audio = msgspec.field(default_factory=_Audio)
    sample_rate_hz: Rate | None = None
    sample_rate: Rate | None = None
    max_tokens: Any = None
    overlap_policy: Literal["listen_only", "barge_in_on_speech"] | None = None
    playback_commit_policy: Literal["commit_all_on_done", "ack_only"] | None = None
    idle_timeout_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    extra_body: Json | None = None


def input_format(now: audio.AudioFormat, name: str | None, rate: int | None) -> audio.AudioFormat:
    encoding = _encoding(name, "format") if name else now.type
    if rate is None and (audio.AudioFormat(encoding).width == 1) == (now.width == 1):
        return audio.AudioFormat(encoding, now.rate)
    usual = UNSET if audio.AudioFormat(encoding).width == 1 else 16_000  # G.711 is 8 kHz
    return audio.AudioFormat(encoding, rate or usual)


def session_patch(given: Json, session: Session) -> Json:
    """Returns a GA patch. Unknown fields are ignored, as the clients of this dialect expect."""
    patch = flat.nested(given)
    fields = converted({k: v for k, v in patch.items() if v is not None}, _Fields, "session")
    own = ("playback_commit_policy", "idle_timeout_s")
    extras = session.extras | {
        name: value
        for name, value in given.items()
        if value is not None and (name in own or _ECHOED.fullmatch(name))
    }
    extras["extra_body"] = extras.get("extra_body", {}) | (fields.extra_body or {})

    heard, spoken = fields.audio.input, fields.audio.output
    name, rate = _named(heard)
    if name == "wav":
        raise _unsupported("session.input_audio_format", name)
    rate = rate or fields.sample_rate_hz or fields.sample_rate
    sides = {
        side: {k: v for k, v in (patch.get("audio") or {}).get(side, {}).items() if k in known}
        for side, known in [("input", ("transcription",)), ("output", ("voice", "speed"))]
    }
    sides["input"]["format"] = input_format(session.audio.input.format, name, rate)

    name, rate = _named(spoken)
    sides["output"]["format"] = _output_format(session.audio.output.format, name, rate)
    extras["wav"] = name == "wav" if name else extras.get("wav", False)

    if heard.turn_detection is not UNSET:
        extras["turn_detection"] = _checked_turns(heard.turn_detection)
    sides["input"]["turn_detection"] = _turn_detection(extras)
    kept = {name: patch[name] for name in patch.keys() & Session.__struct_fields__}
    limit = {} if fields.max_tokens is None else {"max_output_tokens": fields.max_tokens}
    fixed = {"type": "realtime", "resumable": True, "extras": extras}
    return limit | kept | fixed | {"audio": msgspec.to_builtins(sides)}


def answers_unasked(session: Session) -> bool:
    return session.extras.get("extra_body", {}).get("auto_response") is True


def described(session: Json, shown: Json) -> Json:
    extras, heard = dict(session["extras"]), dict(session["audio"]["input"])
    if not extras.pop("turn_detection", None):
        heard["turn_detection"] = None
    shown = shown | {"audio": session["audio"] | {"input": heard}}
    wav = {"output_audio_format": "wav"} if extras.pop("wav", False) else {}
    interrupts = (session["audio"]["input"]["turn_detection"] or {}).get("interrupt_response")
    return {
        **shown,
        **flat.flattened(shown),
        **wav,
        "sample_rate_hz": msgspec.convert(heard["format"], audio.AudioFormat).hertz,
        "playback_commit_policy": "commit_all_on_done",
        "idle_timeout_s": limits.DIALECT_IDLE_SECONDS,
        **extras,
        "overlap_policy": "barge_in_on_speech" if interrupts else "listen_only",
        "state": "open",
        "capabilities": _CAPABILITIES,
    }


def _named(side: _Side) -> tuple[str | None, int | None]:
    given = side.format if isinstance(side.format, _Format) else _Format(side.format)
    return given.type, side.sample_rate_hz or given.rate


def _output_format(now: audio.AudioFormat, name: str | None, rate: int | None) -> audio.AudioFormat:
    usual = audio.AudioFormat(_encoding(name, "session.output_audio_format") if name else now.type)
    if usual.width == 1:
        return usual
    return audio.AudioFormat(usual.type, rate or (usual.rate if now.width == 1 else now.rate))


def _encoding(name: str, param: str) -> Any:
    if name.lower() not in _ENCODINGS:
        raise _unsupported(param, name)
    return _ENCODINGS[name.lower()]


def _unsupported(param: str, name: str) -> RequestError:
    message = f"{param}: {name[:40]!r} is not one of {', '.join(audio.NAMES)}."
    return RequestError(ErrorCode.UNSUPPORTED_FORMAT, message, param)


def _checked_turns(given: Json | None) -> Json | None:
    if given is not None and given.get("type") not in ("server_vad", "semantic_vad"):
        message = "session.turn_detection.type: Expected 'server_vad' or 'semantic_vad'."
        raise RequestError(ErrorCode.UNSUPPORTED_TURNS, message, "session.turn_detection.type")
    return given and {k: v for k, v in given.items() if k != "min_speech_duration_ms"}


def _turn_detection(extras: Json) -> Json | None:
    if asked := extras.get("turn_detection"):
        return {"create_response": True, "interrupt_response": True, **asked}
    if extras["extra_body"].get("auto_response") is not True:
        return None
    # "The model decides". It is patient, so that a client that commits its turns is first.
    interrupts = extras.get("overlap_policy") == "barge_in_on_speech"
    return {"type": "semantic_vad", "eagerness": "low", "interrupt_response": interrupts}
