"""A sound stops a reply, and proves to have no words. And what the engine is told of replies."""

import pytest

from antiphon_protocol import link
from tests.support.scripted import WEATHER, Script


def replying(*, end=True, **session):
    call = Script(**session)
    call.speak("Count.")
    call.end_turn("Count.")
    if not call.all(link.Generate):
        call.send("response.create")
    call.answer("One.", " Two.", " Three.", end=end)
    call.now += 1.1
    return call


def cough(call):
    call.speak("")
    call.end_turn("")
    return call.last(link.Generate).request


def test_a_written_reply_goes_on_from_where_it_was_heard_however_often_it_is_stopped():
    call = replying()
    assert cough(call).script == "Two. Three."
    call.answer("Two.", " Three.")
    call.now += 1.1
    assert cough(call).script == "Three."
    call.answer("Three.")
    call.now += 5
    call.speak("Again.")
    call.end_turn("Again.")
    assert call.context()[1:] == [("assistant", "One.", "Two.", "Three."), ("user", "Again.")]


def test_the_clients_own_cancel_and_truncate_say_where_it_goes_on_from():
    call = replying()
    call.engine(link.SpeechBegan, 0)
    call.send("response.cancel")
    item = call.of("response.output_item.added")[0]["item"]["id"]
    call.send("conversation.item.truncate", item_id=item, content_index=0, audio_end_ms=2_000)
    call.end_turn("")
    assert call.last(link.Generate).request.script == "Three."


def test_a_reply_that_was_being_written_is_continued():
    call = replying(end=False)
    request = cough(call)
    assert (request.said, request.script, call.context()) == ("One.", None, [("user", "Count.")])
    call.answer("Two.", " Three.", end=False)
    call.now += 1.1
    assert cough(call).said == "One. Two."


def test_a_greeting_of_which_nothing_was_heard_is_made_again():
    call = Script()
    call.send("response.create", response={"instructions": "Greet the caller."})
    first = call.last(link.Generate).request
    assert cough(call) == first and len(call.all(link.Generate)) == 2


@pytest.mark.parametrize("cause", ["create_response", "played", "cancelled", "written", "called"])
def test_nothing_resumes(cause):
    vad = {"type": "server_vad", "create_response": cause != "create_response"}
    call = replying(
        end=cause != "called", audio={"input": {"turn_detection": vad}}, tools=[WEATHER]
    )
    if cause == "played":
        call.now += 5
    elif cause == "cancelled":
        call.send("output_audio_buffer.clear")
    elif cause == "called":
        call.calls(("get_weather", {"city": "Oslo"}))
    call.speak("")
    if cause == "written":
        call.write("Never mind.")
    call.end_turn("")
    assert len(call.of("response.created")) == 1


def test_the_clients_response_takes_the_place_of_a_resumed_one():
    call = replying()
    cough(call)
    call.write("Never mind.")
    call.send("response.create")
    assert not call.of("error") and call.context()[-1][-1] == "Never mind."


def test_the_engine_is_told_what_plays_and_when_it_stops():
    call = replying()
    assert [each.follows for each in call.all(link.Playing)] == [False, True, True]
    assert not call.all(link.PlayingStopped)
    call.speak("Stop.")
    assert call.all(link.PlayingStopped)
    assert not replying(audio={"input": {"turn_detection": None}}).all(link.Playing)


def test_each_engine_is_told_the_question_that_a_semantic_turn_answers():
    call = replying(audio={"input": {"turn_detection": {"type": "semantic_vad"}}})
    call.detach()
    call.attach()
    assert [each.text for each in call.all(link.Asked)] == ["One. Two. Three."] * 2
    assert not replying().all(link.Asked)
