"""Runs Kokoro voices, which share one graph and are each a table of style vectors."""

import functools
import json
import re
import textwrap
from collections.abc import AsyncGenerator, Generator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from antiphon_engine.backends.common.hub import KokoroFiles
from antiphon_engine.backends.onnx.runtime import StagedGraph
from antiphon_engine.backends.tts.piper import espeak_phonemes, espeak_region
from antiphon_engine.backends.tts.voices import sounds
from antiphon_engine.interfaces import Sound
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, Steps
from antiphon_engine.text.signs import audible
from antiphon_engine.util import Floats

_STYLE_SIZE = 256
_MOST_PHONEMES = 510
_CONVOLUTIONS_A_STEP = 4
_CHUNK = 24_000  # samples

# Kokoro writes a diphthong or an affricate as one symbol, where espeak writes two.
_PAIRS = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "əʊ": "Q", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ"}
_ENGLISH = _PAIRS | {"ɚ": "əɹ", "ɐ": "ə", "r": "ɹ", "x": "k", "ɬ": "l", "n\u0329": "ᵊn", "ʲ": ""}
_SPELLINGS = {
    "en-us": _ENGLISH | {"ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ː": "", "o": "ɔ", "ɾ": "T", "ʔ": "t"},
    "en": _ENGLISH | {"eə": "ɛː", "iə": "ɪə"},
}
_OTHER_SPELLINGS = _PAIRS | {"ts": "ʦ", "dz": "ʣ", "c\u0327": "ç"}


class Kokoro:
    """A Kokoro voice runs a few layers a step, since its graph normalises over a whole phrase."""

    rate = 24_000

    def __init__(self, files: KokoroFiles, scheduler: Scheduler) -> None:
        styles = np.fromfile(files.styles, "<f4")
        if not styles.size or styles.size % _STYLE_SIZE or not np.isfinite(styles).all():
            raise ValueError(f"expected rows of {_STYLE_SIZE} float32 numbers, as Kokoro's have")
        self._styles = styles.reshape(-1, 1, _STYLE_SIZE)  # one for each length of phrase
        self._symbols = json.loads(files.tokenizer.read_bytes())["model"]["vocab"]
        self._graph, self._scheduler, self._accent = _open(files.graph), scheduler, files.accent
        self.language = files.accent.split("-")[0]
        self.region = espeak_region(files.accent)

    def speak(self, phrase: str, speed: float, control: JobControl) -> AsyncGenerator[Sound]:
        return self._scheduler.stream(self._speak(phrase, speed), control)

    def _speak(self, phrase: str, speed: float) -> Steps[Sound]:
        parts, spelt = [], self.phonemes(audible(phrase, self.phonemes))
        for phonemes in textwrap.wrap(spelt, _MOST_PHONEMES):
            parts.append((yield from self.synthesise(phonemes, speed)))
        if parts:
            samples = np.concatenate(parts)
            chunks = np.split(samples, range(_CHUNK, len(samples), _CHUNK))
            yield from sounds(phrase, speed, chunks, len(samples), self.rate)

    def phonemes(self, phrase: str) -> str:
        spellings = _SPELLINGS.get(self._accent, _OTHER_SPELLINGS)
        pattern = "|".join(sorted(spellings, key=len, reverse=True))
        spelt = re.sub(pattern, lambda m: spellings[m[0]], espeak_phonemes(phrase, self._accent))
        return "".join(symbol for symbol in spelt if symbol in self._symbols)

    def synthesise(self, phonemes: str, speed: float) -> Generator[None, Any, Floats]:
        feed = {
            "input_ids": np.array([[0, *map(self._symbols.get, phonemes), 0]], np.int64),
            "style": self._styles[min(len(phonemes), len(self._styles)) - 1],
            "speed": np.array([speed], np.float32),
        }
        samples: Floats = (yield from self._graph.run(feed))[0]
        return samples


@functools.cache
def _open(file: Path) -> StagedGraph:
    model = onnx.load(file)
    convolutions = [at for at, node in enumerate(model.graph.node) if node.op_type == "Conv"]
    return StagedGraph(model, convolutions[_CONVOLUTIONS_A_STEP::_CONVOLUTIONS_A_STEP])
