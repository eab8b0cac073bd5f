"""Loads recordings for a caller to say: the user's, or a few of the harness's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from antiphon_client.internal.files import BYTES_A_SECOND, RATE, read_audio
from antiphon_protocol.errors import CommandError

QUESTIONS = Path(__file__).with_name("questions")

_ENDINGS = {".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus", ".webm"}
_FRAME = RATE // 100


@dataclass(frozen=True)
class Utterance:
    pcm: bytes  # ends with the last sample of speech
    onset: float  # seconds before its first
    words: str | None

    @property
    def seconds(self) -> float:
        return len(self.pcm) / BYTES_A_SECOND - self.onset


@dataclass(frozen=True)
class LabelledTurn:
    pcm: bytes
    holds: list[float]  # the seconds that each pause within it lasts
    end: float  # seconds from its start to its last word's end


def recordings(paths: Sequence[str]) -> list[Utterance]:
    return [_recording(file) for path in paths for file in _files(Path(path))]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in _ENDINGS]
    if not files:
        raise CommandError(f"{path} has no sound files.")
    return files


def _recording(file: Path) -> Utterance:
    try:
        return utterance(read_audio(str(file)), words_of(file))
    except ValueError as error:
        raise CommandError(f"Cannot use {file}: {error}.") from None


def words_of(recording: Path) -> str | None:
    """Returns a recording's words, if a .txt file of the same name has them."""
    label = recording.with_suffix(".txt")
    try:
        return label.read_text("utf-8-sig").strip() if label.is_file() else None
    except UnicodeDecodeError:
        raise CommandError(f"Cannot read {label}: save it as UTF-8.") from None


def utterance(pcm: bytes, words: str | None) -> Utterance:
    """Finds the speech: every 10 ms within 35 dB of the loudest, and 15 dB above the noise."""
    samples = np.frombuffer(pcm or bytes(2), "<i2").astype(np.float64)
    power = np.square(np.pad(samples, (0, -len(samples) % _FRAME))).reshape(-1, _FRAME).mean(axis=1)
    speech = np.flatnonzero(power > max(power.max() / 10**3.5, np.percentile(power, 10) * 32))
    if not len(speech):
        raise ValueError("it has no speech in it")
    return Utterance(pcm[: 2 * _FRAME * (speech[-1] + 1)], int(speech[0]) * _FRAME / RATE, words)
