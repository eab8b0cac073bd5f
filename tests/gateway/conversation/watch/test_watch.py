import random

import pytest

from antiphon_gateway.conversation.state.outbox import RequestDropped
from antiphon_gateway.conversation.watch.delegation import Delegation, DelegationOutcome
from antiphon_protocol import limits, link
from tests.support.scripted import Script
from tests.support.watched import CONVERSING, KETTLE, Watched

S, R = "silence", "response"
CHAT = {"delegation_backend_url": "http://127.0.0.1:1/v1"}


def test_it_fires_when_a_thing_begins_and_again_when_it_returns():
    call = Watched()
    assert call.see(0.1, 0.9, 0.95, 0.1, 0.1, 0.1, 0.9) == [S, R, S, S, S, S, R]
    assert call.of("response.done")[-1]["response"]["metadata"] == {
        "antiphon_watch": "gate",
        "timestamp_ms": "6000",
        "score": "0.900",
        "request_id": "query",
    }


def test_a_score_that_wavers_about_the_threshold_fires_once():
    assert Watched(threshold=0.5).see(0.1, 0.51, 0.49, 0.45, 0.52, 0.48, 0.55).count(R) == 1


def test_a_doubtful_scene_is_silent_and_does_not_hide_the_real_thing():
    assert Watched(threshold=0.5).see(0.45, 0.55, 0.38, 0.56, 0.87, 0.95) == [S, S, S, S, R, S]
    assert R not in Watched(threshold=0.5).see(0.45, 0.42, 0.27, 0.57, 0.4, 0.6)
    assert R not in Watched(threshold=0.45).see(0.3, 0.46, 0.49, 0.47, 0.3, 0.6)


def test_a_doubtful_first_frame_is_silent_and_does_not_hide_the_real_thing():
    assert Watched(threshold=0.45).see(0.47, 0.5, 0.94, 0.95) == [S, S, R, S]
    assert Watched(threshold=0.45).see(0.61, 0.62, 0.94) == [R, S, S]


def test_a_long_stillness_does_not_make_a_doubtful_scenes_low_score_the_usual_one():
    call = Watched(threshold=0.45)
    call.see(0.4, 0.44, 0.42, 0.27)
    for _ in range(30):
        call.frame()
    assert call.see(0.57) == [S]


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.9])
def test_a_score_that_creeps_up_fires_once(threshold):
    assert Watched(threshold=threshold).see(*(at / 100 for at in range(100))).count(R) == 1


def test_a_thing_that_begins_in_the_cooldown_is_told_after_it_though_the_scene_is_still():
    call = Watched(cooldown_ms=5_500)
    assert call.see(0.9, 0.1, 0.1, 0.1, 0.9) == [R, S, S, S, S]
    call.frame(), call.frame()
    assert call.actions()[-2:] == [S, R]


def test_a_still_scene_needs_no_model_and_keeps_its_score():
    call = Watched()
    call.see(0.2)
    for _ in range(5):
        call.frame()
    assert len(call.all(link.RunGate)) == 1
    last = call.of("watch.decision")[-1]
    assert (last["score"], last["unchanged"], last["timestamp_ms"]) == (0.2, True, 5000)


def test_a_thing_that_comes_and_goes_within_a_clip_fires_and_can_fire_again():
    call = Watched(cooldown_ms=0)
    call.frame(0), call.score(0.1, 0.9, 0.1), call.say("It boiled.")
    assert call.see(0.1, 0.1, 0.9) == [S, S, R]


def test_under_load_the_newest_frame_wins_and_the_rest_are_freed():
    call = Watched(options={"no_memory": True})
    frames = [call.frame(level) for level in range(50)]
    assert len(call.held()) == 2
    call.score(0.1)
    assert [each.frames[-1].picture for each in call.all(link.RunGate)] == [frames[0], frames[-1]]


def test_a_new_query_is_judged_on_the_scene_as_it_stands_and_null_withdraws_it():
    call = Watched()
    call.see(0.9)
    call.update(watch={"query": "Let me know if the dog is there."})
    call.score(0.9), call.say("It is.")
    call.update(watch={"query": None})
    call.frame(9)
    assert len(call.all(link.RunGate)) == 2
    assert call.actions()[:2] == [R, R] and call.of("watch.decision")[-1]["score"] is None


def test_it_waits_for_the_user_their_answer_and_its_playing():
    call = Watched(spoken=True)
    call.frame(0), call.speak("What is two and two?"), call.score(0.9)
    assert call.actions() == [R] and not call.of("response.created")
    call.end_turn("What is two and two?")
    call.answer("Four.", " Truly.")
    assert [each["response"]["status"] for each in call.of("response.done")] == ["completed"]
    call.wait(1.9)
    assert len(call.of("response.created")) == 1
    call.wait(0.2)
    assert call.of("response.created")[1]["response"]["metadata"]["antiphon_watch"] == "gate"


def test_a_remark_gives_way_to_a_clients_response_and_is_made_after_it():
    call = Watched()
    call.frame(0), call.score(0.9), call.ask("Hello")
    call.answer("Hi.")
    call.say("It boils.")
    done = [each["response"] for each in call.of("response.done")]
    assert [each["status"] for each in done] == ["cancelled", "completed", "completed"]
    assert done[2]["metadata"]["antiphon_watch"] == "gate" and not call.of("error")


def test_a_later_turn_knows_the_remark_and_its_frame():
    call = Watched()
    frame = call.frame(0)
    call.score(0.9), call.say("It boils."), call.ask("Is it red?")
    assert call.context() == [
        ("user", link.PictureRef(frame)),
        ("assistant", "It boils."),
        ("user", "Is it red?"),
    ]


def test_remarks_without_end_leave_the_context_too():
    call = Watched(options={"no_memory": True}, cooldown_ms=0)
    for _ in range(100):
        call.frame(0), call.score(0.1), call.frame(0), call.score(0.9)
        call.say("The kettle on the left is boiling now.")
        for job in call.all(link.Generate, due_ms=None)[-1:]:
            call.engine(link.Words, job.job, "A kettle was watched.", 1)
            call.engine(link.Ended, job.job, "done")
    call.ask("Well?")
    assert str(call.context()).count("boiling") < 50


def test_the_request_may_be_spoken_and_outlasts_other_talk():
    call = Watched(None, spoken=True)
    call.frame(0)
    assert not call.all(link.RunGate)
    call.speak(KETTLE), call.end_turn(KETTLE)
    assert call.say() == "Okay, I'm watching."
    call.score(0.1), call.wait(2)
    for words in ("Is it boiling yet?", "What is the capital of Peru?"):
        call.speak(words), call.end_turn(words), call.answer("No."), call.wait(2)
        assert call.remark().request.script is None
    call.frame(9)
    assert call.last(link.RunGate).request.request == KETTLE
    call.speak("Stop watching."), call.end_turn("Stop watching."), call.frame(99)
    assert len(call.all(link.RunGate)) == 2


def test_a_spoken_question_is_answered_and_sets_no_watch():
    call = Watched(None)
    call.frame(0), call.ask("Is anyone at the door?"), call.answer("Yes."), call.frame(9)
    assert len(call.of("response.done")) == 1 and not call.all(link.RunGate)


def test_a_talkative_watch_tells_of_changes_and_does_not_repeat_itself():
    call = Watched(None, persona="talkative", cooldown_ms=0)
    call.frame(0), call.score(text="A room."), call.say()
    call.frame(5)
    call.frame(100), call.score(text="A room.")
    call.frame(200), call.score(text="A cat.")
    assert call.say() == "A cat."
    assert call.actions() == [R, S, S, R] and len(call.all(link.RunGate)) == 3


@pytest.mark.parametrize(("likeness", "third"), [(1.0, R), (0.8, S)])
def test_a_gates_own_words_are_not_repeated_until_it_has_been_silent(likeness, third):
    call = Watched(gate=CONVERSING, options={"response_dedup_threshold": likeness})
    for text in ("It boils.", "It boils.", "it boils!", None, "It boils."):
        call.frame(0), call.score(0.9 if text else 0.1, text=text)
        if call.actions()[-1] == R:
            call.say()
    assert call.actions() == [R, S, third, S, R]


def test_a_conversing_gate_has_a_bounded_window_and_a_steady_prompt():
    call = Watched(gate=CONVERSING)
    for level in range(60):
        call.frame(level * 4), call.score(0.1)
        if level == 0:
            call.note("A kitchen.")
    runs = call.all(link.RunGate)
    assert max(len(each.frames) for each in runs) == 16
    assert len({(each.memory, each.frames[0]) for each in runs}) <= 6
    assert KETTLE in runs[0].frames[0].told and KETTLE not in runs[0].memory
    assert KETTLE in runs[-1].memory and "At 0.0 seconds: A kitchen." in runs[-1].memory


def test_a_failure_of_the_gate_is_told_and_mutes_nothing():
    call = Watched()
    call.frame(0)
    call.engine(link.Ended, call.last(link.RunGate).job, "failed", message="No memory.")
    assert "No memory." in call.one("error")["error"]["message"]
    call.frame(), call.score(0.9)
    assert call.actions() == [S, R]


def test_a_frame_that_was_being_judged_is_judged_by_the_next_engine():
    call = Watched()
    call.frame(0), call.detach(), call.attach(), call.score(0.9)
    assert call.actions() == [R]


def test_a_text_model_refuses_a_watch_and_a_call_without_one_gets_no_watch_events():
    call = Script(info=link.EngineInfo("model", False, ["en"], 4, 1000))
    call.update(watch={})
    assert call.refusal() == ("unsupported_content_type", "session.watch")
    call = Watched()
    call.frame(0), call.update(watch=None), call.frame(9)
    assert call.last(link.RunGate).job in {each.job for each in call.all(link.Cancel)}
    assert not call.of("watch.decision") and len(call.held()) <= 2


def remembering(frames, cat_at=20, **options):
    """A cat is there for three frames. Every note is written as soon as it is asked for."""
    call, level = Watched(None, options=options), None
    for index in range(frames):
        before, level = level, 200 if cat_at <= index < cat_at + 3 else 0
        call.frame(None if level == before else level)
        if level != before:
            call.note("A cat is on the sofa. It is" if level else "An empty room with a sofa.")
    return call


def test_chunks_become_summaries_and_then_blocks():
    events = remembering(501).of("watch.memory")
    assert [len(each["mid_term_summaries"]) for each in events] == [1, 2, 3, 4, 0]
    first, second = events[1]["mid_term_summaries"]
    assert (first["chunk_index"], first["frame_range"]) == (1, "0.0 seconds-99.0 seconds")
    assert "At 20.0 seconds: A cat is on the sofa. At 23.0" in first["summary_text"]
    assert second["summary_text"] == "Nothing changed."
    assert events[-1]["long_term_memory"].startswith("<0.0 seconds-499.0 seconds>\nAt 0.0")


def test_memory_is_bounded_and_still_reaches_the_first_frame():
    call = remembering(400, cat_at=1, chunk_frames=2)
    blocks = call.of("watch.memory")[-1]["long_term_memory"].split("\n\n")
    assert len(blocks) == limits.LONG_TERM_BLOCKS and "cat" in blocks[0]


def test_the_past_is_told_from_the_notes_with_times():
    call = remembering(400, cat_at=70)
    call.ask("Did you see a cat?")
    assert call.say() == "At 1 minute 10 seconds: A cat is on the sofa."
    call.ask("What happened earlier?")
    assert call.say().count("At ") == 3
    call.ask("Which animal was here earlier?")
    assert "At 1 minute 10 seconds: A cat" in call.say()


def test_a_failed_note_is_retried_and_a_question_waits_for_the_notes():
    call = Watched(None, options={"chunk_frames": 1})
    frame = call.frame(0)
    call.engine(link.Ended, call.note_jobs()[-1].job, "failed")
    call.frame(), call.frame()
    assert not call.of("watch.memory") and len(call.note_jobs()) == 1
    call.wait(1), call.ask("What happened earlier?")
    assert [each.due_ms for each in call.note_jobs()] == [None, None, 0]
    assert call.note_jobs()[-1].request.context[0].parts[0].id == frame
    call.note("A kitchen.")
    assert call.say() == "At 0 seconds: A kitchen."
    assert len(call.one("watch.memory")["mid_term_summaries"]) == 2


def test_frames_that_wait_for_their_notes_are_bounded():
    call = Watched(None)
    for index in range(300):
        call.frame(index % 2 * 200)
    assert len(call.held()) <= limits.UNWRITTEN_NOTES + 2


def test_a_hard_question_is_delegated_while_the_watch_goes_on_and_the_answer_is_spoken():
    call = Watched(options=CHAT, spoken=True)
    call.see(0.1, 0.1), call.ask("Why does water boil sooner on a mountain?")
    assert call.say() == "Let me look into that."
    (request,) = call.noticed(Delegation)
    assert (request.id, request.kind, request.stills) == (
        "deleg-1",
        "chat",
        [(0, b"jpeg"), (1, b"jpeg")],
    )
    call.wait(2)
    assert call.see(0.9) == [R]
    call.request_ended(DelegationOutcome(request.id, "The pressure is lower.")), call.wait(2)
    assert call.say() == "The pressure is lower." and call.remark().request.speech
    assert [each["status"] for each in call.of("watch.delegation")] == ["submitted", "ready"]


def test_a_conversing_gate_sees_a_delegated_answer_on_the_next_frame_even_a_still_one():
    call = Watched(gate=CONVERSING, options=CHAT)
    call.frame(0), call.score(0.9, text="One moment.", delegated="What is it?"), call.say()
    call.request_ended(DelegationOutcome("deleg-1", "A samovar.")), call.frame()
    assert (
        call.actions() == ["delegate"] and "A samovar." in call.last(link.RunGate).frames[-1].told
    )


def test_every_delegation_has_an_outcome_and_the_silent_persona_makes_none():
    call = Watched(options=CHAT)
    for number in range(limits.DELEGATIONS + 1):
        call.ask(f"Explain theorem {number}."), call.say()
    call.update(watch=None)
    statuses = [each["status"] for each in call.of("watch.delegation")]
    assert statuses == ["submitted"] * 4 + ["error"] + ["cancelled"] * 4
    assert len(call.noticed(RequestDropped)) == 4
    call = Watched(options=CHAT, persona="silent")
    call.ask("Explain gravity.")
    assert not call.noticed(Delegation) and call.remark().request.script is None


def test_a_scene_that_never_rests_still_gets_notes_and_a_question_about_it_an_answer():
    call, written = Watched(None), set()
    for index in range(110):
        call.frame(index % 2 * 200)
        if index == 50:
            call.ask("What happened earlier?")
        if index % 3 == 0:
            job = call.note_jobs()[-1]
        elif index % 3 == 2 and job.job not in {each.job for each in call.all(link.Cancel)}:
            call.engine(link.Words, job.job, f"Scene {index}.", 1)
            call.engine(link.Ended, job.job, "done")
            written.add(index)
        if index == 65:
            assert "Scene" in call.say()
    assert len(written) > 30


@pytest.mark.parametrize("mishap", ["engine lost", "model failed", "frames cleared"])
def test_an_alert_is_made_whatever_befalls_its_remark(mishap):
    call = Watched()
    call.frame(0)
    if mishap == "frames cleared":
        (
            call.ask("Hello"),
            call.score(0.9),
            call.send("input_video_buffer.clear"),
            call.answer("Hi."),
        )
    elif mishap == "engine lost":
        call.score(0.9), call.detach(), call.attach()
    else:
        call.score(0.9), call.engine(link.Ended, call.remark().job, "failed")
    assert (call.remark().request.script is None) == (mishap == "engine lost")
    call.say("It boils.")
    response = call.of("response.done")[-1]["response"]
    assert (response["status"], response["metadata"]["antiphon_watch"]) == ("completed", "gate")


def test_a_frame_that_a_lost_engine_had_not_read_is_refused():
    call = Watched()
    call.send("input_video_buffer.append", image="AAAA", event_id="frame"), call.detach()
    assert call.refusal() == ("engine_unavailable", "image")


@pytest.mark.parametrize("gate", [link.GateInfo(0.5), link.GateInfo(0.5, 4, trained=True)])
def test_told_to_stop_it_says_no_more(gate):
    call = Watched(gate=gate)
    call.frame(0), call.speak("Stop watching."), call.score(0.9), call.end_turn("Stop watching.")
    assert call.say() == "Okay, I've stopped watching."
    call.frame(9)
    assert len(call.of("response.created")) == len(call.all(link.RunGate)) == 1


def test_the_standing_request_sent_again_after_a_question_is_not_new():
    call = Watched()
    call.see(0.9), call.update(watch={"query": "What colour is it?"}), call.say("Red.")
    call.update(watch={"query": KETTLE})
    assert call.see(0.9) == [S]


def test_a_gates_own_remark_in_the_cooldown_is_asked_for_again():
    call = Watched(gate=CONVERSING, cooldown_ms=1_500)
    call.frame(0), call.score(0.9, text="One."), call.say()
    call.frame(9), call.score(0.9, text="Two."), call.frame(), call.score(0.9, text="Two.")
    assert call.actions() == [R, S, R]


@pytest.mark.parametrize("seed", range(30))
def test_in_any_order_responses_never_overlap_and_none_begins_over_the_user(seed):
    rng, speaking = random.Random(seed), False
    call = Watched(
        rng.choice([None, KETTLE]), options=CHAT | {"chunk_frames": 3}, spoken=True, cooldown_ms=0
    )
    words = [KETTLE, "What happened earlier?", "Why is that?", "Hello", "Stop watching."]
    ended = set()
    for _ in range(250):
        before, step = len(call.of("response.created")), rng.randrange(10)
        jobs = [
            c for c in call.all(link.RunGate | link.Generate | link.Prefill) if c.job not in ended
        ]
        if step < 2:
            call.frame(rng.randrange(256))
        elif step < 6 and jobs:
            job = rng.choice(jobs)
            ended.add(job.job)
            if (outcome := rng.choice(["done"] * 5 + ["failed"])) == "done":
                if isinstance(job, link.RunGate):
                    call.engine(link.GateScores, job.job, [[rng.random()]] * 8, "Is it?")
                elif isinstance(job, link.Generate):
                    call.engine(link.Words, job.job, "Words.", 1)
            call.engine(link.Ended, job.job, outcome)
        elif step == 6:
            speaking = not speaking
            (call.speak if speaking else call.end_turn)(rng.choice(words))
        elif step == 7:
            call.wait(rng.random() * 3)
        elif step == 8 and (requests := call.noticed(Delegation)):
            call.request_ended(DelegationOutcome(rng.choice(requests).id, "So."))
        elif rng.random() < 0.2:
            call.send("input_video_buffer.clear")
        elif rng.random() < 0.2:
            call.detach(), call.attach()
            speaking = False
        assert not speaking or len(call.of("response.created")) == before
        latest = call.all(link.RunGate)[-1:]
        if latest and latest[0].job not in ended | {each.job for each in call.all(link.Cancel)}:
            assert {each.picture for each in latest[0].frames} <= call.held()
    edges = [kind for kind in call.types() if kind in ("response.created", "response.done")]
    assert set(edges[::2]) == {"response.created"} and set(edges[1::2]) == {"response.done"}


@pytest.mark.parametrize(("own", "last"), [({}, S), ({"cooldown_ms": 0}, R)])
def test_the_operators_cooldown_holds_unless_the_session_sets_one(own, last):
    call = Watched(options={"cooldown_ms": 60_000}, **own)
    assert call.see(0.9, 0.1, 0.1, 0.1, 0.9) == [R, S, S, S, last]
