"""What the model is told besides the items."""

from antiphon_gateway.conversation.state.engine_requests import CAMERA_OFF, NEW_SOURCE
from antiphon_protocol import link
from tests.gateway.conversation.test_compaction import Modelled
from tests.support.scripted import Script


def ask(call, text):
    call.write(text)
    call.send("response.create")


def test_a_responses_instructions_follow_the_conversation_for_that_response_only():
    call = Script(instructions="You are Tessa.")
    call.send("response.create", response={"instructions": "You are Tessa.\nGreet the caller."})
    system, user = call.last(link.Generate).request.context
    assert system.parts == ("You are Tessa.",)
    assert user.parts[0].text.endswith("user: Greet the caller. Add nothing more.]")
    call.answer("Hello.")
    ask(call, "Hi.")
    assert call.context() == [("assistant", "Hello."), ("user", "Hi.")]
    call.send("response.create", response={"instructions": "Sum up.", "conversation": "none"})
    assert call.last(link.Generate).request.context[0].parts == ("Sum up.",)


def test_a_cut_reply_keeps_its_whole_sentences_and_a_cancelled_text_is_cut_too():
    call = Script(output_modalities=["text"])
    ask(call, "Count.")
    call.answer("It is 1.5 km. ", "Then you", end=False)
    call.send("response.cancel")
    ask(call, "Stop.")
    _, reply, (_, note, words) = call.context()
    assert (reply, words) == (("assistant", "It is 1.5 km."), "Stop.")
    assert '"Then you"' in note.text


def test_what_was_seen_stays_and_the_camera_going_off_or_changing_is_marked():
    call, seen = Script(), link.Note("[A cat.]", tells_of_scene=True)
    call.show()
    ask(call, "What is this?")
    call.engine(link.Looked, call.last(link.Generate).job, seen.text)
    call.answer("A cat.")
    call.send("input_video_buffer.clear")
    assert call.all(link.Forget, camera_is_off=True)
    call.wait(5)
    call.speak("And now?")
    call.end_turn("And now?")
    assert call.context() == [
        ("user", "What is this?", seen),
        ("assistant", "A cat."),
        ("user", CAMERA_OFF, "And now?"),
    ]
    assert len(call.all(link.Generate)) == 2  # the draft was taken
    call.answer("Nothing.")
    frame = call.show()
    ask(call, "And this?")
    assert call.context()[-1] == ("user", frame, NEW_SOURCE, "And this?")


def test_names_and_numbers_survive_summaries_that_leave_them_out():
    call = Modelled()
    for words in ("Hello. I'm Dr. Ashby.", "My locker is 47.", "Is Rome far?", "No, it is 62."):
        call.ask(words)
    while call.summaries < 6:
        call.ask("and so on " * 60)
        call.work()
    summary = call.prompt[1].parts[0]
    assert '"I\'m Dr. Ashby." "My locker is 47." "No, it is 62."' in summary
    assert "Rome" not in summary
