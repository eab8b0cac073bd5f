"""Every message reaches the prompt, whatever the chat template would leave out."""

import re

import pytest
from PIL import Image

from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_protocol.errors import RequestError
from antiphon_protocol.link import ToolUse
from tools.random_models import byte_tokenizer

_CALLS = "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}{% endfor %}"
_TURN = "<{{ m.role }}>{{ m.content }}" + _CALLS + "</>"
_ALTERNATE = (
    "{% for m in messages[messages[0].role == 'system':] %}"
    "{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('alternate') }}"
    "{% endif %}{% endfor %}"
)


def each(condition="true", turn=_TURN, messages="messages"):
    return f"{{% for m in {messages} %}}{{% if {condition} %}}{turn}{{% endif %}}{{% endfor %}}"


TEMPLATES = {
    "everything": each(),
    "first system message": each("m.role != 'system' or loop.first"),
    "no system message": each("m.role != 'system'"),
    "system messages on top": each("m.role == 'system'") + each("m.role != 'system'"),
    "last system message": each(
        messages="(messages | selectattr('role', '==', 'system') | list)[-1:]"
    )
    + each("m.role != 'system'"),
    "strict turns": _ALTERNATE + each(),
    "no tool outputs": each("m.role != 'tool'"),
    "calls or words": each(turn="<{{ m.role }}>{{ m.content if not m.tool_calls }}" + _CALLS),
    "no replies": each("m.role != 'assistant'"),
    "last turns": each(messages="messages[-3:]"),
    "last message": each(messages="messages[-1:]"),
}
CONTEXT = [
    PromptMessage("system", ["w0", "w1"]),
    PromptMessage("user", ["w2"]),
    PromptMessage("assistant", ["w3", ToolUse("a", "look", '{"at": "w4"}', "w5"), "w6"]),
    PromptMessage("system", ["w7"]),
    PromptMessage("user", ["w8"]),
    PromptMessage("system", ["w9"]),
]


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_message_is_shown_once_and_in_order(tokenizer, name):
    prompter = Prompter(tokenizer, TEMPLATES[name], 1_000, sees=False)
    assert re.findall(r"w(\d)", prompter.render(CONTEXT)) == list("0123456789")


def test_a_message_that_repeats_other_words_is_shown_too(tokenizer):
    prompter = Prompter(tokenizer, TEMPLATES["first system message"], 1_000, sees=False)
    said = [PromptMessage(role, ["Be brief."]) for role in ("system", "user", "system", "user")]
    assert prompter.render(said).count("Be brief.") == 4


@pytest.mark.parametrize("name", ["first system message", "system messages on top", "strict turns"])
def test_a_later_system_message_leaves_the_cached_prompt_as_it_was(tokenizer, name):
    prompter = Prompter(tokenizer, TEMPLATES[name], 1_000, sees=False)
    earlier = [*CONTEXT[:2], PromptMessage("assistant", ["w3"])]
    later = prompter.render([*earlier, *CONTEXT[3:]])
    assert later.startswith(prompter.render(earlier)) and later.index("w7") > later.index("w3")


@pytest.mark.parametrize("name", ["first system message", "calls or words"])
def test_calls_keep_the_models_own_syntax_where_they_can(tokenizer, name):
    prompt = Prompter(tokenizer, TEMPLATES[name], 1_000, sees=False).render(CONTEXT)
    assert "<call>" in prompt and "<tool>w5" in prompt


def test_a_picture_in_a_system_message_is_shown(tokenizer):
    parts = "{% for p in m.content %}{{ p.text or ('<image>' if m.role == 'user') }}{% endfor %}"
    prompter = Prompter(tokenizer, each(turn=parts), 1_000, sees=True)
    shown = PromptMessage("system", ["w0", Picture(Image.new("RGB", (8, 8)))])
    assert prompter.render([shown, CONTEXT[1]]).endswith("w0<image>w2")


def test_a_template_that_shows_no_words_stops_the_start(tokenizer):
    with pytest.raises(RequestError, match="leaves out the user's words"):
        Prompter(tokenizer, each(turn="{{ m.text }}"), 1_000, sees=False)
