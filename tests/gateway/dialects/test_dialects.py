import base64
import io
import json
import wave

import pytest

from antiphon_gateway.dialects.beta import Beta
from antiphon_gateway.dialects.duplex import Duplex
from antiphon_protocol import link
from antiphon_protocol.audio import AudioFormat
from tests.support.media import b64
from tests.support.scripted import WEATHER, Script


def test_beta_settings_are_flat_both_ways():
    call = Script(dialect=Beta)
    fields = {
        "modalities": ["text", "audio"],
        "voice": "echo",
        "input_audio_format": "g711_ulaw",
        "output_audio_format": "g711_alaw",
        "input_audio_transcription": {"model": "whisper-1"},
        "turn_detection": None,
        "max_response_output_tokens": 50,
        "temperature": 0.7,
        "tools": [WEATHER],
    }
    call.send("session.update", session=fields)
    session = call.one("session.updated")["session"]
    assert {name: session[name] for name in fields} == fields
    assert not session.keys() & {"audio", "type", "output_modalities", "extras"}


def test_beta_events_and_parts_have_their_old_names():
    call = Script(dialect=Beta)
    item = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hi."}]}
    call.send("conversation.item.create", item=item)
    assert call.one("conversation.item.created")["item"]["content"] == item["content"]
    call.events.clear()
    call.send("response.create", response={"modalities": ["audio", "text"], "voice": "sage"})
    call.answer("Yes.")
    assert call.types() == [
        "response.created",
        "response.output_item.added",
        "conversation.item.created",
        "response.content_part.added",
        "response.audio_transcript.delta",
        "response.audio.delta",
        "response.audio.done",
        "response.audio_transcript.done",
        "response.content_part.done",
        "response.output_item.done",
        "response.done",
    ]
    response = call.events[-1]["response"]
    assert response["output"][0]["content"] == [{"type": "audio", "transcript": "Yes."}]
    assert (response["voice"], response["output_audio_format"]) == ("sage", "pcm16")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input_audio_format": "mp3"}, "input_audio_format"),
        ({"turn_detection": {"threshold": 2}}, "turn_detection.threshold"),
        ({"temperature": "hot"}, "temperature"),
        ({"modalities": []}, "modalities"),
    ],
)
def test_a_beta_error_names_the_flat_field(fields, param):
    call = Script(dialect=Beta)
    call.send("session.update", session=fields, event_id="mine")
    error = call.one("error")["error"]
    assert (error["param"], error["event_id"]) == (f"session.{param}", "mine")
    assert error["message"].startswith(f"session.{param}:")


def test_a_beta_transcription_session():
    call = Script(dialect=Beta, attached=False, type="transcription")
    call.attach()
    call.send("transcription_session.update", session={"input_audio_format": "g711_ulaw"})
    assert call.types() == ["transcription_session.created", "transcription_session.updated"]
    assert call.events[1]["session"]["input_audio_format"] == "g711_ulaw"


def duplex(**session):
    call = Script(dialect=Duplex)
    call.send("session.update", session=session)
    return call


def test_a_duplex_session_opens_with_its_first_update():
    call = duplex(instructions="Be brief.", ref_audio="data:", session_id="mine", max_tokens=9)
    assert call.types() == ["session.created", "session.updated"]
    session = call.events[0]["session"]
    assert session["id"].startswith("duplex-") and session["instructions"] == "Be brief."
    assert (session["sample_rate_hz"], session["turn_detection"]) == (16_000, None)
    assert session["max_output_tokens"] == 9 and session["capabilities"]["supports_session_resume"]


@pytest.mark.parametrize(
    ("session", "event", "expected"),
    [
        ({}, {}, AudioFormat(rate=16_000)),
        ({"input_audio_format": "g711_ulaw"}, {}, AudioFormat("audio/pcmu")),
        ({}, {"format": "g711_alaw"}, AudioFormat("audio/pcma")),
        ({"sample_rate": 48_000}, {"format": "f32le"}, AudioFormat("audio/pcm_f32le", 48_000)),
        (
            {"audio": {"input": {"format": {"type": "audio/pcm", "rate": 24_000}}}},
            {},
            AudioFormat(),
        ),
        ({}, {"sample_rate_hz": 44_100}, AudioFormat(rate=44_100)),
    ],
)
def test_duplex_audio_has_the_format_of_its_session_or_its_event(session, event, expected):
    call = duplex(**session)
    call.send("input_audio_buffer.append", audio=b64(bytes(8)), video_frames=["AAAA"], **event)
    assert call.last(link.Audio).format == expected and call.last(link.Show).kind == "frame"


@pytest.mark.parametrize(
    ("event", "code"),
    [
        ({"type": "nonsense"}, "unknown_event"),
        ({"audio": "AAAA"}, "bad_event"),
        ({"type": "input_audio_buffer.append", "audio": "$"}, "bad_audio"),
        (
            {"type": "input_audio_buffer.append", "audio": "AAAA", "format": "mp3"},
            "unsupported_audio_format",
        ),
        (
            {"type": "input_audio_buffer.append", "video_frames": ["AAAA"] * 3},
            "invalid_video_frames",
        ),
        ({"type": "input_audio_buffer.append", "video_frames": ["$"]}, "invalid_video_frames"),
        ({"type": "input_audio_buffer.commit"}, "input_audio_buffer_empty"),
        ({"type": "response.cancel"}, "response_not_active"),
        ({"type": "playback.ack", "played_ms": 1, "response_id": "a"}, "playback_item_not_found"),
        (
            {"type": "playback.ack", "played_ms": 1, "response_id": "a", "item_id": "b"},
            "playback_item_mismatch",
        ),
        (
            {"type": "session.update", "session": {"turn_detection": {"type": "x"}}},
            "unsupported_turn_detection",
        ),
        ({"type": "session.update", "session": {"overlap_policy": "listen"}}, "bad_event"),
    ],
)
def test_duplex_errors_have_the_dialects_codes(event, code):

    call = duplex()
    call.raw(json.dumps({**event, "event_id": "mine"}))
    error = call.one("error")["error"]
    assert (error["code"], error["event_id"]) == (code, "mine")


def commit(call, words, **fields):
    call.auto_sync = False
    call.send(fields.pop("kind", "input_audio_buffer.commit"), **fields)
    call.engine(link.TurnEnded, call.turn, 3000, 2.3, committed=True)
    call.engine(link.Synced)
    call.engine(link.Transcript, call.turn, words, final=True)
    call.turn += 1


@pytest.mark.parametrize(
    ("auto", "fields", "responds"),
    [
        (False, {}, False),
        (False, {"response_create": True}, True),
        (False, {"kind": "input.commit"}, True),
        (True, {}, True),
        (True, {"create_response": False}, False),
    ],
)
def test_which_duplex_commits_are_answered(auto, fields, responds):
    call = duplex(extra_body={"auto_response": auto})
    commit(call, "Hello.", **fields)
    assert bool(call.of("response.created")) == responds


def test_a_commit_of_silence_is_listened_to_unless_it_trails_an_answered_turn():
    call = duplex(extra_body={"auto_response": True})
    call.speak("Hello.")
    call.end_turn("Hello.")
    commit(call, "")
    call.answer("Hi.")
    assert len(call.of("response.done")) == 1 and not call.of("response.listen")
    commit(call, "")
    assert call.one("response.listen")["response"]["status"] == "listening"


@pytest.mark.parametrize(
    ("policy", "acks", "kept"),
    [
        ("commit_all_on_done", [], "One. Two."),
        ("commit_all_on_done", [0, 2000], "One. Two."),
        ("commit_all_on_done", [1000, 0], "One."),
        ("ack_only", [], None),
        ("ack_only", [1000], "One."),
    ],
)
def test_history_keeps_what_was_acknowledged(policy, acks, kept):
    call = duplex(playback_commit_policy=policy)
    call.send("response.create")
    call.send("playback.ack", played_ms=0) if acks else None
    call.answer("One.", " Two.")
    response_id = call.one("response.created")["response_id"]
    assert call.one("response.speak")["item_id"] == f"item_{response_id}"
    for ms in acks:
        call.send("playback.ack", played_ms=ms, response_id=response_id)
        assert call.events[-1]["event"]["playback"]["sent_ms"] == 2000
    call.send("response.create")
    assert call.context() == ([("assistant", kept)] if kept else [])


def test_barge_in_by_signal_and_wav_output():
    call = duplex(output_audio_format="wav", initial_user_text="Hello.")
    call.send("response.create")
    assert call.context() == [("user", "Hello.")]
    call.answer("One.", end=False)
    with wave.open(io.BytesIO(base64.b64decode(call.events[-1]["delta"]))) as file:
        assert file.getnframes() == file.getframerate() == call.events[-1]["sample_rate_hz"]
    call.send("turn.signal", event="barge_in")
    assert call.events[-1]["response"]["status"] == "cancelled"
    call.send("turn.signal", event="user_started")
    assert call.events[-1]["type"] == "turn.event"
