"""Runs Kokoro voices, which share one graph and are each a table of style vectors."""

import functools
import json
import re
import textwrap
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.hub import KokoroFiles
from antiphon_engine.backends.onnx.runtime import StagedGraph
from antiphon_engine.backends.tts.kokoro_torch import Phrase, TorchKokoro, is_kokoros
from antiphon_engine.backends.tts.piper import espeak_phonemes, espeak_region
from antiphon_engine.backends.tts.voices import sounds
from antiphon_engine.interfaces import Sound
from antiphon_engine.scheduling.scheduler import Batched, JobControl, Scheduler, Steps, batch_size
from antiphon_engine.text.signs import audible
from antiphon_engine.util import Floats

_STYLE_SIZE = 256
_MOST_PHONEMES = 510
_CONVOLUTIONS_A_STEP = 4
_CHUNK = 24_000  # samples
_BATCH_PHONEMES, _SHORT_PHRASE = 512, 32

# Kokoro writes a diphthong or an affricate as one symbol, where espeak writes two.
_PAIRS = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "əʊ": "Q", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ"}
_ENGLISH = _PAIRS | {"ɚ": "əɹ", "ɐ": "ə", "r": "ɹ", "x": "k", "ɬ": "l", "n\u0329": "ᵊn", "ʲ": ""}
_SPELLINGS = {
    "en-us": _ENGLISH | {"ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ː": "", "o": "ɔ", "ɾ": "T", "ʔ": "t"},
    "en": _ENGLISH | {"eə": "ɛː", "iə": "ɪə"},
}
_OTHER_SPELLINGS = _PAIRS | {"ts": "ʦ", "dz": "ʣ", "c\u0327": "ç"}


class Kokoro:
    """Kokoro normalises over a whole phrase, so its sound cannot be made a chunk at a time.

    A CPU runs a few layers a step. A GPU runs the whole network, for several phrases at once.
    """

    rate = 24_000

    def __init__(self, files: KokoroFiles, scheduler: Scheduler, device: str = "cpu") -> None:
        styles = np.fromfile(files.styles, "<f4")
        if not styles.size or styles.size % _STYLE_SIZE or not np.isfinite(styles).all():
            raise ValueError(f"expected rows of {_STYLE_SIZE} float32 numbers, as Kokoro's have")
        self._styles = styles.reshape(-1, 1, _STYLE_SIZE)  # one for each length of phrase
        self._symbols = json.loads(files.tokenizer.read_bytes())["model"]["vocab"]
        self._graph, self._scheduler = _open(files.graph, device), scheduler
        self.device = device if isinstance(self._graph, TorchKokoro) else "cpu"
        self._accent = files.accent
        self.language = files.accent.split("-")[0]
        self.region = espeak_region(files.accent)

    async def speak(self, phrase: str, speed: float, control: JobControl) -> AsyncGenerator[Sound]:
        # espeak has one state, so it runs on the worker that Piper uses.
        [spelt] = [each async for each in self._scheduler.stream(self._spell(phrase), control)]
        steps = self._speak(phrase, spelt, speed)
        async with aclosing(self._scheduler.stream(steps, control, self.device)) as stream:
            async for sound in stream:
                yield sound

    def _spell(self, phrase: str) -> Steps[str]:
        yield self.phonemes(audible(phrase, self.phonemes))

    def _speak(self, phrase: str, spelt: str, speed: float) -> Steps[Sound]:
        parts = []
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

    def synthesise(self, phonemes: str, speed: float) -> Generator[Batched | None, Any, Floats]:
        tokens = [0, *map(self._symbols.get, phonemes), 0]
        style = self._styles[min(len(phonemes), len(self._styles)) - 1]
        if isinstance(self._graph, TorchKokoro):
            most = batch_size(round(len(tokens) / speed), _BATCH_PHONEMES, _SHORT_PHRASE)
            spoken: Floats = yield Batched(self._graph.speak, Phrase(tokens, style, speed), most)
            return spoken
        feed = {
            "input_ids": np.array([tokens], np.int64),
            "style": style,
            "speed": np.array([speed], np.float32),
        }
        samples: Floats = (yield from self._graph.run(feed))[0]
        return samples


@functools.cache
def _open(file: Path, device: str) -> StagedGraph | TorchKokoro:
    model = onnx.load(file)
    if hardware.is_parallel(device) and is_kokoros(model):
        return TorchKokoro(model, device)
    convolutions = [at for at, node in enumerate(model.graph.node) if node.op_type == "Conv"]
    return StagedGraph(model, convolutions[_CONVOLUTIONS_A_STEP::_CONVOLUTIONS_A_STEP])
