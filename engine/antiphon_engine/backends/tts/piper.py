"""Runs Piper voices and espeak-ng. No other module imports `piper_tts`, which is GPL."""

import functools
import json
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.utils
from onnxruntime import InferenceSession
from piper_tts import PiperConfig, PiperVoice
from piper_tts.phonemize_espeak import EspeakPhonemizer

from antiphon_engine.backends.onnx.runtime import open_graph
from antiphon_engine.backends.tts.voices import sounds
from antiphon_engine.interfaces import Sound
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, Steps
from antiphon_engine.text.signs import audible
from antiphon_engine.util import Floats

# In latent frames, of about 12 ms each.
_FIRST_STRETCH, _LONGEST_STRETCH = 32, 384
_CHUNK = 96  # a longer step would keep another caller waiting
_WIDE_MARGIN = 14  # how far the vocoder's convolutions reach to each side
_MARGIN = 2  # and those after its first stage

_SEAMS = ("dec.conv_pre.weight", "dec.ups.1.weight")


class Piper:
    """A Piper voice's graph is cut before its vocoder, which then runs a chunk at a time."""

    def __init__(self, file: Path, scheduler: Scheduler) -> None:
        settings = json.loads(Path(f"{file}.json").read_bytes())
        config = PiperConfig.from_dict(settings)
        self._planner, self._widener, self._vocoder = (
            open_graph(part.SerializeToString()) for part in _split(onnx.load(file))
        )
        self._voice = PiperVoice(session=self._planner, config=config)
        self._speaker = {"sid": np.zeros(1, np.int64)} if config.num_speakers > 1 else {}
        self._scheduler = scheduler
        self.rate: int = config.sample_rate
        # espeak's own code is not always the usual one: Chinese is "cmn".
        locale = settings.get("language", {})
        self.language: str = locale.get("family") or config.espeak_voice.split("-")[0]
        self.region: str = locale.get("region") or espeak_region(config.espeak_voice)

    def speak(self, phrase: str, speed: float, control: JobControl) -> AsyncGenerator[Sound]:
        return self._scheduler.stream(self._speak(phrase, speed, control), control)

    def _speak(self, phrase: str, speed: float, control: JobControl) -> Steps[Sound]:
        phonemes = self._phonemes(audible(phrase, self._phonemes))
        if not phonemes:
            return
        latents = self.plan(phonemes, speed)
        yield None
        length = latents.shape[2] * self._voice.config.hop_length
        # Each stretch repeats the work of its margins, so it is short only if someone waits.
        chunks = self.vocode(latents, _FIRST_STRETCH if control.is_awaited else _LONGEST_STRETCH)
        yield from sounds(phrase, speed, chunks, length, self.rate)

    def _phonemes(self, text: str) -> list[str]:
        return [each for sentence in self._voice.phonemize(text) for each in sentence]

    def plan(self, phonemes: list[str], speed: float, *, noise: float = 1.0) -> Floats:
        config, ids = self._voice.config, self._voice.phonemes_to_ids(phonemes)
        length_scale = config.length_scale / speed
        scales = [config.noise_scale * noise, length_scale, config.noise_w_scale * noise]
        feed = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
        }
        latents: Floats = self._planner.run(None, feed | self._speaker)[0]
        return latents

    def vocode(self, latents: Floats, size: int = _FIRST_STRETCH) -> Iterator[Floats]:
        """Yields sound in chunks. The first stage sees far and costs little, so it takes more."""
        start = 0
        while start < latents.shape[2]:
            lead = min(start, _WIDE_MARGIN)
            stretch = latents[:, :, start - lead : start + size + _WIDE_MARGIN]
            (wide,) = self._widener.run(None, {_input(self._widener): stretch} | self._speaker)
            frames = wide.reshape(*wide.shape[:2], stretch.shape[2], -1)
            end = min(lead + size, stretch.shape[2])
            for at in range(lead, end, _CHUNK):
                yield self._sound(frames, at, min(at + _CHUNK, end))
            start, size = start + size, min(3 * size, _LONGEST_STRETCH)

    def _sound(self, frames: Floats, start: int, end: int) -> Floats:
        lead, hop = min(start, _MARGIN), self._voice.config.hop_length
        chunk = frames[:, :, start - lead : end + _MARGIN].reshape(*frames.shape[:2], -1)
        samples: Floats = self._vocoder.run(None, {_input(self._vocoder): chunk})[0].reshape(-1)
        return samples[lead * hop : (lead + end - start) * hop]


def _input(graph: InferenceSession) -> str:
    return str(graph.get_inputs()[0].name)


def espeak_phonemes(text: str, accent: str) -> str:
    """Returns espeak's phonemes. Its state is the process's, so call it only on Piper's worker."""
    return " ".join("".join(sentence) for sentence in _espeak().phonemize(accent, text))


def espeak_region(accent: str) -> str:
    """Returns the country of one of espeak's accents. Its plain "en" is British."""
    return "GB" if accent == "en" else accent.partition("-")[2][:2].upper()


_espeak = functools.cache(EspeakPhonemizer)


def _split(model: onnx.ModelProto) -> list[onnx.ModelProto]:
    """Cuts the graph in three: up to the vocoder, its first stage, and the rest."""
    seams = [node.input[0] for each in _SEAMS for node in model.graph.node if each in node.input]
    if len(seams) != len(_SEAMS):
        raise ValueError("its graph is not one that Piper exports")
    model.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(seam, onnx.TensorProto.FLOAT, None) for seam in seams
    )
    inputs = [each.name for each in model.graph.input]
    speaker = ["sid"] if "sid" in inputs else []
    extractor = onnx.utils.Extractor(model)
    return [
        extractor.extract_model(inputs, seams[:1]),
        extractor.extract_model([seams[0], *speaker], seams[1:]),
        extractor.extract_model(seams[1:], [model.graph.output[0].name]),
    ]
