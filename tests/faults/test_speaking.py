"""Replies that are hard to say, through an engine's session."""

import numpy as np
import pytest

from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.interfaces import Models, Sound
from antiphon_engine.session.session import Session
from antiphon_protocol import link
from antiphon_protocol.audio import AudioFormat
from tests.support.fakes import FakeModels, LoudnessDetector
from tests.support.waiting import until


class NotingVoice:
    """It says each phrase in one second, and notes it."""

    def __init__(self, language, region="", rate=24_000):
        self.language, self.region, self.rate, self.said = language, region, rate, []

    async def speak(self, phrase, speed, control):
        self.said.append(phrase)
        yield Sound(np.full(self.rate, 0.1, np.float32), 1.0)


async def answered(scheduler, reply, *voices, question="Hi."):
    """Returns the reply's transcript, and its seconds of sound."""
    reports, fakes = [], FakeModels(scheduler, reply=reply)
    named = Voices({each.language: each for each in voices})
    session = Session(
        "s", Models(LoudnessDetector(), fakes, fakes, named), scheduler, reports.append
    )
    context = (link.ContextMessage("user", (question,)),)
    session.handle(link.Generate("s", 1, link.Request(context, 100, link.Speech(AudioFormat()))))
    await until(lambda: reports and isinstance(reports[-1], link.Ended))
    await session.close()
    size = sum(len(each.data) for each in reports if isinstance(each, link.Sound))
    return "".join(each.text for each in reports if isinstance(each, link.Words)), size / 48_000


async def test_fenced_code_is_in_the_transcript_and_is_not_spoken(scheduler):
    voice, reply = NotingVoice("en"), "Run this: ```sql SELECT a. FROM b; ``` Then rest."
    assert await answered(scheduler, reply, voice) == (reply, 2)
    assert voice.said == ["Run this:", "Then rest."]


async def test_a_second_voice_with_another_rate_says_its_own_script(scheduler):
    english, russian = NotingVoice("en"), NotingVoice("ru", rate=16_000)
    transcript, seconds = await answered(scheduler, reply := "Say да now.", english, russian)
    assert (english.said, russian.said) == (["Say", "now."], ["да"])
    assert transcript == reply and seconds == pytest.approx(3, abs=0.001)


async def test_the_question_and_the_voices_country_reach_the_reading(scheduler):
    voice = NotingVoice("en", "GB")
    await answered(scheduler, "4821. Until 12/01/27.", voice, question="What is my PIN?")
    assert " ".join(voice.said) == "4 8 2 1. Until the twelfth of January, twenty-seven."


async def test_a_talker_is_not_given_fenced_code(scheduler):
    class Following(NotingVoice):
        async def follow(self, texts, chat, speed, control):
            async for text in texts:
                self.said.append(text)
                yield np.full(2_400, 0.1, np.float32)

    talker, reply = Following("en"), "Run this: ```sql SELECT a; ``` Then rest."
    assert (await answered(scheduler, reply, talker))[0] == reply
    assert "".join(talker.said).split() == ["Run", "this:", "Then", "rest."]
