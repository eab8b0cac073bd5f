"""With an engine whose model hears, a context names each turn's sound."""

from antiphon_protocol import link
from tests.support.scripted import Script


def pause(call, words, sound):
    call.engine(link.Transcript, call.turn, words, final=False, sound=sound)


def end(call, words, sound):
    call.engine(link.TurnEnded, call.turn, 3000, 2.3, committed=False)
    call.engine(link.Transcript, call.turn, words, final=True, sound=sound)
    call.turn += 1


def test_a_draft_names_the_sound_and_becomes_the_response():
    call = Script()
    call.engine(link.SpeechBegan, 700)
    pause(call, "Hi.", "a")
    assert call.context() == [("user", link.SoundRef("a", "Hi."))]
    end(call, "Hi.", "a")
    call.answer("Hello.")
    assert len(call.all(link.Generate)) == 1
    assert call.one("response.done")["response"]["status"] == "completed"


def test_a_draft_of_the_same_words_but_less_sound_is_remade_and_a_cough_is_left_out():
    call = Script()
    call.engine(link.SpeechBegan, 0)
    end(call, "", "cough")
    call.engine(link.SpeechBegan, 700)
    pause(call, "Hi.", "a")
    end(call, "Hi.", "b")
    assert len(call.all(link.Generate)) == 2
    assert call.context() == [("user", link.SoundRef("b", "Hi."))]


def test_a_recording_is_named_in_its_place_even_if_it_has_no_words():
    call = Script(auto_sync=False)
    content = [
        {"type": "input_text", "text": "What is it?"},
        {"type": "input_audio", "audio": "AAAA"},
    ]
    call.send(
        "conversation.item.create", item={"type": "message", "role": "user", "content": content}
    )
    call.engine(link.MediaRead, call.last(link.Recording).id, sound="bark")
    call.engine(link.Synced)
    call.send("response.create")
    assert call.context() == [("user", "What is it?", link.SoundRef("bark", ""))]
