"""What a conversation takes to its next engine."""

import pytest

from antiphon_protocol import limits, link
from tests.support.media import b64
from tests.support.scripted import Script

TRANSCRIBE = {"input": {"transcription": {"model": "any"}}}
BYTES_PER_MS = 48


def sound(start_ms, end_ms):
    """No two stretches of it are alike."""
    return b"".join(ms.to_bytes(4) * (BYTES_PER_MS // 4) for ms in range(start_ms, end_ms))


def having_heard(ms):
    call = Script(auto_sync=False, audio=TRANSCRIBE)
    for start in range(0, ms, 500):
        call.send("input_audio_buffer.append", audio=b64(sound(start, start + 500)))
    return call


def move(call):
    """Returns the audio that the next engine is sent."""
    call.detach()
    call.commands.clear()
    call.attach()
    return b"".join(audio.data for audio in call.all(link.Audio))


def test_a_turn_goes_on_with_the_next_engine_and_the_client_sees_one_turn():
    call = having_heard(2_000)
    call.engine(link.SpeechBegan, 700)
    assert move(call) == sound(700, 2_000)
    call.engine(link.SpeechBegan, 0)
    call.engine(link.Synced)
    call.end_turn("My name is Ada.")
    assert call.one("input_audio_buffer.speech_started")["audio_start_ms"] == 700
    assert call.one("input_audio_buffer.speech_stopped")["audio_end_ms"] == 3_700
    assert call.context() == [("user", "My name is Ada.")]


def test_a_turn_that_had_ended_is_transcribed_again_and_answered():
    call = having_heard(3_000)
    call.engine(link.SpeechBegan, 700)
    call.engine(link.TurnEnded, 5, 2_500, 1.8, committed=False)
    assert move(call) == sound(700, 3_000)
    kinds = [type(each) for each in call.commands]
    before = call.commands[: kinds.index(link.Commit)]
    assert b"".join(each.data for each in before if type(each) is link.Audio) == sound(700, 2_500)
    call.engine(link.TurnEnded, 0, 1_800, 1.8, committed=True)
    call.engine(link.Transcript, 0, "Why?", final=True)
    call.engine(link.Synced)
    call.one("input_audio_buffer.committed")
    assert call.context() == [("user", "Why?")]
    call.answer("Because.")
    call.engine(link.SpeechBegan, 2_000)
    assert call.of("input_audio_buffer.speech_started")[-1]["audio_start_ms"] == 2_700


def test_an_answered_turn_is_not_heard_twice():
    call = having_heard(3_500)
    call.speak("Hello.")
    call.end_turn("Hello.")
    call.answer("Hi.")
    assert move(call) == sound(3_000, 3_500)


def test_a_sample_is_never_split_between_engines():
    call = Script()
    call.send("input_audio_buffer.append", audio=b64(bytes(4_800) + b"\1"))
    assert move(call) == bytes(4_800)
    call.send("input_audio_buffer.append", audio=b64(b"\2"))
    assert call.last(link.Audio).data == b"\1\2"


def test_silence_is_not_kept():
    call = having_heard(0)
    for start in range(0, 60_000, 500):
        call.send("input_audio_buffer.append", audio=b64(sound(start, start + 500)))
        call.engine(link.Consumed, 500 * BYTES_PER_MS)
    assert len(move(call)) <= 3_000 * BYTES_PER_MS


def test_a_turn_too_long_to_keep_fails_its_transcription(monkeypatch):
    monkeypatch.setattr(limits, "KEPT_SPEECH_BYTES", 1_000 * BYTES_PER_MS)
    call = having_heard(500)
    call.engine(link.SpeechBegan, 100)
    call.send("input_audio_buffer.append", audio=b64(sound(500, 1_400)))
    call.detach()
    assert call.one("input_audio_buffer.speech_stopped")["audio_end_ms"] == 1_400
    call.one("conversation.item.input_audio_transcription.failed")


def test_media_that_a_second_engine_died_reading_reaches_no_third():
    call = having_heard(1_000)
    call.show()
    assert move(call) and call.all(link.Show)
    assert not move(call) and not call.all(link.Show)


@pytest.mark.parametrize("busy", ["speaking", "replying"])
def test_it_moves_only_between_turns(busy):
    call = Script()
    assert call.conversation.can_move
    call.speak("Hello.")
    if busy == "replying":
        call.end_turn("Hello.")
    assert not call.conversation.can_move
    if busy == "speaking":
        call.end_turn("Hello.")
    call.answer("Hi.")
    assert call.conversation.can_move
