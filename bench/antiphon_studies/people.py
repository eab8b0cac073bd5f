"""Loads recorded human speech, with its words, from two Debian packages."""

import re
from collections.abc import Iterator
from pathlib import Path

from antiphon_bench.speech import Utterance, utterance
from antiphon_client.internal.files import read_audio
from antiphon_protocol.errors import CommandError

_ALSA = Path("/usr/share/sounds/alsa")
_SPHINX = Path("/usr/share/pocketsphinx/test/data")
_HEADERLESS = {  # these come with no transcript; the words are model-labelled
    "goforward.raw": "go forward ten meters",
    "something.raw": "go somewhere and do something",
}


def short_recordings() -> list[Utterance]:
    """Returns the 16 recordings that are as long as a turn of conversation."""
    return [each for each in debian_recordings() if 1 <= each.seconds <= 4]


def debian_recordings() -> list[Utterance]:
    if not (_ALSA.exists() and _SPHINX.exists()):
        raise CommandError("Install Debian's alsa-utils and pocketsphinx-testdata.")
    return [utterance(pcm, words) for pcm, words in _debian()]


def _debian() -> Iterator[tuple[bytes, str]]:
    for index in (_SPHINX / "librivox/transcription", _SPHINX / "cards/cards.transcription"):
        for words, name in re.findall(r"<s> (.*?) +</s> \((.*)\)", index.read_text()):
            yield read_audio(str(index.with_name(f"{name}.wav"))), words
    for name, words in _HEADERLESS.items():
        yield (
            read_audio(str(_SPHINX / name), format="s16le", options={"sample_rate": "16000"}),
            words,
        )
    for file in sorted(_ALSA.glob("*_*.wav")):
        yield read_audio(str(file)), file.stem.replace("_", " ").lower()
