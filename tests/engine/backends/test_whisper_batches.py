"""Whisper for several sessions at once, as on a GPU."""

import asyncio

import numpy as np
import pytest
import torch
import transformers

from antiphon_engine.backends.asr.whisper import Whisper, full_window, short_window
from antiphon_engine.backends.asr.whisper_torch import TorchWhisper
from antiphon_engine.interfaces import Segment
from antiphon_engine.loading.load import load_transcriber
from antiphon_engine.loading.plan import plan_models
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.process.options import ModelOptions
from tests.engine.backends.test_speech_models import at_16k
from tests.support.gpus import DEVICES, needs_gpu
from tests.support.media import speech
from tests.support.waiting import finish
from tools import random_models


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return random_models.whisper(tmp_path_factory.mktemp("whisper"))


def load(name, **how):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, **how)
    return model.requires_grad_(False), transformers.WhisperProcessor.from_pretrained(name)


def hiss(seconds):
    return np.random.default_rng(seconds).normal(0, 0.1, seconds * 16_000).astype(np.float32)


def together(transcriber, segments):
    controls = (JobControl(SessionLock(), 0) for _ in segments)
    return asyncio.gather(*map(transcriber.transcribe, segments, controls))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0.01), (torch.float16, 0.15)])
def test_padding_changes_no_windows_logits(tiny, device, dtype, tolerance):
    reference, processor = load(tiny)
    network = TorchWhisper(load(tiny, dtype=dtype)[0].to(device), batched=True)
    sounds, leads = [hiss(1), hiss(2), hiss(4)], [[257], [261, 70, 71, 257], [257, 258]]
    windows = [full_window(), *(short_window(len(each)) for each in sounds[1:])]
    mels = [
        processor.feature_extractor(each, sampling_rate=16_000, max_length=window.samples)
        for each, window in zip(sounds, windows, strict=True)
    ]
    mels = [each.input_features[0] for each in mels]

    listeners = list(map(network.listen, mels, windows))
    asked = list(map(next, listeners))
    decoders = []
    for listener, encoded in zip(
        listeners, asked[0].call([a.argument for a in asked]), strict=True
    ):
        with pytest.raises(StopIteration) as end:
            listener.send(encoded)
        decoders.append(end.value.value)
    first = network.decode(list(zip(decoders, leads, strict=True)))
    assert list(map(len, first)) == list(map(len, leads))
    network.decode([(each, [80]) for each in decoders])
    batched = network.decode([(each, [81]) for each in decoders])

    whole = reference(torch.tensor(mels[0])[None], decoder_input_ids=torch.tensor([[257, 80, 81]]))
    np.testing.assert_allclose(batched[0][0], whole.logits[0, -1], atol=tolerance)
    for mel, window, lead, logits in zip(mels, windows, leads, batched, strict=True):
        alone = finish(TorchWhisper(reference).listen(mel, window))([*lead, 80, 81])
        np.testing.assert_allclose(logits[0], alone[-1], atol=tolerance)


@pytest.mark.slow
async def test_sessions_share_steps_and_each_is_heard_as_if_alone(scheduler):
    model, processor = load("openai/whisper-tiny")
    encoded, decoded = [], []
    model.model.encoder.layers[0].register_forward_hook(lambda *a: encoded.append(len(a[-1])))
    model.proj_out.register_forward_hook(lambda *a: decoded.append(len(a[-1])))
    network = TorchWhisper(model, batched=True)
    transcriber = Whisper(network, processor, model.generation_config, scheduler, "cpu")
    said = ["Thank you.", "What is the capital of France?", "Please call me back in the morning."]
    segments = [Segment(at_16k(speech(each))) for each in said]
    heard = await together(transcriber, segments)
    assert max(encoded) > 1 and max(decoded) > 1
    assert "capital of France" in heard[1].text
    for segment, each in zip(segments, heard, strict=True):
        [alone] = await together(transcriber, [segment])
        assert (each.text, each.confidence) == (
            alone.text,
            pytest.approx(alone.confidence, abs=1e-3),
        )


@pytest.mark.gpu
@needs_gpu
async def test_by_default_a_gpu_batches_in_half_precision(tiny, scheduler):
    transcriber, steps = load_transcriber(plan_models(ModelOptions(asr=tiny)), scheduler), []
    transcriber._network._model.proj_out.register_forward_hook(lambda *a: steps.append(a[-1]))
    await together(transcriber, [Segment(hiss(seconds)) for seconds in (1, 2, 3)])
    assert max(map(len, steps)) > 1
    assert all(each.dtype == torch.float16 and each.isfinite().all() for each in steps)
