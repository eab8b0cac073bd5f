"""This module learns how a model writes tool calls, by having its chat template write two."""

import re
from collections.abc import Callable, Sequence

from antiphon_engine.interfaces import CallSyntax, PromptMessage
from antiphon_engine.util import shared_prefix
from antiphon_protocol.link import Tool, ToolUse

_NAMES = ("probe_one", "probe_two")
_TOOLS = [Tool(name, "It probes.", '{"type": "object", "properties": {}}') for name in _NAMES]
_USES = [ToolUse(f"id{name}", name, '{"key": "value"}', None) for name in _NAMES]
_CALL = r'(?P<before>.*?){name}(?P<middle>.*?)\{{"key": ?"value"\}}'
_REASONING = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)
_TAGGED = CallSyntax(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    "}\n</tool_call>",
    '}\n</tool_call>\n<tool_call>\n{"name": "',
    in_dialogue=False,
)

Render = Callable[[Sequence[PromptMessage], Sequence[Tool], bool], str]


def call_syntax(render: Render, marks: Sequence[str]) -> CallSyntax | None:
    """Return how a template writes calls, or None if it writes none as JSON.

    `render` also takes whether the reply is open. `marks` are the tokens that end a reply.
    """
    asked = [PromptMessage("user", ["Hello"])]
    try:
        prompt = render(asked, _TOOLS, True)
        if "It probes." not in prompt:
            return None
        one = _reply(prompt, render([*asked, PromptMessage("assistant", _USES[:1])], _TOOLS, False))
    except Exception:  # a template is a program, and may fail in any way
        return None
    if not (first := re.match(_CALL.format(name=_NAMES[0]), one, re.DOTALL)):
        # It writes no calls, or not as JSON. Its prompt may still tell the model how to write one.
        return _TAGGED if _TAGGED.opener.removesuffix('"') in prompt and "key" not in one else None
    closer = one[first.end() :]
    closer = closer[: min((closer.find(m) for m in marks if m in closer), default=len(closer))]
    try:
        two = _reply(prompt, render([*asked, PromptMessage("assistant", _USES)], _TOOLS, False))
    except Exception:
        two = ""
    second = re.match(_CALL.format(name=_NAMES[1]), two[first.end() :], re.DOTALL)
    between = second["before"] if second else None
    if between and any(mark in between for mark in marks):
        between = None
    opener = first["before"].lstrip()
    return CallSyntax(opener, first["middle"], closer, between) if opener else None


def _reply(prompt: str, whole: str) -> str:
    # An open reply may start with an empty block of reasoning that a finished one lacks.
    prompt, whole = _REASONING.sub("", prompt), _REASONING.sub("", whole)
    return whole[shared_prefix(prompt.rstrip(), whole) :]
