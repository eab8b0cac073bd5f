import json

import pytest
from openai.types.realtime import RealtimeSessionCreateRequest

from antiphon_protocol import limits, link
from antiphon_protocol.session import Session
from tests.support.scripted import Script


def update(**session):
    return {"type": "session.update", "session": session}


def item(*content, role="user", **fields):
    message = {"type": "message", "role": role, "content": content, **fields}
    return {"type": "conversation.item.create", "item": message}


def text(words):
    return {"type": "input_text", "text": words}


def hearing(**fields):
    return update(instructions="Lost.", audio={"input": fields})


APPEND, FRAME = "input_audio_buffer.append", "input_video_buffer.append"
CASES = [
    ({"type": "no.such.event"}, "invalid_value", "type"),
    ({}, "missing_required_parameter", "type"),
    ({"type": APPEND}, "missing_required_parameter", "audio"),
    ({"type": APPEND, "audio": "$$$$"}, "invalid_value", "audio"),
    ({"type": APPEND, "audio": 7}, "invalid_value", "audio"),
    ({"type": APPEND, "audio": "A" * 21 * limits.MIB}, "payload_too_large", "audio"),
    ({"type": "input_audio_buffer.commit"}, "input_audio_buffer_commit_empty", None),
    ({"type": FRAME}, "missing_required_parameter", "image"),
    ({"type": FRAME, "video": "é"}, "invalid_value", "video"),
    (update(instructons="x"), "unknown_parameter", "session.instructons"),
    (update(output_modalities=["audio", "text"]), "invalid_value", "session.output_modalities"),
    (update(reasoning=json.loads("[" * 70 + "]" * 70)), "invalid_value", "session"),
    (update(max_output_tokens=0), "invalid_value", "session.max_output_tokens"),
    (update(tools=[{"name": "x" * limits.MIB}]), "payload_too_large", "session"),
    (hearing(format={"rate": 1}), "invalid_value", "session.audio.input.format.rate"),
    (
        hearing(turn_detection={"threshold": 2}),
        "invalid_value",
        "session.audio.input.turn_detection.threshold",
    ),
    (
        hearing(transcription={"language": "tlh"}),
        "invalid_value",
        "session.audio.input.transcription.language",
    ),
    (item(text("x"), id="kept"), "item_create_duplicate_item_id", "item.id"),
    (
        item(text("x")) | {"previous_item_id": "none"},
        "item_create_invalid_previous_item_id",
        "previous_item_id",
    ),
    (item(text("x"), role="assistant"), "invalid_value", "item.content[0].type"),
    (item(text("x" * 70_000)), "invalid_value", "item.content[0].text"),
    (item(text("x" * 40_000), text("x" * 40_000)), "payload_too_large", "item.content"),
    (
        item(text("x"), {"type": "input_image", "image_url": "https://example.invalid/a.png"}),
        "invalid_value",
        "item.content[1].image_url",
    ),
    (
        {"type": "conversation.item.delete", "item_id": "none"},
        "item_delete_invalid_item_id",
        "item_id",
    ),
    (
        {"type": "conversation.item.truncate", "item_id": "kept", "audio_end_ms": 1},
        "unsupported_content_type",
        "item_id",
    ),
    (
        {"type": "response.cancel", "response_id": "none"},
        "response_cancel_not_found",
        "response_id",
    ),
    (
        {"type": "response.create", "response": {"conversation": "other"}},
        "invalid_value",
        "response.conversation",
    ),
    (
        {"type": "response.create", "response": {"audio": {"output": {"speed": 9}}}},
        "invalid_value",
        "response.audio.output.speed",
    ),
]


@pytest.mark.parametrize(("event", "code", "param"), CASES, ids=[f"{c[1]}-{c[2]}" for c in CASES])
def test_a_bad_event_names_its_field_and_changes_nothing(event, code, param):
    call = Script()
    call.update(instructions="Kept.")
    call.write("Hello.", id="kept")
    call.events.clear()
    call.raw(json.dumps({**event, "event_id": "mine"}))
    assert call.types() == ["error"]
    error = call.events[0]["error"]
    assert (error["code"], error["param"], error["event_id"]) == (code, param, "mine")
    assert len(error["message"]) < 400
    call.send("response.create")
    context = call.last(link.Generate).request.context
    assert [message.parts for message in context] == [("Kept.",), ("Hello.",)]


@pytest.mark.parametrize(
    "message", ["", "{", b"\xff\x00", '{"x":' + "[" * 100_000, '{"type": "\\ud800"}'], ids=range(5)
)
def test_what_is_not_json_is_said_to_be(message):
    call = Script()
    call.raw(message)
    assert call.one("error")["error"]["code"] == "invalid_json"


def test_an_update_merges_and_a_new_kind_of_detection_starts_afresh():
    call = Script()

    def detection(fields):
        call.update(audio={"input": {"turn_detection": fields}})
        return call.events[-1]["session"]["audio"]["input"]["turn_detection"]

    detection({"type": "server_vad", "silence_duration_ms": 200})
    assert detection({"threshold": 0.7})["silence_duration_ms"] == 200
    assert call.last(link.Listen).threshold == 0.7
    assert "threshold" not in detection({"type": "semantic_vad"})
    assert detection(None) is None
    assert call.last(link.Listen).silence_ms is None


def test_every_session_field_of_the_sdk_is_known():
    assert set(RealtimeSessionCreateRequest.model_fields) <= set(Session.__struct_fields__)


def test_a_backlog_is_answered_only_as_fast_as_the_client_reads():
    call = Script(attached=False)
    for _ in range(100):
        call.update()
    call.reading = False
    call.attach()
    assert call.types().count("session.updated") == limits.UNREAD_ANSWERS
    call.reading = True
    call.read()
    assert call.types().count("session.updated") == 100


def test_null_for_an_unset_field_is_no_error():
    call = Script()
    vad = {"type": "semantic_vad", "idle_timeout_ms": None, "eagerness": None}
    call.update(instructions=None, audio={"input": {"turn_detection": vad}, "output": None})
    call.write("Hello.", status=None, object=None, id=None)
    assert "error" not in call.types()


def test_a_fast_sender_is_held_by_credit_and_then_by_a_bound():
    call = Script()
    while not call.conversation.is_full:
        call.send(APPEND, audio="A" * 400_000)
    sent = len(call.all(link.Audio))
    assert sent * 300_000 < limits.INPUT_CREDIT_BYTES + 300_000
    call.engine(link.Consumed, limits.INPUT_CREDIT_BYTES)
    assert len(call.all(link.Audio)) > sent
    assert not call.conversation.is_full


def test_empty_frames_use_credit_too(monkeypatch):
    monkeypatch.setattr(limits, "INPUT_CREDIT_BYTES", 1_280)
    call = Script()
    for _ in range(20):
        call.send("input_video_buffer.append", image="")
    assert len(call.all(link.Show)) == 10


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"instrutions": "x"}, "Did you mean session.instructions?"),
        ({"watch": {"querry": "x"}}, "Did you mean session.watch.query?"),
        ({"language": "en"}, "Did you mean session.audio.input.transcription.language?"),
        ({"watch": {"requests": [{"id": "a", "querry": "x"}]}}, "watch.requests[0].query?"),
        ({"audio": {"input": {"turn_detection": {"treshold": 1}}}}, "turn_detection.threshold?"),
        ({"audio": {"input": {"turn_detection": {"eagerness": "low"}}}}, "is no such field."),
        ({"voice": "alloy"}, "Did you mean session.audio.output.voice?"),
        ({"audio": {"speed": 1}}, "Did you mean session.audio.output.speed?"),
        ({"extra": {}}, "There is no such field."),
        ({"tools": [{"name": "book a table"}]}, "letters, digits and _.:/-."),
    ],
)
def test_a_slip_in_the_settings_says_what_to_write(fields, ending):
    call = Script()
    call.update(**fields)
    assert call.one("error")["error"]["message"].endswith(ending)
