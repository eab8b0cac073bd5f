"""Runs the baseline: the same models, called one after another by plain library calls."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from PIL.Image import Image

from antiphon_bench.options import REPLY_TOKENS
from antiphon_bench.speech import Utterance
from antiphon_client.internal.files import RATE
from antiphon_protocol.process.options import ModelOptions
from antiphon_protocol.session import DEFAULT_INSTRUCTIONS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import huggingface_hub
import jiwer
import piper_tts
import torch
import transformers


@dataclass(frozen=True)
class PlainTurn:
    heard: str
    seconds: float  # from the end of the silence to the first sound


class PlainWhisper:
    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._processor = transformers.WhisperProcessor.from_pretrained(name)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(name)

    def transcribe(self, pcm: bytes) -> str:
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate = RATE
        audio = av.AudioResampler("flt", "mono", 16_000).resample(frame)[0].to_ndarray()[0]
        features = self._processor(audio, sampling_rate=16_000, return_tensors="pt")
        tokens = self._model.generate(features.input_features, language="en", task="transcribe")
        return str(self._processor.decode(tokens[0], skip_special_tokens=True)).strip()

    def word_errors(self, said: Sequence[str], heard: Sequence[str]) -> float:
        """Counts word errors after Whisper's own normaliser, so that "10" for "ten" is no error."""
        normalise = self._processor.tokenizer.normalize
        return float(jiwer.wer([*map(normalise, said)], [*map(normalise, heard)]))


def converse(whisper: PlainWhisper, script: Sequence[Utterance]) -> list[PlainTurn]:
    """Times a script with the default models. The first call of each is an uncounted warm-up."""
    models = ModelOptions(preset="small")
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.model)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        models.model, dtype=torch.float32
    )
    voice = load_voice(models.voice[0])

    def turn(utterance: Utterance, messages: list[dict[str, str]]) -> PlainTurn:
        began = time.monotonic()
        heard = whisper.transcribe(utterance.pcm)
        messages.append({"role": "user", "content": heard})
        prompt: Any = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = model.generate(**prompt, max_new_tokens=REPLY_TOKENS, use_cache=True)
        reply = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply.strip()})
        next(iter(voice.synthesize(reply)), None)  # its first sentence is enough to start playing
        return PlainTurn(heard, time.monotonic() - began)

    turn(script[0], [])
    messages = [{"role": "system", "content": DEFAULT_INSTRUCTIONS}]
    return [turn(utterance, messages) for utterance in script]


def forward_pass(image: Image, question: str) -> float:
    """Returns the default model's best of eight times on one frame, not split into tiles."""
    name = ModelOptions(preset="small").model
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    pictures = transformers.SmolVLMImageProcessorPil.from_pretrained(name, do_image_splitting=False)
    pixels = pictures(images=[[image]], return_tensors="pt")
    rows = (
        model.config.vision_config.image_size
        // model.config.vision_config.patch_size
        // model.config.scale_factor
    ) ** 2
    edge = "<fake_token_around_image>"
    messages = [
        {"role": "user", "content": f"{edge}<global-img>{'<image>' * rows}{edge}{question}"}
    ]
    prompt: Any = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    times = []
    for _ in range(8):
        began = time.monotonic()
        with torch.inference_mode():
            model(**prompt, pixel_values=pixels.pixel_values, logits_to_keep=1)
        times.append(time.monotonic() - began)
    return min(times)


def speak(speaker: piper_tts.PiperVoice, text: str, rate: int = RATE) -> bytes:
    pcm = np.concatenate([chunk.audio_int16_array for chunk in speaker.synthesize(text)])
    frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
    frame.sample_rate = speaker.config.sample_rate
    return av.AudioResampler("s16", "mono", rate).resample(frame)[0].to_ndarray().tobytes()


def load_voice(name: str) -> piper_tts.PiperVoice:
    return piper_tts.PiperVoice.load(voice_file(name))


def voice_file(name: str) -> str:
    locale, speaker, quality = name.split("-")
    file = f"{locale[:2]}/{locale}/{speaker}/{quality}/{name}.onnx"
    huggingface_hub.hf_hub_download("rhasspy/piper-voices", f"{file}.json")
    return huggingface_hub.hf_hub_download("rhasspy/piper-voices", file)
