"""The operator's settings, for sessions that do not give their own."""

from dataclasses import dataclass
from typing import Any

from antiphon_protocol.session import DEFAULT_INSTRUCTIONS, ServerVad, Session


@dataclass(frozen=True)
class Defaults:
    instructions: str = DEFAULT_INSTRUCTIONS
    silence_ms: int = ServerVad().silence_duration_ms

    def fill(self, session: Session, patch: dict[str, Any], before: Session | None = None) -> None:
        """Sets what the patch left unsaid, in a new session or in one that it made of `before`."""
        if before is None and patch.get("instructions") is None:
            session.instructions = self.instructions
        vad = session.audio.input.turn_detection
        had_vad = before is not None and isinstance(before.audio.input.turn_detection, ServerVad)
        if isinstance(vad, ServerVad) and not had_vad:
            asked = patch
            for name in ("audio", "input", "turn_detection"):
                asked = asked.get(name) or {}
            if asked.get("silence_duration_ms") is None:
                vad.silence_duration_ms = self.silence_ms
