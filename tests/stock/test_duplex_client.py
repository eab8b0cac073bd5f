"""vLLM-Omni's DuplexClient, on its default settings unless a test names one. It has no tools."""

import pytest

from tests.stock.clients import call

pytestmark = pytest.mark.slow

CAPITAL = "What is the capital of France?"
LONG = "Why is the sky blue?"  # its answer is long enough to interrupt
SUM = "What is two plus two?"


def responses(server, question, **plan):
    report = call("duplex", server, question, rate=16_000, **plan)
    first, *_ = numbers = report["numbers"]
    assert numbers == list(range(first, first + len(numbers))), "an event was lost"
    assert "playback.acknowledged" in report["events"]
    assert report["events"][-1] == "session.closed"
    for response in report["responses"]:
        assert response["audio_bytes"] > 0
        assert response["transcript"] == response["output"][0]["content"][0]["transcript"]
    return report["events"], report["responses"]


def says_four(response):
    words = response["transcript"].lower()
    return response["status"] == "completed" and ("4" in words or "four" in words)


def test_a_spoken_question_is_answered_without_a_commit(server):
    _, (answer,) = responses(server, CAPITAL)
    assert answer["status"] == "completed"
    assert "Paris" in answer["transcript"]


def test_cancel_response_stops_a_reply_and_the_call_goes_on(server):
    _, (stopped, answer) = responses(server, LONG, cancel=True, interruption=SUM)
    assert stopped["status_details"] == {"type": "cancelled", "reason": "client_cancelled"}
    assert says_four(answer)


def test_with_server_vad_speech_stops_a_reply(server):
    config = {"turn_detection": {"type": "server_vad"}}
    _, (stopped, answer) = responses(server, LONG, config=config, interruption=SUM)
    assert stopped["status_details"] == {"type": "cancelled", "reason": "turn_detected"}
    assert says_four(answer)


def test_a_socket_dropped_in_a_reply_is_resumed_and_nothing_is_lost(server):
    # A short reply is sent within a tenth of a second, and can be over before the socket drops.
    events, (resumed, answer) = responses(server, LONG, drop=True, interruption=SUM)
    assert events.count("session.resumed") == 1
    assert events.index("session.resumed") < events.index("response.done")
    assert resumed["status"] == "completed"
    assert "scatter" in resumed["transcript"].lower()
    assert says_four(answer)
