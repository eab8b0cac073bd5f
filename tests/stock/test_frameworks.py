"""Voice-agent frameworks on their default settings, given only the server's URL and a dummy key."""

import re

import pytest

from tests.stock.clients import call

pytestmark = pytest.mark.slow

SUM, FOUR = "What is two plus two?", re.compile(r"\b(4|four)\b", re.IGNORECASE)


@pytest.fixture(scope="module")
def default_server(cpu_server):
    """With no instruction to be brief, the small preset may never stop."""
    return cpu_server


@pytest.fixture(params=["agents_python", "agents_js", "livekit", "pipecat"])
def client(request):
    return request.param


def conversation(client, server, question, **plan):
    """The report, and the user's and the assistant's words in the client's own history."""
    report = call(client, server, question, rate=16_000 if client == "pipecat" else 24_000, **plan)
    asked, answers = (
        [text for role, text in report["history"] if role == wanted]
        for wanted in ("user", "assistant")
    )
    if client == "pipecat":  # It opens with a greeting, and by default asks for no transcripts.
        return report, None, answers[1:]
    return report, asked, answers


def test_a_spoken_question_is_answered_aloud(client, server):
    report, asked, (answer,) = conversation(client, server, SUM)
    assert asked is None or re.fullmatch(r"What is (two|2) ?(plus|\+) ?(two|2)\?", *asked)
    assert FOUR.search(answer)
    assert report["audio_bytes"] > 12_000
    assert report["interruptions"] == 0


def test_speech_over_a_reply_stops_it_and_is_answered(client, server):
    question = "Why is the sky blue?"
    report, asked, (stopped, answer) = conversation(client, server, question, interruption=SUM)
    assert asked is None or (len(asked) == 2 and "sky" in asked[0])
    assert report["interruptions"] == 1
    assert stopped
    assert FOUR.search(answer)
    if client != "pipecat":  # It does not show the server's events.
        assert len(report["truncated_ms"]) == 1


def test_a_tool_is_called_and_its_result_is_spoken(client, server):
    report, _, (answer,) = conversation(client, server, "What's the weather in Paris?", tools=True)
    assert report["calls"] in ([{"city": "Paris"}], [{"city": "Paris, France"}])
    assert "23" in answer
    assert report["audio_bytes"] > 12_000
