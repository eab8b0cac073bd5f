import random

import numpy as np
import pytest

from antiphon_bench.acoustics import Acoustics, Room, TelephoneLine
from antiphon_engine.backends.asr.silero import Silero
from antiphon_engine.listen.echo.canceller import EchoCanceller
from antiphon_engine.listen.echo.reference import Reference
from antiphon_engine.media.pcm import Resampler, from_bytes, to_bytes
from antiphon_protocol import limits
from antiphon_protocol.audio import AudioFormat
from tests.support.media import silence, speech

REPLY = "The capital of France is Paris, which lies on the river Seine."
FORMAT, RATE = AudioFormat(), 16_000


def narrow(pcm):
    return Resampler(24_000, RATE).convert(from_bytes(pcm, "audio/pcm"))


def in_room(acoustics, played, said=b"", stop_at=None):
    room = Room(acoustics)
    room.play(played, 0)
    if stop_at:
        room.stop(round(stop_at * 24_000))
    heard = room.hear(said.ljust(len(played) + 96_000, b"\0"))
    if acoustics.telephone:
        line = TelephoneLine()
        heard = line.decode(line.encode(heard))
    return narrow(heard)


def cancelled(canceller, heard, sizes=lambda: 320):
    pieces, at = [], 0
    while at < len(heard):
        pieces.append(canceller.process(heard[at : (at := at + sizes())]))
    return np.concatenate([*pieces, canceller.flush()])


def playing(pcm):
    canceller = EchoCanceller()
    canceller.play(pcm[:24_000], FORMAT, follows=False)
    canceller.play(pcm[24_000:], FORMAT, follows=True)
    return canceller


def is_gone(left, heard):
    score = Silero().open()
    scores = [score(window) for window in left[: len(left) // 512 * 512].reshape(-1, 512)]
    return max(scores) < 0.5 and decibels(left, heard) < -20


def decibels(samples, over):
    return 10 * np.log10(np.square(samples).sum() / np.square(over).sum() + 1e-12)


@pytest.mark.parametrize(
    "room", [Acoustics(0.5, 40), Acoustics(0.05, 400, telephone=True), Acoustics(0.2, 1_200)]
)
def test_the_echo_of_each_reply_is_taken_out_though_its_delay_changes(room):
    canceller = EchoCanceller()
    for text, late in [(REPLY, 0), ("Seven times eight is fifty six.", 0.033)]:
        canceller.play(speech(text), FORMAT, follows=False)
        heard = in_room(room, silence(late) + speech(text))
        left = cancelled(canceller, heard)
        assert len(left) == len(heard) and is_gone(left, heard)


def test_a_clock_that_drifts_is_followed():
    reply = speech(f"{REPLY} It is known for its museums, its bread and its many bridges.")
    samples = from_bytes(reply, "audio/pcm")
    times = np.arange(len(samples))
    slower = to_bytes(np.interp(times * (1 - 300e-6), times, samples))
    heard = in_room(Acoustics(0.3, 150), slower)
    assert is_gone(cancelled(playing(reply), heard), heard)


def test_speech_over_the_echo_is_kept_and_the_echo_is_not(recordings):
    said = silence(1.5) + recordings[5].pcm
    heard, alone = (in_room(Acoustics(each), speech(REPLY), said) for each in (0.5, 0))
    left = cancelled(playing(speech(REPLY)), heard)
    assert decibels(left - alone, alone) < decibels(heard - alone, alone) - 5
    assert decibels(left, alone) > -3


def test_sound_with_no_echo_in_it_is_not_changed(recordings):
    for recording in recordings[::3]:
        heard = narrow(recording.pcm)
        assert np.array_equal(cancelled(playing(speech(REPLY)), heard), heard), recording.words


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (REPLY, "Actually, make it Tuesday."),
        (
            "The sky appears blue due to a phenomenon called Rayleigh scattering.",
            "What is two plus two?",
        ),
    ],
)
def test_other_words_in_the_voice_of_the_reply_are_not_taken_for_its_echo(reply, said):
    heard = narrow(silence(0.6) + speech(said))
    assert np.array_equal(cancelled(playing(speech(reply)), heard), heard)


def test_an_echo_with_a_strong_reflection_is_taken_out():
    heard = in_room(Acoustics(0.3, 100), speech(REPLY))
    heard += 0.9 * np.roll(heard, RATE // 25)
    assert is_gone(cancelled(playing(speech(REPLY)), heard), heard)


def test_the_result_is_the_same_however_the_audio_is_cut(recordings):
    heard = in_room(Acoustics(0.3), speech(REPLY), silence(2) + recordings[5].pcm)
    chance = random.Random(0)
    ragged = cancelled(playing(speech(REPLY)), heard, lambda: chance.choice([1, 159, 320, 2_731]))
    assert np.array_equal(ragged, cancelled(playing(speech(REPLY)), heard))


@pytest.mark.parametrize("stop_at", [1.0, None])
def test_a_player_may_stop_when_it_is_told_to_or_play_on(recordings, stop_at):
    said = silence(2) + recordings[5].pcm if stop_at else b""
    heard, canceller = in_room(Acoustics(0.3), speech(REPLY), said, stop_at), playing(speech(REPLY))
    cancelled(canceller, heard[:RATE])
    canceller.stop()
    left, rest = cancelled(canceller, heard[RATE:])[RATE:], heard[2 * RATE :]
    assert np.array_equal(left, rest) if stop_at else is_gone(left, rest)


def test_unplayed_sound_is_kept_only_up_to_the_limit():
    reference = Reference()
    for second in range(limits.ECHO_REFERENCE_SECONDS + 50):
        reference.add(silence(1), FORMAT, None if second else 0)
    assert reference.end == limits.ECHO_REFERENCE_SECONDS * RATE
