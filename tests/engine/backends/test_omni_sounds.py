"""What is around an omni model: the sound held for it, its captions and its speed."""

import dataclasses

import numpy as np
import pytest

from antiphon_engine.interfaces import Spoken
from antiphon_engine.listen.turn_audio import Sounds
from antiphon_engine.media.pcm import at_speed
from antiphon_engine.session.session import Session
from antiphon_engine.speak.captions import Captions
from antiphon_protocol import limits, link
from antiphon_protocol.audio import AudioFormat
from tests.support.fakes import FakeModels
from tests.support.media import noise, silence
from tests.support.waiting import until


class Call:
    def __init__(self, scheduler, hears=True):
        self.reports, self.fakes, self.given = [], FakeModels(scheduler), []
        self.fakes.prefill = self._prefill
        models = dataclasses.replace(self.fakes.models(), hears=hears)
        self.session = Session("s", models, scheduler, self.reports.append)
        self.session.handle(link.Listen("s", silence_ms=2_500))

    async def _prefill(self, messages, *_):
        self.given.append(messages[-1].parts[0])

    async def hear(self, pcm):
        """Returns the transcript that follows."""
        before = len(self.reports)

        def transcripts():
            return [each for each in self.reports[before:] if isinstance(each, link.Transcript)]

        self.session.handle(link.Audio("s", data=pcm))
        await until(transcripts)
        return transcripts()[-1]

    async def part(self, sound_id):
        """What the model is given for it."""
        context = (link.ContextMessage("user", (link.SoundRef(sound_id, "words"),)),)
        self.session.handle(link.Prefill("s", len(self.reports), context))
        await until(lambda: self.given)
        return self.given.pop()


async def test_a_turns_sound_is_what_the_recogniser_heard_and_keeps_its_last_pauses_id(scheduler):
    call = Call(scheduler)
    first = await call.hear(silence(1) + noise(1, 0.2) + silence(2))
    assert isinstance(await call.part(first.sound), Spoken)
    second = await call.hear(noise(0.5, 0.2, seed=1) + silence(0.5))
    drafted = await call.part(second.sound)
    final = await call.hear(silence(3))
    assert final.final and final.sound == second.sound != first.sound
    assert (await call.part(final.sound)).recording is drafted.recording
    assert len(call.fakes.heard) == 2
    np.testing.assert_array_equal(drafted.recording.samples, np.concatenate(call.fakes.heard))
    assert type(await call.part(first.sound)) is str

    cleared = await call.hear(noise(0.5, 0.2) + silence(0.5))
    call.session.handle(link.Clear("s"))
    call.session.handle(link.Sync("s"))
    await until(lambda: isinstance(call.reports[-1], link.Synced))
    assert type(await call.part(cleared.sound)) is str
    await call.session.close()


async def test_another_engine_reads_the_transcript_and_an_ordinary_one_holds_nothing(scheduler):
    calls = old, new, ordinary = Call(scheduler), Call(scheduler), Call(scheduler, hears=False)
    lost, own, none = [await call.hear(noise(0.5, 0.2) + silence(0.5)) for call in calls]
    assert lost.turn == own.turn and none.sound is None
    assert type(part := await new.part(lost.sound)) is str and part == "words"
    for call in old, new, ordinary:
        await call.session.close()


async def test_a_recording_is_held_whole(scheduler):
    call = Call(scheduler)
    call.session.handle(link.Recording("s", "r", AudioFormat(), data=silence(2) + noise(1, 0.2)))
    await until(lambda: call.reports)
    assert len((await call.part(call.reports[0].sound)).recording.samples) == 3 * 16_000
    await call.session.close()


@pytest.mark.parametrize("seconds", [1, 45, limits.HEARD_TURN_SECONDS])
def test_what_is_held_is_bounded_and_the_oldest_goes_first(seconds):
    sounds, samples, ids = Sounds(), np.zeros(seconds * 16_000, np.float32), []
    for _ in range(80):
        ids.append(sounds.keep(samples))
        held = [isinstance(sounds.resolve(link.SoundRef(each, "")), Spoken) for each in ids]
        assert held[-1] and held == sorted(held)
        assert sum(held) <= min(limits.HEARD_TURNS, limits.HEARD_SECONDS / seconds)
    assert sounds.keep(np.zeros(limits.HEARD_TURN_SECONDS * 16_000 + 1, np.float32)) is None


def test_captions_are_whole_words_at_about_the_pace_of_speech():
    captions, text = Captions(1.0), "The weather in Lisbon is mild today, with a light wind."
    captions.feed(text[:2])
    given = [captions.during(0.1)[0]]
    captions.feed(text[2:18])
    given.append(captions.during(2.0)[0])
    assert given == ["Th", "e weather in"]
    captions.feed(text[18:])
    captions.end()
    given += [captions.during(0.64)[0], captions.flush()]
    assert given[2:] == [" Lisbon is mild today, with", " a light wind."]  # it catches up

    quick = Captions(2.0)
    quick.feed("今天天气很好我们出去走走吧")
    assert quick.during(0.55)[0] == "今天天气很好"


@pytest.mark.parametrize("speed", [0.25, 1.0, 1.5, 4.0])
async def test_speed_changes_the_length_and_not_the_pitch(speed):
    async def chunks():
        for chunk in np.split(np.sin(np.arange(96_000) * 2 * np.pi * 440 / 24_000), 25):
            yield chunk.astype(np.float32)

    samples = np.concatenate([each async for each in at_speed(chunks(), 24_000, speed)])
    assert len(samples) == pytest.approx(96_000 / speed, rel=0.03)
    assert np.abs(np.fft.rfft(samples)).argmax() * 24_000 / len(samples) == pytest.approx(
        440, abs=3
    )
