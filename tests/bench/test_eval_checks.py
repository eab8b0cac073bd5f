"""How `antiphon eval` compares words and calls."""

import msgspec
import pytest

from antiphon_bench.evaluation.checks import judge
from antiphon_bench.evaluation.results import Exchange, ToolCall
from antiphon_bench.evaluation.script import Case


def passes(expect, *turns, instructions=None):
    """The expectation is of the whole call."""
    table = {"name": "one", "turns": [{"text": "Hi."}] * len(turns), "expect": expect}
    (check,) = judge(msgspec.convert(table | {"instructions": instructions}, Case), turns)
    return not check.failures


def call(name="book", response=1, output="Done.", **arguments):
    return ToolCall(name, arguments, output, response)


@pytest.mark.parametrize(
    ("phrase", "reply", "is_said"),
    [
        ("red", "It is RED!", True),
        ("red", "I am bored.", False),
        ("Monday", "On Mondays.", False),
        ("can't", "I can’t.", True),
        ("can", "I can't.", False),
        ("Ann", "It is Ann’s.", True),
        ("25", "Twenty-five, please.", True),
        ("five", "Twenty-five, please.", False),
        ("5", "It is 5.5 miles.", False),
        ("7 pm", "At 7 p.m.", True),
        ("AB12", "It is A B one two.", True),
        ("wifi", "The Wi-Fi is free.", True),
        ("?", "Which day?", True),
        ("?", "Any day.", False),
        ("caf\u00e9", "The cafe\u0301 is open.", True),
        ("cafe", "The cafe\u0301 is open.", False),
        ("東京", "明日は東京へ行きます。", True),
        ("दिन", "आज अच्छा दिन है।", True),
        ("दिन", "यह दान है।", False),
    ],
)
def test_a_phrase_is_sought_as_whole_words(phrase, reply, is_said):
    assert passes({"all": [phrase]}, Exchange(None, reply=reply)) == is_said


@pytest.mark.parametrize(
    ("expected", "got", "matches"),
    [
        ("New York", "new_york", True),
        ("York", "New York", False),
        ("Z\u00fcrich", "Zu\u0308rich", True),
        (4, "4", True),
        (4, 4.0, True),
        ("-4", "4", False),
        (True, 1, False),
        ("None", None, False),
        ({"any": ["7 pm", "19:00"]}, "19:00", True),
        ({"any": ["7 pm", "19:00"]}, "7 am", False),
        ({"size": "large"}, {"size": "Large", "ice": True}, True),
        ({"size": "large"}, {"ice": True}, False),
        (["tea", "jam"], ["Tea", "Jam"], True),
        (["tea", "jam"], ["jam", "tea"], False),
        (["tea"], ["tea", "jam"], False),
    ],
)
def test_an_argument_is_compared_by_its_value(expected, got, matches):
    expect = {"calls": [{"name": "book", "arguments": {"what": expected}}]}
    assert passes(expect, Exchange(None, calls=[call(what=got, other=1)])) == matches


@pytest.mark.parametrize(
    ("made", "matches"),
    [
        ([call("find", 1), call("book", 2)], True),
        ([call("book", 1), call("find", 1)], True),
        ([call("book", 1), call("find", 2)], False),
        ([call("find", 1)], False),
        ([call("find", 1), call("book", 2), call("book", 3)], False),
    ],
)
def test_calls_are_in_order_unless_they_were_made_together(made, matches):
    expect = {"calls": [{"name": "find"}, {"name": "book"}]}
    assert passes(expect, Exchange(None, calls=made)) == matches


def test_a_value_is_invented_unless_the_agent_was_told_it_first():
    expect, book = {"not_invented": ["table"]}, call(response=2, table=14)
    assert passes(expect, Exchange("Table fourteen."), Exchange("Yes.", calls=[book]))
    assert passes(expect, Exchange(None, heard="Table 14.", calls=[book]))
    assert passes(expect, Exchange("Hi.", calls=[book]), instructions="Book table 14.")
    assert passes(expect, Exchange("Hi.", calls=[call("find", 1, '{"free":14}'), book]))
    assert not passes(expect, Exchange("Hi.", calls=[call("find", 2, '{"free":14}'), book]))
    assert not passes(expect, Exchange("Hi.", reply="Table 14?"), Exchange("So.", calls=[book]))
    assert not passes(expect, Exchange("Hi.", calls=[book]), Exchange("Table 14."))


def test_a_cases_own_expectation_is_of_every_reply():
    turns = Exchange(None, reply="Red sky."), Exchange(None, reply="Blue sea.")
    assert passes({"all": ["red", "blue"], "max_words": 2}, *turns)
    assert not passes({"none": ["red"]}, *turns) and not passes({"all": ["sky blue"]}, *turns)
