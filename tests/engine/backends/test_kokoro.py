"""Kokoro's real graph. Its voice files come from its makers' npm package, which has them all."""

import asyncio
import functools
import shutil
import subprocess

import numpy as np
import pytest
import torch

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.hub import kokoro_files
from antiphon_engine.backends.onnx.runtime import open_graph
from antiphon_engine.backends.tts import kokoro
from antiphon_engine.backends.tts.kokoro import Kokoro
from antiphon_engine.interfaces import Segment
from antiphon_engine.loading.load import load_transcriber, load_voices
from antiphon_engine.loading.plan import plan_models
from antiphon_engine.media.pcm import Resampler
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions
from tests.support.gpus import DEVICES
from tests.support.waiting import finish
from tools import random_kokoro
from tools.random_models import tone_voices


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kokoro")
    subprocess.run(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder, check=True)
    shutil.unpack_archive(next(folder.glob("*.tgz")), folder, filter="data")
    return folder / "package/voices"


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "is_parallel", lambda _: True)
    monkeypatch.setattr(kokoro, "_open", functools.cache(kokoro._open.__wrapped__))


async def spoken(voice, phrase):
    sounds = voice.speak(phrase, 1.0, JobControl(SessionLock(), 0))
    return np.concatenate([np.zeros(0, np.float32), *[each.samples async for each in sounds]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "language", "words"),
    [
        ("af_heart", "en", "The judge bought a little bottle of water"),
        ("bf_emma", "en", "Where is the church"),
        ("ef_dora", "es", "Quiero reservar una mesa"),
    ],
)
async def test_whisper_understands_it(voices, scheduler, name, language, words):
    voice = Kokoro(kokoro_files(f"{voices}/{name}.bin"), scheduler)
    audio = Resampler(voice.rate, 16_000).convert(np.pad(await spoken(voice, f"{words}."), 7_000))
    transcriber = load_transcriber(
        plan_models(ModelOptions(preset="small", device="cpu")), scheduler
    )
    heard = await transcriber.transcribe(
        Segment(audio, [voice.language]), JobControl(SessionLock(), 0)
    )
    assert voice.language == language and words.lower() in heard.text.lower()


@pytest.mark.slow
def test_in_steps_it_makes_the_sound_of_the_whole_graph(voices):
    files = kokoro_files(f"{voices}/af_heart.bin")
    voice, fed = Kokoro(files, None), []
    staged = voice._graph
    voice._graph = type("Spy", (), {"run": lambda _, feed: fed.append(feed) or staged.run(feed)})()
    samples = finish(voice.synthesise(voice.phonemes("Hello there."), 1.0))
    [whole] = open_graph(files.graph.read_bytes()).run(None, fed[0])
    assert len(staged._stages) > 10 and np.corrcoef(samples, whole[0])[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_torch_makes_the_sound_of_the_graph(voices, as_on_a_gpu, device):
    files = kokoro_files(f"{voices}/af_heart.bin")
    voice, graph = Kokoro(files, None, device), open_graph(files.graph.read_bytes())
    asked = [("Hello there.", 1.0), ("Where is the church, please?", 1.2)]
    phrases = [next(voice.synthesise(voice.phonemes(t), speed)).argument for t, speed in asked]
    for phrase, samples in zip(phrases, voice._graph.speak(phrases), strict=True):
        feed = {"input_ids": [phrase.tokens], "style": phrase.style, "speed": [phrase.speed]}
        [wanted] = graph.run(None, feed)
        # The phases of its silent bands are rounding noise, so no two runtimes agree exactly.
        assert np.corrcoef(samples, wanted[0])[0, 1] > 0.98
        assert samples.std() == pytest.approx(wanted.std(), rel=0.05)


@pytest.mark.parametrize("device", DEVICES)
async def test_the_phrases_of_several_calls_share_a_pass_and_keep_their_sound(
    tmp_path, scheduler, as_on_a_gpu, device
):
    voice, sizes = Kokoro(kokoro_files(str(random_kokoro.save(tmp_path))), scheduler, device), []
    speak = voice._graph.speak
    voice._graph.speak = lambda phrases: sizes.append(len(phrases)) or speak(phrases)
    phrases = ["Hello.", "It is a fine day,", "No", "Where is it?"]
    together = await asyncio.gather(*(spoken(voice, each) for each in phrases))
    assert voice.device == device and max(sizes) > 1
    for phrase, samples in zip(phrases, together, strict=True):
        assert len(samples) > 2_400
        np.testing.assert_allclose(samples, await spoken(voice, phrase), atol=2e-3)


def test_it_loads_while_another_model_has_changed_the_default_type(tmp_path, as_on_a_gpu):
    files = kokoro_files(str(random_kokoro.save(tmp_path)))
    torch.set_default_dtype(torch.float16)
    try:
        voice = Kokoro(files, None)
    finally:
        torch.set_default_dtype(torch.float32)
    asked = next(voice.synthesise("hI", 1.0))
    assert asked.call([asked.argument])[0].any()


def test_a_graph_of_another_shape_stays_on_the_cpu(tmp_path):
    file = tone_voices(tmp_path, {"af_tone": 0.5}) / "voices/af_tone.bin"
    assert Kokoro(kokoro_files(str(file)), None, "cuda").device == "cpu"


async def test_a_phrase_too_long_for_the_graph_loses_nothing(tmp_path, scheduler):
    file = tone_voices(tmp_path, {"af_tone": 0.5}) / "voices/af_tone.bin"
    voice = load_voices(plan_models(ModelOptions(voice=[f"marin={file}"])), scheduler).choose(
        "marin", None
    )
    phonemes = len(voice.phonemes(phrase := "hello " * 150))
    assert phonemes > 510 and len(await spoken(voice, phrase)) > 1_200 * phonemes
    assert not len(await spoken(voice, "…"))


def test_a_voices_name_tells_its_country(tmp_path):
    folder = tone_voices(tmp_path, {"af_tone": 0.5, "bm_tone": 0.5}) / "voices"
    voices = [Kokoro(kokoro_files(str(file)), None) for file in sorted(folder.glob("*.bin"))]
    assert [voice.region for voice in voices] == ["US", "GB"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("af_short", "rows of 256"), ("af_none", "No such file"), ("jf_alpha", "must start with")],
)
def test_a_voice_that_cannot_be_used_says_why(tmp_path, name, cause):
    folder = tone_voices(tmp_path, {"jf_alpha": 0.5}) / "voices"
    (folder / "af_short.bin").write_bytes(bytes(100))
    with pytest.raises(CommandError, match=cause):
        load_voices(plan_models(ModelOptions(voice=[f"{folder}/{name}.bin"])), None)
