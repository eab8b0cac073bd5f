"""A conversation that is restored from another's state asks the engine what that one would."""

import msgspec

from antiphon_gateway.conversation.snapshot import ConversationState, checked_settings
from antiphon_gateway.conversation.state.history import Summary
from antiphon_protocol import link
from tests.support.scripted import INFO, WEATHER, Script


def restored(script):
    data = msgspec.json.encode(script.conversation.state())
    state, copy = msgspec.json.decode(data, type=ConversationState), Script(attached=False)
    copy.conversation.settings = checked_settings(state, copy.id)
    copy.conversation.restore(state)
    copy.attach()
    return copy


def next_request(script):
    script.write("And now?")
    script.send("response.create")
    return script.last(link.Generate, aside=False).request


def test_settings_items_cuts_calls_and_summaries_come_back():
    script = Script(instructions="Be kind.", tools=[WEATHER])
    for name in ("first", "second"):
        script.write(f"My {name} name is Ada.", id=name)
    script.write("Rules.", role="system")
    script.speak("Weather?")
    script.end_turn("Weather?")
    (call_id,) = script.calls(("get_weather", {"city": "Oslo"}))
    script.output(call_id, "Rain.")
    script.send("response.create")
    script.answer("It rains.", " Take a coat today.")
    script.now += 1.5
    script.send("output_audio_buffer.clear")
    history = script.conversation._history
    history.window.notes = (Summary("She is Ada.", tuple(history.live[:2])),)
    history.window.replace(history.live[2:])

    copy = restored(script)
    assert not copy.events
    assert (request := next_request(copy)) == next_request(script)
    assert "She is Ada." in str(request) and "cut in" in str(request) and "Rain." in str(request)
    for each in (script, copy):  # a deleted item still leaves the summary
        each.answer("Fine.")
        each.send("conversation.item.delete", item_id="first")
    assert (request := next_request(copy)) == next_request(script)
    assert "second name" in str(request) and "She is" not in str(request)


def test_a_summary_that_was_being_written_is_begun_again_before_the_next_turn():
    script = Script(output_modalities=["text"])
    for _ in range(3):
        script.write("So it goes. " * (INFO.history_tokens // 6))
    script.send("response.create")
    script.answer("Yes.", prompt_tokens=INFO.history_tokens * 3 // 2)
    begun = script.last(link.Generate, aside=True).request
    assert restored(script).last(link.Generate, aside=True).request.context == begun.context


def test_no_summary_is_begun_that_the_lost_call_would_not_have_written():
    near_budget, transcribing = Script(output_modalities=["text"]), Script(type="transcription")
    for _ in range(3):
        near_budget.write("So it goes. " * (INFO.history_tokens // 8))
    near_budget.send("response.create")
    near_budget.answer("Yes.", prompt_tokens=INFO.history_tokens * 9 // 10)
    for _ in range(40):
        transcribing.engine(link.SpeechBegan, 700)
        transcribing.end_turn("So it goes on and on. " * 6)
    for script in (near_budget, transcribing):
        assert not restored(script).all(link.Generate)


def judged(script, score):
    script.now += 3
    script.show(look=bytes(12))
    job = script.last(link.RunGate).job
    script.engine(link.GateScores, job, [[score]])
    script.engine(link.Ended, job, "done", 0)
    return script.of("watch.decision")[-1]["action"]


def test_a_watch_keeps_its_request_and_memory_and_does_not_repeat_an_alert():
    script = Script(watch={"cooldown_ms": 0})
    script.write("Tell me when you see a dog.")
    assert [judged(script, 0.1), judged(script, 0.9)] == ["silence", "response"]
    assert judged(restored(script), 0.9) == "response"  # its remark was in flight
    job = script.last(link.Generate, aside=True).job
    script.engine(link.Words, job, "A dog is here.", 1, 10)
    script.engine(link.Ended, job, "done", 1)

    copy = restored(script)
    assert [judged(copy, score) for score in (0.9, 0.1, 0.1, 0.9)] == ["silence"] * 3 + ["response"]
    assert "A dog is here." in str(copy.conversation.state().watch.memory)
