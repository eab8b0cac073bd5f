"""What the model is shown: items and frames."""

from antiphon_protocol import limits, link
from tests.support.scripted import Script


def finish_prefill(call):
    call.engine(link.Ended, call.last(link.Prefill).job, "done")


def test_items_are_inserted_and_deleted_by_id():
    call = Script()
    call.write("B", id="b")
    call.write("D", id="d")
    call.write("A", previous="root")
    call.write("C", "assistant", previous="b", id="c")
    assert call.events[-1]["previous_item_id"] == "b"
    call.send("conversation.item.delete", item_id="b")
    call.send("response.create")
    assert call.context() == [("user", "A"), ("assistant", "C"), ("user", "D")]


def test_instructions_and_frames_are_read_before_anyone_speaks():
    call = Script()
    call.update(instructions="Be brief.")
    frame = call.show()
    finish_prefill(call)
    assert call.last(link.Prefill).context == (
        link.ContextMessage("system", ("Be brief.",)),
        link.ContextMessage("user", (frame,)),
    )


def test_under_load_the_newest_frame_wins_and_the_rest_are_freed():
    call = Script()
    frames = [call.show() for _ in range(50)]
    finish_prefill(call)
    assert [c.context[-1].parts for c in call.all(link.Prefill)] == [(), (frames[-1],)]
    assert {i for c in call.all(link.Forget) for i in c.ids} == {f.id for f in frames[:-1]}


def test_a_frame_that_arrives_during_a_draft_joins_the_next_turn():
    call = Script()
    first = call.show()
    call.speak("One.")
    second = call.show()
    call.answer("Yes.")
    call.end_turn("One.")
    assert len(call.all(link.Generate)) == 1
    call.now += 9
    call.speak("Two.")
    assert call.context() == [
        ("user", first, "One."),
        ("assistant", "Yes."),
        ("user", second, "Two."),
    ]


def test_a_turn_takes_a_ready_frame_but_none_older_than_its_start():
    call = Script()
    finish_prefill(call)
    call.show()
    finish_prefill(call)
    at_onset = call.show()
    call.engine(link.SpeechBegan, 0)
    call.show()
    call.engine(link.Transcript, 0, "Look.", final=False)
    assert call.context() == [("user", at_onset, "Look.")]


def test_a_still_scene_is_shown_once_and_clear_forgets_it():
    call = Script()
    frame = call.show()
    for text in ("One.", "Two."):
        call.show(unchanged=True)
        call.write(text)
        call.send("response.create")
        call.answer("Yes.")
    assert call.context() == [("user", frame, "One."), ("assistant", "Yes."), ("user", "Two.")]
    call.send("input_video_buffer.clear")
    call.one("input_video_buffer.cleared")
    assert call.last(link.Forget).ids == [frame.id]
    call.send("response.create")
    assert call.context()[0] == ("user", "One.")


def test_the_pictures_in_a_context_are_bounded():
    call = Script()
    for _ in range(3 * limits.PICTURES):
        frame = call.show()
        call.write("Look.")
        call.send("response.create")
        call.answer("Yes.")
        shown = [
            part
            for message in call.context()
            for part in message
            if isinstance(part, link.PictureRef)
        ]
        assert shown[-1] == frame
        assert len(shown) <= limits.PICTURES


def test_a_turn_takes_the_picture_that_was_still_being_decoded_when_it_began():
    call = Script()
    finish_prefill(call)
    call.show()
    finish_prefill(call)
    call.send("input_video_buffer.append", image="AAAA")
    call.engine(link.SpeechBegan, 0)
    call.engine(link.MediaRead, photo := call.last(link.Show).id)
    call.engine(link.Transcript, 0, "Look.", final=False)
    assert call.context() == [("user", link.PictureRef(photo), "Look.")]


def test_sound_goes_on_to_the_engine_while_an_items_picture_is_decoded():
    call = Script(auto_sync=False)
    content = [{"type": "input_image", "image_url": "AAAA"}]
    item = {"type": "message", "role": "user", "content": content}
    call.send("conversation.item.create", item=item)
    call.send("input_audio_buffer.append", audio="AAAA")
    call.send("input_audio_buffer.clear")
    call.send("input_audio_buffer.append", audio="AAAA")
    assert len(call.all(link.Audio)) == 1 and not call.all(link.Clear)
    call.engine(link.MediaRead, call.last(link.Show).id)
    call.engine(link.Synced)
    assert call.types() == ["conversation.item.added", "conversation.item.done"]
    assert len(call.all(link.Audio)) == len(call.all(link.Clear)) == 1
