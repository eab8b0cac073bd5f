"""Translates the flat fields and older names that the beta and duplex dialects share."""

from typing import Any

import msgspec

from antiphon_gateway.dialects.base import Decoded
from antiphon_gateway.dialects.ga import parts_in
from antiphon_gateway.parsing import Json
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.client_events import ClientEvent

PATHS = {
    "modalities": "output_modalities",
    "max_response_output_tokens": "max_output_tokens",
    "input_audio_format": "audio.input.format",
    "input_audio_transcription": "audio.input.transcription",
    "input_audio_noise_reduction": "audio.input.noise_reduction",
    "turn_detection": "audio.input.turn_detection",
    "output_audio_format": "audio.output.format",
    "voice": "audio.output.voice",
    "speed": "audio.output.speed",
}
OLD_PARTS = {"output_text": "text", "output_audio": "audio"}
_NEW_PARTS = {old: new for new, old in OLD_PARTS.items()}
_CHOICES = (None, "auto", "none", "required")


def nested(fields: Json) -> Json:
    """Moves flat fields to their GA places. Any others stay as they are."""
    result = {name: value for name, value in fields.items() if name not in PATHS}
    for name in fields.keys() & PATHS.keys():
        result = _with(result, PATHS[name].split("."), fields[name])
    if result.get("output_modalities") in (["text", "audio"], ["audio", "text"]):
        result["output_modalities"] = ["audio"]
    if (choice := result.get("tool_choice")) not in _CHOICES and isinstance(choice, str):
        result["tool_choice"] = {"type": "function", "name": choice}
    return result


def flattened(fields: Json) -> Json:
    """Returns the flat fields that a GA session or response has values for."""
    flat: Json = {}
    for name, path in PATHS.items():
        *steps, last = path.split(".")
        place = fields
        for step in steps:
            place = place.get(step, {})
        if last in place:
            is_format = last == "format"
            flat[name] = (
                msgspec.convert(place[last], AudioFormat).name if is_format else place[last]
            )
    if flat.get("modalities") == ["audio"]:
        flat["modalities"] = ["text", "audio"]
    return flat


def as_ga(event: Json) -> Decoded:
    if isinstance(response := event.get("response"), dict):
        event["response"] = nested(response)
    for part in parts_in(event):
        if part.get("type") in tuple(_NEW_PARTS):
            part["type"] = _NEW_PARTS[part["type"]]
    decoded: Decoded = msgspec.convert(event, ClientEvent)
    return decoded


def _with(fields: Any, path: list[str], value: Any) -> Json:
    fields = fields if isinstance(fields, dict) else {}
    inner = _with(fields.get(path[0]), path[1:], value) if path[1:] else value
    return {**fields, path[0]: inner}
