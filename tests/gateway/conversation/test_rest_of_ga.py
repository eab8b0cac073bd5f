"""Out-of-band responses, idle time-outs, truncation, voices, telephones, transcription sessions."""

import pytest

from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode
from tests.support.media import b64
from tests.support.scripted import Script
from tests.support.servers import check_event

ASIDE = {"conversation": "none", "output_modalities": ["text"]}
SEMANTIC = {"input": {"turn_detection": {"type": "semantic_vad"}}}


def message(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def test_out_of_band_responses_run_beside_the_conversations_and_leave_it_alone():
    call = Script()
    call.write("Hello.", id="first")
    call.send("response.create")
    call.events.clear()
    given = [{"type": "item_reference", "id": "first"}, message("Which language is that?")]
    call.send("response.create", response={**ASIDE, "input": given, "metadata": {"for": "me"}})
    call.send("response.create", response={**ASIDE, "input": []})
    first, second = call.all(link.Generate, aside=True)
    assert first.request.context[1].parts == ("Hello.", "Which language is that?")
    assert len(second.request.context) == 1
    call.speak("Stop.")  # cancels the conversation's response only
    call.send("response.cancel", response_id=call.events[1]["response"]["id"])
    call.engine(link.Words, first.job, "English.", 1)
    call.engine(link.Ended, first.job, "done", 1)
    own, cancelled, done = (check_event(e)["response"] for e in call.of("response.done"))
    assert own["conversation_id"] and done["conversation_id"] is None
    assert (cancelled["status"], done["status"], done["metadata"]) == (
        "cancelled",
        "completed",
        {"for": "me"},
    )
    assert not [kind for kind in call.types() if kind.startswith("conversation.item")]
    call.end_turn("Stop.")
    assert call.context() == [("user", "Hello.", "Stop.")]


def test_a_response_with_its_own_input_may_still_join_the_conversation():
    call = Script()
    call.write("Hello.")
    call.send("response.create", response={"input": [message("Say hi.")]})
    job = call.last(link.Generate)
    assert job.request.context[1].parts == ("Say hi.",)
    call.engine(link.Words, job.job, "Hi.", 1)
    call.engine(link.Ended, job.job, "done", 1)
    call.send("response.create")
    assert call.context() == [("user", "Hello."), ("assistant", "Hi.")]


def test_a_picture_in_a_responses_input_is_kept_until_it_ends():
    call = Script(auto_sync=False)
    item = {
        "type": "message",
        "role": "user",
        "content": [{"type": "input_image", "image_url": "AAAA"}],
    }
    call.send("response.create", response={**ASIDE, "input": [item]})
    call.engine(link.MediaRead, picture := call.last(link.Show).id)
    call.engine(link.Synced)
    assert not call.all(link.Forget)
    call.engine(link.Ended, call.last(link.Generate).job, "done")
    assert call.last(link.Forget).ids == [picture]


def test_out_of_band_responses_are_bounded_and_references_checked():
    call = Script()
    call.send(
        "response.create", response={**ASIDE, "input": [{"type": "item_reference", "id": "x"}]}
    )
    assert call.refusal() == ("invalid_reference_item_id", "response.input[0].id")
    for _ in range(limits.OUT_OF_BAND_RESPONSES + 1):
        call.send("response.create", response=ASIDE)
    assert call.refusal() == ("rate_limit_exceeded", None)


def test_an_item_added_before_a_reply_has_begun_comes_after_that_reply():
    call = Script()
    call.write("One.", id="one")
    call.send("response.create")
    call.write("Two.")
    call.answer("Yes.")
    assert call.of("conversation.item.added")[-1]["previous_item_id"] == "one"
    call.send("response.create")
    assert call.context() == [("user", "One."), ("assistant", "Yes."), ("user", "Two.")]


def test_a_manual_turn_is_answered_from_its_draft():
    call = Script(audio={"input": {"turn_detection": None}}, auto_sync=False)
    call.speak("Hello.")
    call.send("input_audio_buffer.commit")
    call.engine(link.TurnEnded, 0, 3000, 2.3, committed=True)
    call.engine(link.Transcript, 0, "Hello.", final=True)
    call.engine(link.Synced)
    assert not call.of("response.created")
    call.send("response.create")
    assert len(call.all(link.Generate)) == 1 and call.of("response.created")


def test_the_idle_time_out_counts_from_the_end_of_playback():
    call = Script(audio={"input": {"turn_detection": {"idle_timeout_ms": 5_000}}})
    call.wait(60)
    assert not call.events
    call.send("response.create")
    call.answer("One.", " Two.")
    call.send("input_audio_buffer.append", audio=b64(bytes(48_000 * 7)))
    call.events.clear()
    call.wait(6.9)
    assert not call.events
    call.wait(0.1)
    assert call.types() == [
        "input_audio_buffer.timeout_triggered",
        "input_audio_buffer.committed",
        "conversation.item.added",
        "conversation.item.done",
        "response.created",
    ]
    assert [check_event(call.events[0])[key] for key in ("audio_start_ms", "audio_end_ms")] == [
        2000,
        7000,
    ]
    assert call.context()[-1][0] == "user"
    call.answer("Hello?")
    call.speak("Yes.")
    assert call.conversation.wakes_at is None


def test_truncation_settings():
    def summarised(truncation):
        call = Script(truncation=truncation)
        for _ in range(8):
            call.write("Some words. " * 10)
        call.write("Reply.", role="assistant")
        call.write("And so?")
        call.send("response.create")
        call.answer("Yes.", prompt_tokens=300)
        return bool(call.all(link.Generate, aside=True))

    limited = {"type": "retention_ratio", "retention_ratio": 0.5}
    assert not summarised("auto") and not summarised(limited)
    assert summarised({**limited, "token_limits": {"post_instructions": 100}})


def test_with_truncation_disabled_a_full_context_fails_and_loses_nothing():
    call = Script(truncation="disabled")
    call.write("One.")
    call.write("Two.")
    call.send("response.create")
    call.engine(link.Ended, call.last(link.Generate).job, "failed", code=ErrorCode.CONTEXT_TOO_LONG)
    assert call.one("response.done")["response"]["status"] == "failed"
    call.send("response.create")
    assert call.context() == [("user", "One.", "Two.")]


def test_the_voice_is_fixed_once_it_has_spoken_but_a_response_may_have_its_own():
    call = Script(audio={"output": {"voice": "ash"}})
    call.send("response.create")
    call.answer("Hi.")
    call.update(audio={"output": {"voice": "ash", "speed": 1.2}})
    assert call.types()[-1] == "session.updated"
    call.update(audio={"output": {"voice": "sage"}})
    assert call.refusal() == ("cannot_update_voice", "session.audio.output.voice")
    call.send("response.create", response={"audio": {"output": {"voice": "sage"}}})
    speech = call.last(link.Generate).request.speech
    assert (speech.voice, speech.speed) == ("sage", 1.2)


@pytest.mark.parametrize("format", [{"type": "audio/pcmu"}, "g711_ulaw", {"type": "audio/pcma"}])
def test_8000_bytes_of_g711_are_a_second(format):
    call = Script(audio={"input": {"format": format}, "output": {"format": format}})
    call.send("input_audio_buffer.append", audio=b64(bytes(8_000)))
    call.send("input_audio_buffer.clear")
    call.detach()
    call.attach()
    call.engine(link.SpeechBegan, 0)
    assert call.one("input_audio_buffer.speech_started")["audio_start_ms"] == 1_000
    call.end_turn("Hello.")
    call.answer("Hi.")
    item_id = call.one("response.output_audio.delta")["item_id"]
    call.send("conversation.item.truncate", item_id=item_id, audio_end_ms=5_000)
    assert call.events[-1]["audio_end_ms"] == 1_000
    call.update()
    assert list(check_event(call.events[-1])["session"]["audio"]["input"]["format"]) == ["type"]


def test_a_transcription_session_streams_words_and_never_responds():
    call = Script(type="transcription")
    call.engine(link.SpeechBegan, 0)
    for text, settled in [("I was", ""), ("I was on", "I"), ("I was on my", "I was")]:
        call.engine(link.Partial, text, settled, 700)
    call.engine(link.Transcript, 0, "I was on my way.", final=False)
    call.end_turn("I was on my way.")
    deltas = call.of("conversation.item.input_audio_transcription.delta")
    assert [event["delta"] for event in deltas] == ["I", " was", " on my way."]
    assert len({check_event(event).get("item_id") for event in call.events} - {None}) == 1
    call.send("response.create")
    assert call.refusal()[0] == "invalid_value"
    assert not call.all(link.Generate) and not call.all(link.Prefill)


@pytest.mark.parametrize("transcription", [None, {"model": "whisper-1"}])
def test_a_calls_words_are_read_and_captioned_while_they_are_spoken(transcription):
    call = Script(audio={"input": {"transcription": transcription}})
    call.engine(link.SpeechBegan, 0)
    for text, settled in [("I scream for", ""), ("I scream for the chil", "I scream")]:
        call.engine(link.Ended, call.last(link.Prefill).job, "done")
        call.engine(link.Partial, text, settled, 700)
    call.engine(link.Ended, call.last(link.Prefill).job, "done")
    assert call.last(link.Prefill).context[-1].parts == ("I scream for the",)
    call.end_turn("Ice cream for the children.")
    assert call.context() == [("user", "Ice cream for the children.")]
    told = [
        event.get("delta") or event["transcript"]
        for event in call.events
        if "input_audio_transcription" in event["type"]
    ]
    captions = ["I scream", " for the children.", "Ice cream for the children."]
    assert told == (captions if transcription else [])


def speaking_over_a_reply(seconds=0.0):
    call = Script(audio=SEMANTIC)
    call.send("response.create")
    call.answer("One.", " Two.", " Three.")
    call.now += seconds
    call.events.clear()
    call.engine(link.SpeechBegan, 700)
    return call


@pytest.mark.parametrize("words", ["Mm-hmm.", ""])
def test_a_backchannel_is_no_turn(words):
    call = speaking_over_a_reply()
    call.engine(link.Transcript, 0, words, final=False, is_backchannel=True)
    call.now += 5
    call.end_turn(words)
    assert not call.events
    call.send("response.create")
    assert call.context() == [("assistant", "One. Two. Three.")]


def test_other_words_interrupt():
    call, words = speaking_over_a_reply(), "No, stop."
    assert not call.events
    call.engine(link.Transcript, 0, words, final=False)
    assert call.types() == ["input_audio_buffer.speech_started"]
    call.end_turn(words)
    assert call.context() == [("user", words)]


def test_unbroken_speech_interrupts_before_it_pauses():
    call = speaking_over_a_reply()
    call.engine(link.Partial, "Yeah, act", "", 420, is_backchannel=True)
    assert not call.events and call.all(link.RequestPartial)
    call.engine(link.Partial, "Yeah, actually I", "", 840)
    assert call.types() == ["input_audio_buffer.speech_started"]


@pytest.mark.parametrize("seconds", [2.8, 4.0])
def test_yeah_at_the_end_of_a_reply_answers_it(seconds):
    call = speaking_over_a_reply(seconds)
    call.engine(link.Transcript, 0, "Yeah.", final=False, is_backchannel=True)
    call.end_turn("Yeah.")
    assert call.context()[-1] == ("user", "Yeah.")


def test_the_voice_is_told_the_language_that_was_heard_or_set():
    call = Script()
    call.engine(link.SpeechBegan, 0)
    call.engine(link.Transcript, 0, "Salut.", final=False, language="fr")
    assert call.last(link.Generate).request.speech.language == "fr"
    hints = {"languages": ["en-GB"], "prompt": "A call.", "keywords": ["Xylo", "Tek"]}
    call.update(audio={"input": {"transcription": hints}})
    assert call.last(link.Generate).request.speech.language == "en"
    assert call.last(link.Listen).prompt == "A call. Xylo, Tek."


def test_no_context_outgrows_the_limit_through_references_or_outputs():
    call = Script()
    call.write("x" * 60_000, id="big")
    call.send("response.create", response={"input": [{"type": "item_reference", "id": "big"}] * 20})
    assert call.refusal() == ("payload_too_large", "response.input")
    item = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "x" * 60_000}
    call.send("conversation.item.create", item=item)
    for _ in range(30):
        call.output("c", "")
    assert call.of("conversation.item.deleted")[0]["item_id"] == "big"
    call.send("response.create")
    assert len(str(call.last(link.Generate))) < 1.1 * limits.HISTORY_CHARS


def test_an_event_of_very_many_values_is_refused_unparsed():
    call = Script()
    call.send("session.update", session={"tracing": {"a": [[]] * 200_000}}, event_id="mine")
    assert call.refusal() == ("payload_too_large", None)
    assert call.events[-1]["error"]["event_id"] == "mine"


def test_truncated_words_do_not_come_back():
    call = Script()
    call.send("response.create")
    call.answer("One.", " Two.")
    for ms in (1_000, 5_000):
        item_id = call.of("response.output_audio.delta")[0]["item_id"]
        call.send("conversation.item.truncate", item_id=item_id, audio_end_ms=ms)
    call.send("response.create")
    assert call.context() == [("assistant", "One.")]


def test_a_user_is_not_idle_while_a_tool_runs():
    call = Script(audio={"input": {"turn_detection": {"idle_timeout_ms": 5_000}}})
    call.send("response.create")
    [call_id] = call.calls(("f", {}))
    call.wait(60)
    call.output(call_id, "Done")
    call.wait(4)
    assert not call.of("input_audio_buffer.timeout_triggered")


def test_a_session_that_now_only_transcribes_does_not_answer_a_silence():
    vad = {"type": "server_vad", "idle_timeout_ms": 1_000}
    call = Script(audio={"input": {"turn_detection": vad}})
    call.send("response.create")
    call.answer("Hello.")
    call.update(type="transcription")
    call.wait(5)
    assert call.of("input_audio_buffer.timeout_triggered") and call.one("response.created")
