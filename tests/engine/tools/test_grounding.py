import json

import llguidance
import pytest

from antiphon_engine.interfaces import PromptMessage, Token
from antiphon_engine.tools import grammars
from antiphon_engine.tools.grounding import ArgumentCheck, Evidence, Words, with_digits
from antiphon_protocol.link import Tool, ToolUse

TEXT = {"type": "string"}
PROPERTIES = {
    "who": TEXT | {"description": "A full name"},
    "size": {"type": "integer"},
    "note": TEXT,
    "unit": {"enum": ["kg", "lb"]},
    "seat": {"type": ["string", "null"]},
}
TOOL = Tool("book", "", json.dumps({"properties": PROPERTIES, "required": ["who", "size"]}))
DIALOGUE = [
    PromptMessage("system", ["Ask for Your Name."]),
    PromptMessage(
        "user", ["I'm Ms Zoë Marsh, on 555 0142. Say that I'm late.", "Four. 我在北京的家"]
    ),
    PromptMessage(
        "assistant",
        ["Is it Max?", ToolUse("a", "find", "{}", '{"id": "V-48", "n": "M\\u00fcller"}')],
    ),
]


def written(*pieces):
    """A piece is sure, unless it comes with a chance."""
    return [Token(p) if isinstance(p, str) else Token(p[0], chance=p[1]) for p in pieces]


def check():
    return ArgumentCheck(TOOL, Evidence(DIALOGUE))


@pytest.mark.parametrize(
    ("value", "chance", "stands"),
    [
        ("Zoë Marsh", 0.1, True),
        ("555-0142", 0.1, True),
        ("V-48", 0.1, True),
        ("I'm running late", 0.1, True),
        ("Marsh, Ohio", 0.1, True),
        ("Marsh, 07700", 0.1, False),
        ("19:00", 0.95, True),
        ("John Doe", 0.4, False),
        ("John Marsh", 0.4, False),
        ("555-0199", 0.4, False),
        ("55", 0.4, False),
        ("Your Name", 0.4, False),
        ("Max", 0.4, False),
        ("", 0.8, False),
        ("", 0.99, True),
        ("Max", 0.6, True),
        ("Müller", 0.1, True),
        ("北京", 0.1, True),
        (4, 0.6, True),
        (4, 0.3, False),
        (1, 0.8, False),
        (2, 0.95, True),
        (555, 0.1, True),
        (None, 1.0, False),
    ],
)
def test_a_required_value_stands_if_it_was_said_or_surely_follows(value, chance, stands):
    tokens = written('{"who":', (f" {json.dumps(value)}", chance), ",")
    assert check().missing(tokens) == (None if stands else "who (A full name)")


@pytest.mark.parametrize(
    ("said", "read"),
    [
        ("It's five zero three, five five five, oh one.", "It's 503 555 01."),
        ("Oh, five five five one", "Oh, 5551"),
        ("twenty-one two three four", "twenty-one two three four"),
        ("five five five one two hundred", "five five five one two hundred"),
        ("Double seven-one-nine two", "77192"),
        ("Oh, two for seven, no one else.", "Oh, two for seven, no one else."),
    ],
)
def test_a_number_that_is_read_out_is_put_in_figures(said, read):
    assert with_digits(said) == read


def test_a_number_that_is_read_out_counts_as_given():
    words = Words(["Five zero three, five five five."])
    assert words.quote("503-555") and not words.quote("530-555")


def test_a_value_is_judged_only_once_it_is_whole_and_by_its_own_tokens():
    assert check().missing(written('{"who": "', ("John", 0.2))) is None
    assert check().missing(written('{"who": "Ann', ('",', 0.2), ' "size": ', ("1", 0.2))) is None
    assert check().missing(written('{"who": "Ann", "size": ', ("1", 0.2), "}")) == "size"


def test_an_invented_optional_value_is_left_out():
    tokens = written(
        *(' {"who": "Zoë Marsh", "size": 4, "note": "', ("By window", 0.3)),
        *('", "unit": "', ("kg", 0.5), '", "seat": null}}'),
    )
    assert check().missing(tokens) is None
    assert check().given(tokens) == {"who": "Zoë Marsh", "size": 4, "unit": "kg", "seat": None}


def test_nested_values_are_judged_one_by_one_through_references():
    person = {"properties": {"name": TEXT, "age": {}, "fare": {"$ref": "#/$defs/Fare"}}}
    definitions = {
        "Fare": {"anyOf": [{"enum": ["first_class"]}, {"type": "null"}]},
        "Root": {
            "properties": {"all": {"items": person | {"required": ["name"]}}},
            "required": ["all"],
        },
    }
    tool = Tool("book", "", json.dumps({"$ref": "#/$defs/Root", "$defs": definitions}))
    check = ArgumentCheck(tool, Evidence(DIALOGUE))
    start = (
        '{"all": [{"name": "Zoë", "age": ',
        ("30", 0.2),
        ', "fare": ',
        ('"first_class"', 0.4),
        "}",
    )
    assert check.given(written(*start, "]}")) == {"all": [{"name": "Zoë", "fare": "first_class"}]}
    assert check.missing(written(*start, ', {"name": ', ('"John Doe"', 0.1))) == "all name"


def test_a_pointer_into_an_argument_still_holds_when_arguments_may_be_null():
    named = {"a": {"properties": {"b": TEXT}}, "c": {"$ref": "#/properties/a/properties/b"}}
    schema = json.dumps({"properties": named, "required": None})
    grammar = grammars.arguments(schema, "", "", may_be_null=True)
    matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0)
    assert matcher.consume_tokens(list(b'{"a": null, "c": "x"}')) and matcher.is_accepting()


@pytest.mark.parametrize(("chance", "missing"), [(0.4, "day"), (0.9, None)])
def test_a_required_choice_that_nobody_made_is_asked_for(chance, missing):
    schema = {"properties": {"day": {"enum": ["Monday", "Friday"]}}, "required": ["day"]}
    check = ArgumentCheck(Tool("book", "", json.dumps(schema)), Evidence(DIALOGUE))
    assert check.missing(written('{"day": ', ('"Friday"', chance), "}")) == missing


@pytest.mark.parametrize(
    ("said", "value", "stands"),
    [
        ("Hello.", "555-0100", False),
        ("It's 555 0100.", "555-0100", True),
        ("Hello.", "First Name Last Name", False),
        ("Seven in the evening.", "19:00", True),
    ],
)
def test_an_example_or_a_blank_is_no_value_however_sure_the_model_is(said, value, stands):
    schema = {"properties": {"x": {"description": "Such as 555-0100 or 19:00"}}, "required": ["x"]}
    asked = PromptMessage("assistant", ["Hi [First Name] [Last Name]. Is it like 555-0100?"])
    evidence = Evidence([asked, PromptMessage("user", [said])])
    missing = ArgumentCheck(Tool("f", "", json.dumps(schema)), evidence).missing
    assert (missing(written(json.dumps({"x": value}))) is None) == stands
