"""Whisper's token times against transformers' own, and which Whispers translate."""

import numpy as np
import pytest
import torch
import transformers
from transformers.models.whisper.generation_whisper import _dynamic_time_warping

from antiphon_engine.backends.asr import alignment
from antiphon_engine.backends.asr.whisper import Whisper, full_window, short_window
from antiphon_engine.backends.asr.whisper_int8 import Int8Whisper
from antiphon_engine.backends.asr.whisper_torch import TorchWhisper
from antiphon_engine.interfaces import Segment
from antiphon_engine.loading.load import load_transcriber
from antiphon_engine.loading.plan import plan_models
from antiphon_protocol.process.options import ModelOptions
from tests.engine.backends.test_speech_models import OPENING, at_16k
from tests.engine.backends.test_whisper_batches import hiss, load
from tests.support.waiting import finish
from tools import random_models


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return random_models.whisper(tmp_path_factory.mktemp("whisper"))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 2), (20, 90)], ids=str)
def test_the_path_is_transformers_own(shape):
    costs = np.random.default_rng(0).normal(size=shape)
    rows, columns = _dynamic_time_warping(costs)
    assert alignment._warp(costs) == columns[np.diff(rows, prepend=-1) > 0].tolist()


@pytest.mark.parametrize(("network", "most_error"), [(TorchWhisper, 1e-3), (Int8Whisper, 0.15)])
def test_the_attention_is_transformers_own(tiny, network, most_error):
    model, processor = load(tiny, attn_implementation="eager")
    mel = processor(hiss(1), sampling_rate=16_000, return_tensors="pt").input_features
    tokens = [257, 258, 80, 81, 82]
    layers = model(mel, decoder_input_ids=torch.tensor([tokens]), output_attentions=True)
    expected = layers.cross_attentions[1][0, :, 2:].numpy()  # it names no heads, so the upper half
    decode = finish(network(model).listen(mel[0].numpy(), full_window()))
    decode(tokens[:2])
    assert np.abs(decode.cross_attention(tokens[2:]) - expected).sum(-1).mean() < most_error


def test_a_turn_that_wants_no_times_is_not_aligned(tiny, monkeypatch):
    model, processor = load(tiny)
    whisper = Whisper(TorchWhisper(model), processor, model.generation_config, None, "cpu")
    window = short_window(16_000)
    timed = finish(whisper.attempt(Segment(hiss(1), wants_times=True), window))
    monkeypatch.delattr(TorchWhisper, "cross_attention")
    plain = finish(whisper.attempt(Segment(hiss(1)), window))
    assert timed.timed and not plain.timed and plain.text == timed.text


@pytest.mark.parametrize(
    ("decoder_is_whole", "is_multilingual"), [(True, True), (True, False), (False, True)]
)
def test_only_a_whole_multilingual_whisper_translates(
    tiny, tmp_path, decoder_is_whole, is_multilingual
):
    model, processor = load(tiny, **({"encoder_layers": 2} if decoder_is_whole else {}))
    model.generation_config.task_to_id["translate"] = 261
    if not is_multilingual:
        del model.generation_config.lang_to_id, model.generation_config.task_to_id
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    plan = plan_models(ModelOptions(asr=str(tmp_path), plain=True))
    assert load_transcriber(plan, None).translates == (decoder_is_whole and is_multilingual)


@pytest.mark.slow
def test_token_times_are_near_transformers_own(recordings):
    name = ModelOptions(preset="small").asr
    model, processor = load(name, attn_implementation="eager")
    errors = {TorchWhisper(model): [], Int8Whisper(model): []}
    for recording in recordings[::4]:
        audio = at_16k(recording.pcm)
        given = processor(audio, sampling_rate=16_000, return_attention_mask=True)
        given = transformers.BatchFeature(dict(given), "pt")
        theirs = model.generate(
            **given, language="en", return_token_timestamps=True, return_dict_in_generate=True
        )
        tokens = theirs["sequences"][0, len(OPENING) - 1 : -1].tolist()
        # Its time for a token is where the next begins. The last is where the pause has gone.
        expected = theirs["token_timestamps"][0, len(OPENING) : -2].numpy()
        window = short_window(len(audio))
        mel = processor.feature_extractor(audio, sampling_rate=16_000, max_length=window.samples)
        for network, own in errors.items():
            decode = finish(network.listen(mel.input_features[0], window))
            decode(OPENING[:-1])
            edges = finish(alignment.token_edges(decode.cross_attention, tokens, len(audio)))
            own += list(np.abs(np.array(edges[2:-1]) * 0.02 - expected[1:]))
    for network, own in errors.items():
        print(type(network).__name__, len(own), np.quantile(own, [0.5, 0.9, 1]))
        assert np.median(own) < 0.021 and np.quantile(own, 0.9) < 0.1
