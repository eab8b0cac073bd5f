"""A watch that has been told to stop takes the next request."""

import pytest

from antiphon_protocol import link
from tests.support.watched import CONVERSING, KETTLE, Watched

DOG = "Tell me when the dog comes."


def watched_for(call):
    """The request by which a new frame is judged, if it is."""
    if before := len(call.all(link.RunGate)):
        call.score(0.1)  # a new request is judged at once, on the last frame
    call.frame(len(call.commands) % 256)
    if not call.all(link.RunGate)[before:]:
        return None
    call.score(0.1)
    return call.last(link.RunGate).request.request


def echoed(call, **session):
    call.update(**session)
    return call.of("session.updated")[-1]["session"]["watch"]["query"]


def by_query(call, text):
    call.update(watch={"query": text})


def by_null(call, _):
    call.update(watch={"query": None})


@pytest.mark.parametrize(
    ("gate", "stop"),
    [
        *((link.GateInfo(0.5), stop) for stop in (Watched.write, by_query, by_null)),
        *((CONVERSING, stop) for stop in (Watched.write, by_null)),  # it reads its own query
    ],
)
@pytest.mark.parametrize("start", [Watched.write, by_query])
@pytest.mark.parametrize("again", [KETTLE, DOG])
def test_any_request_follows_any_stop(gate, stop, start, again):
    call = Watched(gate=gate)
    stop(call, "Never mind")
    assert watched_for(call) is None and echoed(call) is None
    start(call, again)
    assert watched_for(call) == again
    assert echoed(call) == (again if start is by_query else None)


def test_a_query_that_says_to_stop_ends_a_turns_request_and_is_not_kept():
    call = Watched(None)
    for _ in range(2):
        call.write(KETTLE)
        assert watched_for(call) == KETTLE
        by_query(call, "Stop watching")
        assert watched_for(call) is None and echoed(call) is None


def test_an_earlier_stop_does_not_end_a_new_watch():
    call = Watched()
    call.write("Stop watching"), call.update(watch=None), by_query(call, DOG)
    assert watched_for(call) == DOG


def test_nor_does_one_whose_transcript_comes_late():
    call = Watched()
    call.speak("Stop"), call.engine(link.TurnEnded, 0, 3000, 2.3, committed=False)
    by_query(call, DOG)
    call.engine(link.Transcript, 0, "Stop watching.", final=True)
    assert watched_for(call) == DOG


def test_nor_one_that_a_deletion_leaves_last():
    call = Watched(None)
    call.write("Stop watching"), call.write(DOG), call.write("Thanks", id="last")
    call.send("conversation.item.delete", item_id="last")
    call.send(
        "conversation.item.delete", item_id=call.of("conversation.item.added")[1]["item"]["id"]
    )
    assert watched_for(call) == DOG


def test_one_turn_may_end_a_query_and_make_a_request():
    call = Watched()
    call.write(both := "Tell me when the dog comes instead.")
    assert watched_for(call) == both and echoed(call) is None


def test_a_turns_request_joins_the_query_unless_that_was_an_open_question():
    call = Watched()
    call.write(DOG)
    assert watched_for(call) == f"{KETTLE}\n{DOG}"
    call = Watched("What colour is it?")
    call.frame(0), call.say("Red."), call.write(DOG)
    assert watched_for(call) == DOG
