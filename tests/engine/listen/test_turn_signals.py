import numpy as np
import pytest

from antiphon_engine.backends.asr.silero import Silero
from antiphon_engine.interfaces import Heard
from antiphon_engine.listen.backchannels import is_backchannel
from antiphon_engine.listen.end_of_turn import wait_ms
from antiphon_engine.media.pcm import from_bytes, to_bytes
from tests.engine.listen.test_listen import hear
from tests.support.media import noise, silence, speech

QUESTION = "What is the capital of France?"
CHATTER = "We should leave before the traffic starts, or else take the train in the morning. " * 2


def quieter(pcm, decibels):
    return to_bytes(from_bytes(pcm, "audio/pcm") * 10 ** (-decibels / 20))


def mixed(*sounds):
    size = max(map(len, sounds))
    return to_bytes(sum(from_bytes(each.ljust(size, b"\0"), "audio/pcm") for each in sounds))


@pytest.mark.parametrize("words", ["", "Mm-hmm.", "Uh-huh, yeah.", "I see.", "Oh, okay."])
def test_assent_is_a_backchannel(words):
    assert is_backchannel(Heard(words))


@pytest.mark.parametrize("words", ["Huh?", "Mom?", "B.", "No.", "Paris.", "Okay, why?"])
def test_a_short_answer_is_not(words):
    assert not is_backchannel(Heard(words, first_words={words: 0.7, " Oh": 0.03}))


def test_a_guess_is_judged_by_the_other_guesses():
    assert is_backchannel(Heard("Run.", first_words={" Run": 0.45, " Right": 0.2}))
    assert is_backchannel(Heard("Yeah, act"), is_unfinished=True)
    assert not is_backchannel(Heard("Yeah, actually I"), is_unfinished=True)


def test_each_signal_and_the_eagerness_move_the_wait():
    usual = wait_ms(0.5, 0.8, 0.1, "auto")
    assert wait_ms(0.5, 0.8, 0.1, "high") < usual < wait_ms(0.5, 0.8, 0.1, "low")
    for surer in [(0.9, 0.8, 0.1), (0.5, 0.97, 0.1), (0.5, 0.8, 0.5)]:
        assert wait_ms(*surer, "auto") < usual
    assert wait_ms(1, 1, 1, "high") == 200 and wait_ms(0, 0, 0, "high") == 2_000


@pytest.mark.parametrize("decibels", [20, 30])
async def test_talk_in_the_background_neither_holds_a_turn_nor_starts_one(scheduler, decibels):
    question = silence(0.5) + speech(QUESTION)
    [(_, alone)], _ = await hear(scheduler, [question + silence(1)], Silero())
    room = mixed(question, silence(0.6) + quieter(speech(CHATTER), decibels)) + silence(1)
    [(_, end)], _ = await hear(scheduler, [room], Silero(), one_speaker=True)
    assert end == pytest.approx(alone, abs=300)
    edges, _ = await hear(scheduler, [room], Silero())
    assert edges[-1][1] > alone + 5_000, "a transcription session hears everyone"


async def test_a_quiet_caller_is_heard_and_so_is_one_who_has_moved_away(scheduler):
    loud, soft = speech(QUESTION), quieter(speech(QUESTION), 24)
    call = [soft + silence(1), loud + silence(18), soft + silence(1)]
    edges, _ = await hear(scheduler, call, Silero(), one_speaker=True)
    assert len(edges) == 3


async def test_noise_reduction_lowers_the_noise_and_keeps_the_speech(scheduler):
    room = mixed(silence(2) + speech(QUESTION), noise(5, 0.02))
    _, [[plain]] = await hear(scheduler, [room], Silero())
    _, [[reduced]] = await hear(scheduler, [room], Silero(), reduces_noise=True)
    assert np.std(reduced[:3_000]) < 0.6 * np.std(plain[:3_000])
    assert np.std(reduced) > 0.8 * np.std(plain)
