"""Declares what one round of callers does. It is sent whole to each process that makes calls."""

from typing import Any

from msgspec import Struct

from antiphon_bench.acoustics import Acoustics
from antiphon_bench.options import REPLY_TOKENS, SILENCE_MS, Scenario
from antiphon_bench.speech import LabelledTurn, Utterance
from antiphon_client.internal.files import RATE


class Server(Struct, frozen=True):
    url: str
    api_key: str | None = None


class Plan(Struct, frozen=True, kw_only=True):
    server: Server
    script: list[Utterance]
    settings: dict[str, Any]  # of each session
    scenario: Scenario = "voice"
    sessions: int = 1
    seconds: float = 100.0
    interruptions: float = 0.0  # the share of replies that are spoken over
    frames: list[bytes] = []
    tool_outputs: dict[str, Any] = {}
    seed: int = 0
    acoustics: Acoustics = Acoustics()
    labelled: list[LabelledTurn] = []
    detections: dict[str, dict[str, Any]] = {}  # of turns, by name, to try on those


def voice_settings(
    silence_ms: int = SILENCE_MS, reply_tokens: int = REPLY_TOKENS
) -> dict[str, Any]:
    detection = {"type": "server_vad", "silence_duration_ms": silence_ms}
    heard = {"transcription": {"model": "whisper-1"}, "turn_detection": detection}
    # Some servers take 16 kHz for the default, and would hear the callers at two thirds the speed.
    pcm = {"format": {"type": "audio/pcm", "rate": RATE}}
    audio = {"input": heard | pcm, "output": pcm}
    return {"type": "realtime", "audio": audio, "max_output_tokens": reply_tokens}


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merges tables at every depth, unless the change gives one another `type`."""
    result = base | changes
    for key in base.keys() & changes.keys():
        old, new = base[key], changes[key]
        are_tables = isinstance(old, dict) and isinstance(new, dict)
        if are_tables and new.get("type", old.get("type")) == old.get("type"):
            result[key] = merged(old, new)
    return result
