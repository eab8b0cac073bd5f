import pytest

from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode
from tests.support.scripted import Script
from tests.support.servers import check_event

TRANSCRIBE = {"input": {"transcription": {"model": "any"}}}


def vad(**fields):
    return {"input": {"turn_detection": {"type": "server_vad", **fields}}}


def test_a_spoken_turn_has_the_protocols_order_and_shapes():
    call = Script()
    call.update(audio=TRANSCRIBE)
    call.speak("Hi.")
    call.answer("Hello.")
    call.end_turn("Hi.")
    assert call.types() == [
        "session.updated",
        "input_audio_buffer.speech_started",
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        "conversation.item.done",
        "conversation.item.input_audio_transcription.delta",
        "conversation.item.input_audio_transcription.completed",
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.output_audio_transcript.delta",
        "response.output_audio.delta",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "conversation.item.done",
        "response.output_item.done",
        "response.done",
    ]
    for event in call.events:
        check_event(event)
    assert len({event["item_id"] for event in call.events[1:4]}) == 1
    assert call.events[4]["item"]["content"] == [{"type": "input_audio", "transcript": None}]
    assert call.one("response.done")["response"]["usage"]["total_tokens"] == 11


def test_a_draft_is_held_until_the_turn_ends_and_then_is_the_response():
    call = Script()
    call.update(timings=True)
    call.speak("Hi.")
    call.answer("Hello.", end=False)
    assert not any(kind.startswith("response") for kind in call.types())
    call.now += 0.125
    call.end_turn("Hi.")
    assert len(call.all(link.Generate)) == 1
    timings = call.one("response.timings")
    assert (timings["drafted"], timings["held_ms"], timings["talk_ms"]) == (True, 125, 3)


def test_a_draft_is_never_seen_if_speech_resumes():
    call = Script()
    call.speak("I want")
    draft = call.last(link.Generate).job
    call.answer("Wrong.", end=False)
    call.engine(link.SpeechResumed)
    call.engine(link.Words, draft, " Late.", 2)
    call.end_turn("I want tea.")
    call.answer("Right.")
    assert call.all(link.Cancel, job=draft)
    assert call.context() == [("user", "I want tea.")]
    assert call.one("response.output_audio_transcript.done")["transcript"] == "Right."


@pytest.mark.parametrize(
    "change",
    [
        lambda call: call.update(instructions="Be brief."),
        lambda call: call.update(output_modalities=["text"]),
        lambda call: call.write("A note."),
    ],
)
def test_a_draft_is_remade_if_the_client_changes_what_it_rests_on(change):
    call = Script()
    call.speak("Hi.")
    call.answer("Stale.")
    change(call)
    call.answer("Fresh.")
    call.end_turn("Hi.")
    assert [
        e["delta"]
        for e in call.events
        if "transcript.delta" in e["type"] or "text.delta" in e["type"]
    ] == ["Fresh."]


def test_noise_gets_no_response_and_does_not_lose_the_question_before_it():
    call = Script()
    call.speak("")
    call.end_turn("")
    assert not call.all(link.Generate)
    call.engine(link.SpeechBegan, 0)
    call.engine(link.TurnEnded, 7, 1000, 1.0, committed=False)
    call.engine(link.SpeechBegan, 1100)  # a cough, before the question has been transcribed
    call.engine(link.Transcript, 7, "Why?", final=True)
    call.end_turn("")
    assert call.context() == [("user", "Why?")]


def test_a_question_is_answered_again_if_a_cough_cut_off_its_whole_answer():
    call = Script()
    call.speak("Why?")
    call.end_turn("Why?")
    call.speak("")
    assert call.one("response.done")["response"]["status"] == "cancelled"
    call.end_turn("")
    assert call.types().count("response.created") == 2
    assert call.context() == [("user", "Why?")]


def test_with_create_response_off_nothing_is_generated():
    call = Script()
    call.update(audio=vad(create_response=False))
    call.speak("Hi.")
    call.end_turn("Hi.")
    assert "input_audio_buffer.committed" in call.types()
    assert not call.all(link.Generate)


def test_a_response_asked_for_with_a_commit_waits_for_its_transcript():
    call = Script(auto_sync=False)
    call.update(audio={"input": {"turn_detection": None}})
    call.send("input_audio_buffer.commit")
    call.send("response.create")
    call.engine(link.SpeechBegan, 0)
    call.engine(link.TurnEnded, 0, 1000, 1.0, committed=True)
    call.engine(link.Synced)
    assert call.types()[1:5:3] == ["input_audio_buffer.committed", "response.created"]
    assert not call.all(link.Generate)
    call.engine(link.Transcript, 0, "Hi.", final=True)
    assert call.context() == [("user", "Hi.")]


def speaking_reply(end):
    call = Script()
    call.write("Count.")
    call.send("response.create")
    call.answer("One two,", " three four,", " five six.", end=end)
    return call


@pytest.mark.parametrize("end", [False, True])
def test_barge_in_keeps_only_what_was_heard(end):
    call = speaking_reply(end)
    job = call.last(link.Generate).job
    call.now += 1.5
    call.speak("Stop.")
    call.engine(link.Sound, job, data=b"late")
    [(role, asked, note, said)] = call.context()
    assert (role, asked, said) == ("user", "Count.", "Stop.")
    assert 'say "One two, three", and' in note.text
    done = call.one("response.done")
    assert done["response"]["status_details"] == (
        None if end else {"type": "cancelled", "reason": "turn_detected"}
    )
    assert "response.output_audio.delta" not in call.types()[call.events.index(done) :]


def test_a_reply_that_played_to_its_end_is_kept_whole():
    call = speaking_reply(end=True)
    call.now += 3.5
    call.speak("Thanks.")
    assert call.context()[1] == ("assistant", "One two, three four, five six.")


@pytest.mark.parametrize(
    ("asked", "clamped", "kept"),
    [
        (2000, 2000, "One two, three four,"),
        (3001, 3000, "One two, three four, five six."),
        (10**30, 3000, "One two, three four, five six."),
    ],
)
def test_the_clients_truncate_overrides_the_estimate(asked, clamped, kept):
    call = speaking_reply(end=True)
    item = call.one("response.output_item.added")["item"]["id"]
    call.engine(link.SpeechBegan, 0)
    call.send("conversation.item.truncate", item_id=item, content_index=0, audio_end_ms=asked)
    call.send("conversation.item.retrieve", item_id=item)
    assert call.one("conversation.item.truncated")["audio_end_ms"] == clamped
    assert call.one("conversation.item.retrieved")["item"]["content"][0]["transcript"] == kept


def test_with_interruption_off_a_turn_is_answered_after_the_reply():
    call = speaking_reply(end=False)
    call.update(audio=vad(interrupt_response=False))
    call.speak("And then?")
    call.end_turn("And then?")
    assert call.types().count("response.created") == 1
    call.engine(link.Ended, call.last(link.Generate).job, "done")
    assert call.context()[1:] == [
        ("assistant", "One two, three four, five six."),
        ("user", "And then?"),
    ]


def test_a_second_request_mid_reply_keeps_its_item_and_spares_the_reply():
    call = speaking_reply(end=False)
    call.write("Another.")
    call.send("response.create", event_id="second")
    error = call.one("error")["error"]
    assert (error["code"], error["event_id"]) == (ErrorCode.RESPONSE_ACTIVE, "second")
    call.engine(link.Ended, call.last(link.Generate).job, "done")
    assert call.one("response.done")["response"]["status"] == "completed"
    call.send("response.create")
    assert call.context()[-1] == ("user", "Another.")


def test_cancel_ends_the_response_at_once_and_only_once():
    call = speaking_reply(end=False)
    call.send("response.cancel")
    call.engine(link.Ended, call.last(link.Generate).job, "cancelled")
    call.send("response.cancel")
    assert call.one("response.done")["response"]["status_details"]["reason"] == "client_cancelled"
    assert call.one("error")["error"]["message"].startswith("Cancellation failed")


def test_credit_returns_only_when_the_client_has_been_sent_the_audio():
    call = Script()
    call.send("response.create")
    call.reading = False
    call.answer("One.", " Two.", " Three.", end=False)
    assert not call.all(link.Credit)
    call.read()
    assert call.last(link.Credit).size == 3 * 48_000


def test_losing_the_engine_costs_the_response_and_not_the_call():
    call = speaking_reply(end=False)
    frame = call.show()
    call.detach()
    assert call.one("response.done")["response"]["status"] == "failed"
    call.write("Again.")
    call.send("response.create")
    call.commands.clear()
    call.attach()
    assert call.last(link.Show).id == frame.id
    assert call.context()[::2] == [("user", "Count."), ("user", frame, "Again.")]


def test_replies_queued_in_the_player_are_all_cut():
    call = speaking_reply(end=True)
    call.send("response.create")
    call.answer("Seven.")
    call.now += 2
    call.speak("Stop.")
    [(_, _, note, _)] = call.context()
    assert 'say "One two, three four,", and' in note.text


def test_a_refused_cancel_does_not_lose_the_answer():
    call = Script()
    call.engine(link.TurnEnded, 0, 1000, 1.0, committed=False)
    call.send("response.cancel")
    call.engine(link.Transcript, 0, "Why?", final=True)
    assert call.context() == [("user", "Why?")]


def test_events_sent_before_the_engine_is_ready_are_answered_in_order():
    call = Script(attached=False)
    call.raw("{")
    call.update(instructions="Be brief.")
    assert not call.events
    call.attach()
    assert call.types() == ["session.created", "error", "session.updated"]
