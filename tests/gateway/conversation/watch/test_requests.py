"""Several requests, how each is read, and when each is news."""

import msgspec
import pytest

from antiphon_protocol import limits, link
from tests.support.scripted import INFO, Script
from tests.support.watched import CONVERSING, KETTLE, Watched

S, R = "silence", "response"
CAT, DOG = link.Question("Is there a cat?"), link.Question("Is there a dog?")
GONE = link.Question("Is there a person?", wants_no=True)


def watching(*questions, **rule):
    call = Watched(None, cooldown_ms=0)
    call.auto_read = False
    call.update(watch={"query": "Some words."})
    job = call.last(link.Interpret).job
    call.engine(link.Interpreted, job, "watch", link.Rule(questions, **rule))
    call.engine(link.Ended, job, "done")
    return call


def fired(call, *frames):
    """Each frame is a score for each question. Returns the remarks' seconds and questions."""
    told = []
    for scores in frames:
        call.frame(0), call.score(*([each] for each in scores))
        while len(call.of("response.created")) > len(call.of("response.done")):
            request = call.remark().request
            told.append((call.ms // 1000, request.context[-1].parts[-1] + request.opening))
            call.say("So.")
    return told


def understood(call):
    return call.of("watch.requests")[-1]["requests"]


def test_each_request_is_shown_as_understood_and_has_its_own_decisions_and_alerts():
    region = {"x": 0.5, "y": 0.0, "width": 0.5, "height": 1.0}
    door = {"id": "door", "question": "Is it open?", "threshold": 0.3, "region": region}
    call = Watched(None, requests=[door, {"id": "out", "query": "Say when he leaves"}])
    assert [each.text for each in call.all(link.Interpret)] == ["Say when he leaves"]
    assert understood(call)[0] == door | {
        "query": None,
        "conditions": [{"question": "Is it open?", "answer": "yes"}],
        "combine": "any",
        "seconds": 0,
    }
    assert understood(call)[1]["conditions"] == [{"question": "leaves?", "answer": "no"}]
    assert fired(call, (0.5, 0.9)) == [(0, "Is it open? Yes,")]
    asked = call.last(link.RunGate).request.questions
    assert [(each.threshold, bool(each.region)) for each in asked] == [(0.3, True), (0.6, False)]
    decisions = [(each["request_id"], each["action"]) for each in call.of("watch.decision")]
    assert decisions == [("door", R), ("out", S)]
    assert call.one("response.done")["response"]["metadata"]["request_id"] == "door"


def test_a_request_that_stays_in_the_list_is_not_read_or_told_of_again():
    first = {"id": "a", "query": KETTLE}
    call = Watched(None, requests=[first])
    assert len(fired(call, [0.9])) == 1
    call.update(watch={"requests": [first, {"id": "b", "question": "Is it dark?"}]})
    call.score([0.9], [0.1])
    assert fired(call, (0.9, 0.1)) == [] and len(call.all(link.Interpret)) == 1
    call.update(watch={"requests": None})
    assert understood(call) == []


@pytest.mark.parametrize(
    ("requests", "cause"),
    [
        ([{"id": "a"}], "either a query or a question"),
        ([{"id": "a", "query": "x", "question": "y"}], "either a query or a question"),
        ([{"id": "a", "query": "x"}] * 2, "an id of its own"),
        ([{"id": "a", "query": "x" * (limits.REQUEST_CHARS + 1)}], "1000"),
        ([{"id": str(at), "query": "x"} for at in range(limits.WATCH_REQUESTS + 1)], "<= 8"),
        (
            [
                {
                    "id": "a",
                    "query": "x",
                    "region": dict.fromkeys(("x", "y", "width", "height"), 0.6),
                }
            ],
            "edge",
        ),
    ],
)
def test_a_bad_list_is_refused_whole(requests, cause):
    call = Watched()
    call.update(watch={"requests": requests})
    assert cause in call.one("error")["error"]["message"] and len(understood(call)) == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [("Tell me when the phone rings", "can't be seen"), ("when " * 300, "1,000 characters")],
)
def test_a_query_that_cannot_be_watched_is_refused_and_the_last_one_stands(query, cause):
    call = Watched()
    call.update(watch={"query": query})
    assert call.refusal() == ("invalid_value", "session.watch.query")
    assert cause in call.events[-1]["error"]["message"] and call.see(0.9) == [R]
    call.update()
    assert call.of("session.updated")[-1]["session"]["watch"]["query"] == KETTLE


def test_a_reading_that_fails_is_told_and_one_that_is_lost_is_made_again():
    call = Watched(None)
    call.auto_read = False
    call.update(watch={"query": KETTLE}), call.frame(0), call.detach(), call.attach()
    assert len(call.all(link.Interpret)) == 2 and not call.of("watch.decision")
    call.engine(link.Ended, call.last(link.Interpret).job, "failed", message="No memory.")
    assert "could not be read. No memory." in call.one("error")["error"]["message"]


@pytest.mark.parametrize("hidden", [[0.1], [0.1, 0.1], [0.1, 0.9, 0.1], [0.02, 0.55, 0.5]])
def test_a_thing_that_a_flash_or_a_passer_by_hides_is_told_of_once(hidden):
    assert len(fired(watching(CAT), *([score] for score in [0.9, *hidden, 0.9, 0.8]))) == 1


@pytest.mark.parametrize(("between", "told"), [([0.7], [1, 7]), ([0.7, 0.7], [1])])
def test_one_stray_frame_while_a_thing_is_away_does_not_hide_its_return(between, told):
    scores = [0.1, 0.9, 0.1, 0.1, *between, 0.1, 0.1, 0.9]
    assert [second for second, _ in fired(watching(CAT), *([s] for s in scores))] == told


def test_a_doubtful_score_after_a_sure_thing_has_gone_is_not_that_thing():
    scores = [0.2, 0.99, 0.2, 0.55, 0.5, 0.99]
    assert [second for second, _ in fired(watching(CAT), *([s] for s in scores))] == [1, 5]


def test_a_thing_that_flickers_is_told_of_once():
    assert len(fired(watching(CAT), *([score] for score in [0.9, 0.1, 0.1] * 6))) == 1


def test_a_thing_that_is_less_clear_after_a_flash_still_lasts():
    scores = [0.4, 0.4, 0.95, 0.95, 0.1, *[0.62] * 6]
    assert [at for at, _ in fired(watching(CAT, seconds=5), *([s] for s in scores))] == [7]


def test_in_a_list_each_thing_is_news_and_is_named():
    told = fired(watching(CAT, DOG), (0.1, 0.1), (0.9, 0.1), (0.9, 0.9), (0.9, 0.9))
    assert told == [(1, "Is there a cat? Yes,"), (2, "Is there a dog? Yes,")]


def test_things_that_are_wanted_together_fire_only_together():
    frames = (0.1, 0.1), (0.9, 0.1), (0.1, 0.9), (0.9, 0.9), (0.9, 0.9)
    assert [second for second, _ in fired(watching(CAT, DOG, needs_all=True), *frames)] == [3]


def test_leaving_fires_only_after_someone_has_been_there_and_not_for_a_moments_cover():
    scores = [0.1, 0.1, 0.1, 0.9, 0.1, 0.9, 0.1, 0.9, 0.1, 0.1, 0.1]
    assert fired(watching(GONE), *([s] for s in scores)) == [(9, "Is there a person? No,")]


@pytest.mark.parametrize(
    ("question", "seconds", "then", "at"),
    [(CAT, 20, 0.9, 21), (GONE, 20, 0.1, 21), (GONE, 0, 0.1, 2)],
)
def test_lasting_and_leaving_fire_on_a_still_scene(question, seconds, then, at):
    call = watching(question, seconds=seconds)
    fired(call, [1 - then], [then])
    for _ in range(25):
        call.frame()
    assert [second for second, action in enumerate(call.actions()) if action == R] == [at]
    assert len(call.all(link.RunGate)) == 2


def test_a_look_that_was_put_off_is_asked_for_on_a_still_scene():
    call = Watched()
    call.frame(0), call.score(0.1, is_provisional=True), call.frame(), call.score(0.9)
    assert call.actions() == [S, R] and call.last(link.RunGate).frames[-1].seconds == 1


def test_a_watch_whose_frames_stop_says_so_once():
    call = Watched()
    for _ in range(2):
        call.see(0.1), call.wait(1)
    call.wait(8)
    assert not call.of("response.created")
    call.wait(2)
    assert "pictures have stopped" in call.say()
    call.wait(60)
    assert call.one("response.done")["response"]["metadata"] == {"antiphon_watch": "blind"}


def test_a_client_that_waits_for_a_slow_decision_or_sends_one_picture_is_not_blind():
    call = Watched()
    call.see(0.1), call.wait(60), call.see(0.1), call.wait(1), call.see(0.1)
    call.frame(0), call.wait(30), call.score(0.1), call.wait(5)
    assert not call.of("response.created")


def test_any_call_with_a_camera_takes_a_spoken_request_and_gets_no_watch_events():
    call = Script(output_modalities=["text"])
    call.write(KETTLE)
    call.show(look=bytes(12))
    assert not call.all(link.Interpret | link.RunGate | link.Generate)
    call.speak(KETTLE)
    assert call.last(link.Interpret).text == KETTLE  # read in the pause
    call.end_turn(KETTLE)
    assert call.last(link.Generate, aside=False).request.script == "Okay, I'm watching."
    call.answer("Okay, I'm watching.")
    call.update(instructions="Be brief.")
    job = call.last(link.RunGate).job
    call.engine(link.GateScores, job, [[0.9]]), call.engine(link.Ended, job, "done")
    assert call.of("response.created")[-1]["response"]["metadata"]["antiphon_watch"] == "gate"
    assert len(call.all(link.Interpret)) == 1
    assert not [kind for kind in call.types() if kind.startswith("watch.")]


def test_a_tiny_model_is_not_asked_about_a_call_that_has_no_watch():
    call = Script(attached=False)
    call.attach(msgspec.structs.replace(INFO, is_tiny=True))
    call.show(), call.write(KETTLE)
    assert not call.all(link.Interpret)


def test_spoken_requests_add_up_to_the_limit_and_one_that_cannot_be_seen_is_refused_in_speech():
    call = Watched(None)
    call.ask("Tell me when the phone rings.")
    assert "can't be seen" in call.say() and not call.of("error")
    for number in range(limits.WATCH_REQUESTS + 1):
        call.ask(f"Tell me when you see {number}.")
        said = call.say()
    assert "already watching for 8" in said and len(understood(call)) == limits.WATCH_REQUESTS
    call.ask("Tell me when it rains instead."), call.say()
    assert len(understood(call)) == 1


def test_the_chat_model_answers_about_the_past_from_every_alert_with_its_time():
    call = Watched(tiny=False, cooldown_ms=0)
    call.frame(0), call.note("An empty kitchen."), call.score(0.1)
    call.see(*[0.9, 0.1, 0.1, 0.1] * 3)
    call.ask("Did anyone come in?")
    note = call.context()[-1][-1]
    assert note.tells_of_scene and "At 0 seconds: An empty kitchen." in note.text
    assert '"boils? Yes" 3 times: at 1 second, then at 5 seconds, then at 9 seconds.' in note.text


def test_the_chat_model_writes_a_chunks_summary_from_its_notes():
    call = Watched(None, tiny=False, options={"chunk_frames": 3})
    for number in range(4):
        call.frame(number % 2 * 200), call.note(f"This is the scene {number}.")
    job = call.last(link.Generate)
    assert not job.request.by_vision_model and "scene 2" in str(job.request.context)
    (
        call.engine(link.Words, job.job, "A light blinked.", 1),
        call.engine(link.Ended, job.job, "done"),
    )
    (summary,) = call.of("watch.memory")[-1]["mid_term_summaries"]
    assert summary["summary_text"] == "A light blinked."


def test_a_conversing_gate_is_asked_about_a_still_scene_too():
    call = Watched(gate=CONVERSING)
    call.frame(0), call.score(0.1), call.frame(), call.score(0.1)
    assert [each.seconds for each in call.last(link.RunGate).frames] == [0, 1]
    assert not call.all(link.Interpret) and call.of("watch.decision")[-1]["unchanged"]


def test_a_watch_takes_the_gate_settings_of_its_new_engine():
    call = Watched()
    call.detach(), call.attach(msgspec.structs.replace(INFO, gate=link.GateInfo(0.2)))
    assert call.see(0.4) == [R] and call.one("watch.decision")["threshold"] == 0.2


def test_a_doubtful_score_is_not_an_absence_and_a_high_one_needs_no_rise():
    assert not fired(watching(CAT, GONE, needs_all=True), *[(0.9, 0.62), (0.9, 0.68)] * 3)
    assert Watched(threshold=0.45).see(0.58, 0.6, 0.7, 0.72) == [S, S, R, S]


def test_one_covered_frame_is_no_departure_however_slow_the_frames_are():
    call = Watched()
    for score in (0.9, 0.05, 0.9, 0.05, 0.05, 0.9):
        call.ms += 4_000
        call.see(score)
    assert call.actions() == [R, S, S, S, S, R]


def test_the_first_frame_waits_until_every_request_has_been_read():
    call, listed = Watched(None), [{"id": "a", "question": "Is it?"}, {"id": "b", "query": KETTLE}]
    call.auto_read = False
    call.update(watch={"requests": listed})
    call.frame(0)
    assert not call.all(link.RunGate)
    call.interpret(call.last(link.Interpret))
    assert len(call.last(link.RunGate).request.questions) == 2


def test_every_alert_of_one_frame_is_made():
    things = [link.Question(f"Is there a {number}?") for number in range(limits.WAITING_CUES + 2)]
    assert len(fired(watching(*things), [0.9] * len(things))) == len(things)


def test_a_request_with_no_picture_is_not_said_to_be_watched():
    call = Watched(None)
    call.ask(KETTLE)
    assert "no picture yet" in call.say()


def test_a_turn_that_could_not_be_read_gets_an_error():
    call = Watched(None)
    call.auto_read = False
    call.write(KETTLE)
    call.engine(link.Ended, call.last(link.Interpret).job, "failed", message="No memory.")
    assert "could not be read. No memory." in call.one("error")["error"]["message"]


def test_a_request_spoken_before_the_client_had_a_list_joins_it_and_can_be_removed():
    call = Script()
    call.show(), call.write(KETTLE), call.update(watch={})
    assert [each["query"] for each in understood(call)] == [KETTLE]
    call.update(watch={"requests": []})
    assert understood(call) == []


def test_a_checkpoints_own_gate_names_no_request_of_several_and_refuses_a_region():
    left = {"id": "left", "query": KETTLE, "region": {"x": 0, "y": 0, "width": 0.5, "height": 1}}
    listed = [{"id": "cat", "query": "A cat."}, {"id": "door", "query": "The door."}, left]
    call = Watched(None, gate=CONVERSING, requests=listed)
    assert "takes no region" in call.one("error")["error"]["message"]
    call.frame(0), call.score(0.9, text="The door opened.")
    assert (call.say(), call.one("watch.decision").get("request_id")) == ("The door opened.", None)


def test_one_low_score_does_not_make_a_doubtful_scene_pass_for_the_thing():
    assert Watched(threshold=0.45).see(0.41, 0.83, 0.09, 0.41, 0.41, 0.41, 0.7).count(R) == 2


def test_alerts_for_one_thing_are_counted_together_however_they_were_worded():
    call = Watched(tiny=False)
    for words in ("It boils.", "There is steam."):
        call.frame(0), call.score(0.9), call.say(words), call.see(0.1, 0.1, 0.1)
    call.note("A kitchen."), call.ask("Did it boil?")
    assert '"boils? Yes" 2 times: at 0 seconds, then at 4 seconds.' in str(call.context())
