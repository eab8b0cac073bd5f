"""Sound, words and frames that arrive in awkward pieces."""

import asyncio

import numpy as np
import pytest

from antiphon_engine.backends.asr.silero import Silero
from antiphon_engine.interfaces import Sound
from antiphon_engine.media.pcm import Resampler, from_bytes
from antiphon_engine.session.session import Session
from antiphon_engine.speak.phrases import PhraseSplitter, speakable
from antiphon_protocol import link
from antiphon_protocol.audio import AudioFormat
from tests.engine.listen.test_listen import hear
from tests.support.fakes import FakeModels
from tests.support.media import b64, silence, speech
from tests.support.parrot import tone
from tests.support.scripted import Script
from tests.support.waiting import until
from tests.support.watched import Watched


def test_audio_cut_in_mid_sample_gives_the_same_samples():
    call, pcm = Script(), tone(0.04)
    for piece in pcm[:961], pcm[961:]:
        call.send("input_audio_buffer.append", audio=b64(piece))
    heard = [from_bytes(each.data, each.format.type) for each in call.all(link.Audio)]
    assert np.array_equal(np.concatenate(heard), from_bytes(pcm, "audio/pcm"))


@pytest.mark.parametrize("rate", [22_050, 24_000])
async def test_a_pause_of_an_odd_length_leaves_whole_samples_in_every_delta(scheduler, rate):
    class Pausing(FakeModels):
        rate = 22_050

        async def speak(self, phrase, speed, control):
            yield Sound(np.full(2_205, 0.1, np.float32), 0.35)
            yield Sound(np.zeros(5_513, np.float32), 0.35)

    reports, fakes = [], Pausing(scheduler, reply="Hello there. Good day.")
    session = Session("s", fakes.models(), scheduler, reports.append)
    context = (link.ContextMessage("user", ("Hi.",)),)
    request = link.Request(context, 100, link.Speech(AudioFormat(rate=rate)))
    session.handle(link.Generate("s", 1, request))
    await until(lambda: reports and isinstance(reports[-1], link.Ended))
    await session.close()
    sizes = [len(each.data) for each in reports if isinstance(each, link.Sound)]
    assert not any(size % 2 for size in sizes)
    assert sum(sizes) / 2 / rate == pytest.approx(0.7, abs=0.001)


async def test_a_gap_in_arrival_leaves_no_click(scheduler):
    reports, fakes, pcm = [], FakeModels(scheduler), tone(1)
    session = Session("s", fakes.models(), scheduler, reports.append)
    session.handle(link.Listen("s", silence_ms=None))
    for start in range(0, len(pcm), 960):
        session.handle(link.Audio("s", AudioFormat(), data=pcm[start : start + 960]))
        await asyncio.sleep(0.3 * (start == 24_000))
    session.handle(link.Commit("s"))
    await until(lambda: fakes.heard)
    await session.close()
    one_pass = Resampler(24_000, 16_000).convert(from_bytes(pcm, "audio/pcm"))
    assert np.array_equal(fakes.heard[0], one_pass)


async def test_a_no_of_under_200_ms_is_a_turn_that_ends_after_the_usual_silence(scheduler):
    samples = np.frombuffer(speech("No.", length=0.5), "<i2")
    word = samples[np.flatnonzero(np.abs(samples) > 1_000)[0] :][:4_560].tobytes()  # 190 ms
    [(_, end_ms)], [heard] = await hear(scheduler, [silence(1) + word + silence(1)], Silero())
    assert heard and end_ms <= 1_190 + 500 + 64


@pytest.mark.parametrize("asked", [2_001, 5_000])
def test_truncating_past_the_end_is_clamped(asked):
    call = Script()
    call.write("Count.")
    call.send("response.create")
    call.answer("One.", " Two.")
    item_id = call.one("response.output_item.added")["item"]["id"]
    call.send("conversation.item.truncate", item_id=item_id, audio_end_ms=asked)
    assert call.one("conversation.item.truncated")["audio_end_ms"] == 2_000
    assert not call.of("error")


def test_a_number_cut_at_its_point_is_one_phrase_and_a_last_number_is_spoken():
    def spoken(*pieces):
        splitter = PhraseSplitter()
        phrases = [phrase for piece in pieces for phrase in splitter.feed(piece)] + splitter.flush()
        return [speakable(phrase, "en") for phrase in phrases]

    assert spoken("It weighs 2.", "5 kg.") == ["It weighs 2.5 kilograms."]
    assert spoken("It weighs 2.") == ["It weighs 2."]


def test_a_watch_that_judges_half_its_frames_stays_level_for_ten_minutes():
    call = Watched(options={"no_memory": True})
    call.frame(0)
    for level in range(300):
        _, newest = call.frame(level % 200), call.frame(255 - level % 200)
        call.score(0.1)
        assert call.last(link.RunGate).frames[-1].picture == newest
        assert len(call.held()) <= 2
