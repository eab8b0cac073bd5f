"""Piper voices, and its espeak-ng. This is the only module that imports `piper`, which is GPL."""

import functools
import json
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.utils
from piper import PiperConfig, PiperVoice
from piper.phonemize_espeak import EspeakPhonemizer

from antiphon_engine.arrays import Floats
from antiphon_engine.backends.phrase_sound import sounds
from antiphon_engine.backends.runtime import open_graph
from antiphon_engine.models import Sound
from antiphon_engine.scheduler import Scheduler, Steps
from antiphon_engine.tickets import Ticket

# In latent frames, of about 12 ms each.
_FIRST_CHUNK = 24
_LONGEST_CHUNK = 96
_MARGIN = 14  # how far the vocoder's convolutions reach to each side


class Piper:
    """The voice's graph is cut in two before its vocoder, which then runs a chunk at a time."""

    def __init__(self, file: Path, scheduler: Scheduler) -> None:
        settings = json.loads(Path(f"{file}.json").read_bytes())
        config = PiperConfig.from_dict(settings)
        planner, vocoder = _split(onnx.load(file))
        self._planner = open_graph(planner.SerializeToString())
        self._vocoder = open_graph(vocoder.SerializeToString())
        self._voice = PiperVoice(session=self._planner, config=config)
        self._speaker = {"sid": np.zeros(1, np.int64)} if config.num_speakers > 1 else {}
        self._scheduler = scheduler
        self.rate: int = config.sample_rate
        # espeak's own code is not always the usual one: Chinese is "cmn".
        family = settings.get("language", {}).get("family")
        self.language: str = family or config.espeak_voice.split("-")[0]

    def speak(self, phrase: str, speed: float, ticket: Ticket) -> AsyncGenerator[Sound]:
        return self._scheduler.stream(self._speak(phrase, speed), ticket)

    def _speak(self, phrase: str, speed: float) -> Steps[Sound]:
        phonemes = [each for sentence in self._voice.phonemize(phrase) for each in sentence]
        if not phonemes:
            return
        latents = self.plan(phonemes, speed)
        yield None
        length = latents.shape[2] * self._voice.config.hop_length
        yield from sounds(phrase, speed, self.vocode(latents), length, self.rate)

    def plan(self, phonemes: list[str], speed: float, *, noise: float = 1.0) -> Floats:
        config, ids = self._voice.config, self._voice.phonemes_to_ids(phonemes)
        scales = [
            config.noise_scale * noise,
            config.length_scale / speed,
            config.noise_w_scale * noise,
        ]
        feed = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
        }
        latents: Floats = self._planner.run(None, feed | self._speaker)[0]
        return latents

    def vocode(self, latents: Floats) -> Iterator[Floats]:
        name, hop = self._vocoder.get_inputs()[0].name, self._voice.config.hop_length
        start, size = 0, _FIRST_CHUNK
        while start < latents.shape[2]:
            lead = min(start, _MARGIN)
            chunk = latents[:, :, start - lead : start + size + _MARGIN]
            (samples,) = self._vocoder.run(None, {name: chunk} | self._speaker)
            yield samples.reshape(-1)[lead * hop : (lead + size) * hop]
            start, size = start + size, min(2 * size, _LONGEST_CHUNK)


def espeak_phonemes(text: str, accent: str) -> str:
    """espeak's state is the process's, so call this only on the worker that Piper runs on."""
    return " ".join("".join(sentence) for sentence in _espeak().phonemize(accent, text))


_espeak = functools.cache(EspeakPhonemizer)


def _split(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    seams = [node.input[0] for node in model.graph.node if "dec.conv_pre.weight" in node.input]
    if not seams:
        raise ValueError("its graph is not one that Piper exports")
    model.graph.value_info.append(
        onnx.helper.make_tensor_value_info(seams[0], onnx.TensorProto.FLOAT, None)
    )
    inputs = [each.name for each in model.graph.input]
    speaker = ["sid"] if "sid" in inputs else []
    extractor = onnx.utils.Extractor(model)
    return (
        extractor.extract_model(inputs, seams),
        extractor.extract_model([*seams, *speaker], [model.graph.output[0].name]),
    )
