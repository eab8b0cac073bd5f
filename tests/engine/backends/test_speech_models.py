"""Whisper and Piper on their real weights, against their libraries' own output."""

import numpy as np
import piper_tts
import pytest
import torch
import transformers

from antiphon_engine.backends.asr.whisper import FULL_FRAMES, full_window, short_window
from antiphon_engine.backends.asr.whisper_int8 import Int8Whisper
from antiphon_engine.backends.asr.whisper_torch import TorchWhisper
from antiphon_engine.backends.common.hub import voice_file
from antiphon_engine.backends.tts.piper import Piper
from antiphon_engine.interfaces import Heard, Segment
from antiphon_engine.loading.load import load_transcriber
from antiphon_engine.loading.plan import plan_models
from antiphon_engine.media.pcm import Resampler, from_bytes
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.process.options import ModelOptions
from tests.support.media import noise, silence, speech
from tests.support.waiting import finish

OPENING = [50258, 50259, 50359, 50363]


def at_16k(pcm):
    return Resampler(24_000, 16_000).convert(from_bytes(pcm, "audio/pcm"))


@pytest.fixture(scope="module")
def whisper():
    name = ModelOptions(preset="small").asr
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name).requires_grad_(False)
    return model, transformers.WhisperProcessor.from_pretrained(name)


@pytest.mark.parametrize(
    ("network", "short", "least_agreement", "most_divergence"),
    [
        pytest.param(TorchWhisper, False, 1.0, 1e-4, marks=pytest.mark.slow),
        pytest.param(Int8Whisper, False, 0.95, 0.02, marks=pytest.mark.slow),
        pytest.param(TorchWhisper, True, 0.9, 0.05, marks=pytest.mark.slow),
        (Int8Whisper, True, 0.9, 0.05),
    ],
)
def test_whisper_follows_transformers_on_the_full_window(
    whisper, recordings, network, short, least_agreement, most_divergence
):
    model, processor = whisper
    network, expected, actual = network(model), [], []
    for recording in recordings[::4]:
        audio = at_16k(recording.pcm)
        window = short_window(len(audio)) if short else full_window()
        words = processor.tokenizer.encode(f" {recording.words}", add_special_tokens=False)
        whole = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
        expected.append(
            model(whole, decoder_input_ids=torch.tensor([OPENING + words])).logits[0, 3:]
        )
        mel = processor.feature_extractor(audio, sampling_rate=16_000, max_length=window.samples)
        decode = finish(network.listen(mel.input_features[0], window))
        actual += [decode(OPENING)[-1], *(decode([word])[0] for word in words)]
    expected, actual = (
        torch.cat(expected).log_softmax(-1),
        torch.tensor(np.stack(actual)).log_softmax(-1),
    )
    assert (expected.argmax(-1) == actual.argmax(-1)).float().mean() >= least_agreement
    assert (expected.exp() * (expected - actual)).sum(-1).mean() <= most_divergence


@pytest.mark.parametrize("plain", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_guess_saves_steps_and_changes_no_word(plain):
    transcriber = load_transcriber(plan_models(ModelOptions(preset="small", plain=plain)), None)
    audio = at_16k(speech("Could you tell me the way to the nearest railway station?"))

    def heard(guess, opening=""):
        segment = Segment(audio, guess=guess, opening=opening)
        *steps, result = finished(segment)
        return result.text, len(steps)

    def finished(segment):
        steps, result = transcriber._transcribe(segment), None
        while not isinstance(step := steps.send(result), Heard):
            result = step and step.call([step.argument])[0]
            yield step
        yield step

    text, steps = heard("")
    assert "railway station" in text
    assert heard("Could you tell me the way to the near") == (text, steps - 8)
    assert heard("Could you sell me the way to the") == (text, steps - 2)
    assert heard("Could you tell me a lie", "Could you") == (text, steps - 4)
    assert heard(f"{text} Thank you. " * 99)[0] == text


@pytest.mark.slow
async def test_noise_has_no_words_and_a_real_thank_you_does(scheduler):
    transcriber = load_transcriber(plan_models(ModelOptions(preset="small")), scheduler)

    async def words(pcm):
        return (
            await transcriber.transcribe(Segment(at_16k(pcm)), JobControl(SessionLock(), 0))
        ).text

    for pcm in [
        silence(2),
        *(noise(2, level, seed) for seed, level in enumerate([0.003, 0.03, 0.3])),
    ]:
        assert await words(pcm) == ""
    assert "thank you" in (await words(silence(0.3) + speech("Thank you."))).lower()


@pytest.mark.slow
async def test_noise_is_not_taken_for_the_prompt_and_repetition_is_not_taken_for_a_loop(scheduler):
    transcriber = load_transcriber(plan_models(ModelOptions(preset="small")), scheduler)

    async def words(pcm, **hints):
        segment = Segment(at_16k(pcm), **hints)
        return (await transcriber.transcribe(segment, JobControl(SessionLock(), 0))).text

    for seed in range(3):
        assert await words(noise(2, 0.1, seed), prompt="Acme, refund, invoice.") == ""
    heard = await words(speech("I can't hear you.") * 4 + speech("Please call me back tomorrow."))
    assert heard.count("hear you") == 4 and "tomorrow" in heard


@pytest.mark.slow
async def test_a_short_window_that_loops_is_done_again_on_the_full_one(scheduler):
    transcriber = load_transcriber(plan_models(ModelOptions(preset="small")), scheduler)
    listen, sizes = transcriber._network.listen, []

    def stuck_when_short(mel, window):
        sizes.append(len(window.rows))
        decode = yield from listen(mel, window)

        def stuck(tokens):
            logits = decode(tokens)
            logits[-1, 572] += 100
            return logits

        stuck.drop = decode.drop
        return decode if sizes[-1] == FULL_FRAMES else stuck

    transcriber._network.listen = stuck_when_short
    audio = at_16k(speech("What is the capital of France?"))
    heard = await transcriber.transcribe(Segment(audio), JobControl(SessionLock(), 0))
    assert "capital of France" in heard.text
    assert sizes[0] < 400 and sizes[1:] == [FULL_FRAMES]


def test_piper_in_chunks_makes_the_same_sound_as_piper_whole():
    file, text = (
        voice_file(ModelOptions(preset="small").voice[0]),
        "Spiders have eight legs, and most have eight eyes, though few of them can see very far.",
    )
    library, ours = piper_tts.PiperVoice.load(file), Piper(file, None)
    style = piper_tts.SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
    [expected] = library.synthesize(text, style)
    chunks = list(ours.vocode(ours.plan(expected.phonemes, 1.0, noise=0)))
    assert len(chunks) > 3
    np.testing.assert_allclose(np.concatenate(chunks), expected.audio_float_array, atol=1e-3)
