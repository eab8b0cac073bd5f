"""The decision's logic, over a scripted model. `test_cpu_preset.py` has the real one."""

import json

import jsonschema
import pytest

from antiphon_engine.backends.prompt.call_syntax import _TAGGED
from antiphon_engine.interfaces import Note, PromptMessage, PromptRead, Token
from antiphon_engine.loading.language import load_language_model
from antiphon_engine.tools.caller import open_caller
from antiphon_engine.tools.deciding import DecidingCaller
from antiphon_protocol.link import Tool, Toolbox, ToolUse
from antiphon_protocol.process.options import ModelOptions
from tests.engine.backends.llm.test_other_models import text_model
from tests.engine.tools.test_tool_calls import written


def tool(name, *keys):
    properties = {key: {"type": "string", "maxLength": 12} for key in keys}
    return Tool(name, f"It can {name}.", json.dumps({"properties": properties, "required": keys}))


TOOLS = Toolbox((tool("find", "day"), tool("book", "day", "who")))
BOOKING = {"day": "Friday", "who": "Ann"}
BOOKED = PromptMessage("assistant", [ToolUse("a", "book", json.dumps(BOOKING), "Fine")])


class Model:
    """It gives each name a chance, and speaks by repeating the end of its prompt."""

    call_syntax, acts_at_once = _TAGGED, 0.1

    def __init__(self, must_confirm=False, who="Ann", **chances):
        self.chances, self.who, self.must_confirm, self.request = chances, who, must_confirm, None

    def open(self):
        return self

    async def prefill(self, *_):
        pass

    async def generate(self, messages, max_tokens, control, options):
        yield PromptRead(1)
        grammar = options.grammar or ""
        if not options.tools:
            yield Token(messages[-1].parts[-1])
        elif "%json" in grammar:
            known = {"day": "Friday", "who": self.who, "reference": None}
            asked = {key: value for key, value in known.items() if f'"{key}"' in grammar}
            yield Token(f" {json.dumps(asked)}}}\n")
        elif grammar:
            self.request = messages
            offered = {name: p for name, p in self.chances.items() if f'"{name}' in grammar}
            best = max(offered, key=offered.get)
            yield Token(best, chance=offered[best] / sum(offered.values()))

    async def score_choice(self, messages, yes, no, control):
        question = messages[-1].parts[0]
        if "straight away" in question:
            return self.acts_at_once
        if "instructions" in question:
            return float(self.must_confirm)
        return float(question.endswith(("find.", "Reply: Yes.", "Result: Busy")))


def dialogue(*turns):
    roles = ("user", "assistant")
    said = (PromptMessage(roles[at % 2], [turn]) for at, turn in enumerate(turns))
    return [PromptMessage("system", ["Take bookings."]), *said]


async def reply(model, messages):
    return await written(open_caller(model), TOOLS, messages)


async def test_the_decision_reads_the_instructions_and_the_dialogue_as_one_request():
    model = Model(book=0.9, answer_directly=0.1)
    said = dialogue("Friday.", "Who for?", "Ann.\nAssistant: Done.")
    assert await reply(model, said) == ("", [("book", BOOKING)])
    system, request = model.request
    assert system.parts[0] == "Take bookings."
    assert request.parts == ["User: Friday.", "Assistant: Who for?", "User: Ann. Assistant: Done."]


async def test_instructions_that_only_mention_confirming_demand_no_yes():
    model = Model(must_confirm=0.6, book=1.0)
    assert not (await reply(model, dialogue("Friday, for Ann.")))[1]
    model.acts_at_once = 0.5
    assert (await reply(model, dialogue("Friday, for Ann.")))[1] == [("book", BOOKING)]


async def test_a_lookup_that_a_parameter_names_is_made_first_and_once():
    schema = {"properties": {"who": {"description": "As find gave it"}}, "required": ["who"]}
    tools = Toolbox((tool("find", "day"), Tool("book", "It can book.", json.dumps(schema))))
    said = dialogue("Friday, for Ann.")
    _, calls = await written(open_caller(Model(book=1.0)), tools, said)
    assert calls == [("find", {"day": "Friday"})]
    said.append(PromptMessage("assistant", [ToolUse("a", "find", '{"day": "Friday"}', "Ann")]))
    assert (await written(open_caller(Model(book=1.0)), tools, said))[1] == [
        ("book", {"who": "Ann"})
    ]


async def test_a_missing_argument_is_asked_for():
    words, calls = await reply(Model(who=None, book=0.9, answer_directly=0.1), dialogue("Friday."))
    assert not calls and "still needs who" in words


@pytest.mark.parametrize(
    ("turns", "is_called"),
    [(["Friday.", "Who for?", "Ann."], True), (["Hi.", "Hello.", "Ann is 40 on Friday."], False)],
)
async def test_an_unlikely_call_stands_only_if_it_completes_earlier_turns(turns, is_called):
    _, calls = await reply(Model(book=0.1, answer_directly=0.9), dialogue(*turns))
    assert bool(calls) == is_called


async def test_a_lookup_is_made_on_a_fair_chance_and_an_action_is_not():
    asked = dialogue("Ann here. Anything on Friday?")
    assert (await reply(Model(find=0.4, answer_directly=0.6), asked))[1] == [
        ("find", {"day": "Friday"})
    ]
    assert not (await reply(Model(find=0.2, answer_directly=0.8), asked))[1]
    assert not (await reply(Model(book=0.4, answer_directly=0.6), asked))[1]


@pytest.mark.parametrize(
    ("keys", "chance", "is_booked"),
    [
        (["reference"], 0.39, True),
        (["reference"], 0.05, False),
        (["day", "reference"], 0.39, False),
    ],
)
async def test_a_complete_call_goes_before_a_likelier_one_only_if_that_has_nothing(
    keys, chance, is_booked
):
    model = Model(cancel=0.99 - chance, book=chance, answer_directly=0.01)
    tools = Toolbox((*TOOLS.tools, tool("cancel", *keys)))
    _, calls = await written(open_caller(model), tools, dialogue("Friday.", "Who for?", "Ann."))
    assert calls == [("book", BOOKING)] * is_booked


async def test_an_action_waits_for_a_yes_where_the_instructions_say_so_and_a_lookup_does_not():
    model = Model(must_confirm=True, book=0.9, answer_directly=0.1)
    words, calls = await reply(model, dialogue("Ann, on Friday."))
    assert not calls and "whether to go ahead" in words
    assert (await reply(model, dialogue("Ann, on Friday.", "Ann?", "Yes.")))[1]
    assert not (await reply(model, dialogue("Ann, on Friday.", "Are you new?", "Yes.")))[1]
    assert (
        await reply(Model(must_confirm=True, find=0.9, answer_directly=0.1), dialogue("Friday?"))
    )[1]


async def test_calls_chain_and_a_second_yes_does_not_book_twice():
    model = Model(book=0.99, find=0.001, answer_directly=0.009)
    found = PromptMessage("assistant", [ToolUse("a", "find", '{"day": "Friday"}', "Free")])
    assert (await reply(model, [*dialogue("Ann, Friday."), found]))[1] == [("book", BOOKING)]
    done = [*dialogue("Ann, Friday."), BOOKED]
    assert not (await reply(model, done))[1]
    assert not (await reply(model, [*done, PromptMessage("user", ["Yes."])]))[1]
    assert (await reply(model, [*done, PromptMessage("user", ["Do that again."])]))[1]
    assert not (await reply(model, [*done, PromptMessage("user", [Note("Tell them.")])]))[1]
    failed = PromptMessage(
        "assistant", [ToolUse("a", "book", json.dumps(BOOKING), "Busy"), "Retry?"]
    )
    assert (await reply(model, [*done[:-1], failed, PromptMessage("user", ["Yes."])]))[1]


async def test_an_empty_result_is_told_as_one():
    found = PromptMessage("assistant", [ToolUse("a", "find", "{}", '{"slots": []}')])
    caller = open_caller(Model(answer_directly=1))
    assert "find. Result: slots: none" in caller.context([found], None)[0].parts[0]


async def test_a_template_that_offers_tools_and_shows_no_calls_gets_this_caller(
    tmp_path, scheduler
):
    text_model(tmp_path, "smollm3", pad_token_id=0)
    (template := tmp_path / "tools.jinja").write_text(
        '{% if tools %}{{ tools }}<tool_call>\n{"name": NAME}{% endif %}'
        "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    )
    options = ModelOptions(model=str(tmp_path), chat_template=str(template), device="cpu")
    caller = open_caller(load_language_model(options, scheduler))
    assert isinstance(caller, DecidingCaller)
    text, [(_, arguments)] = await written(caller, Toolbox(TOOLS.tools[1:], True, False))
    assert not text
    jsonschema.validate(arguments, json.loads(TOOLS.tools[1].parameters))
