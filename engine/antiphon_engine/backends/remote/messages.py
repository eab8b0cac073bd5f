"""A context as the messages of a chat completion."""

import asyncio
import base64
import io
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image

from antiphon_engine.backends.prompt.control_tokens import arguments_of, defused, defused_json
from antiphon_engine.backends.prompt.layouts import (
    calls_as_text,
    split_instructions,
    transcript,
    two_sided,
)
from antiphon_engine.backends.prompt.template import pictures_in, short_id
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_protocol.control_text import USUAL_TOKENS
from antiphon_protocol.link import Tool, ToolUse

Json = dict[str, Any]

_NO_WORDS = "..."


@dataclass(frozen=True)
class Template:
    """What a server's chat template shows. Anything else is sent among the user's words."""

    instructions: bool = True
    tool_outputs: bool = True
    earlier_turns: bool = True


FULL_TEMPLATE = Template()


async def chat_messages(
    messages: Sequence[PromptMessage], template: Template = FULL_TEMPLATE
) -> list[Json]:
    for picture in pictures_in(messages):
        if picture.encoding is None:
            picture.encoding = await asyncio.to_thread(data_url, picture.image)
    return laid_out(messages, template)


def laid_out(messages: Sequence[PromptMessage], template: Template = FULL_TEMPLATE) -> list[Json]:
    """Any pictures have been encoded already."""
    return [turn for message in _alternating(messages, template) for turn in _turns(message)]


def as_text(words: str) -> str:
    return defused(words, USUAL_TOKENS)


def declared(tool: Tool) -> Json:
    parameters = defused_json(json.loads(tool.parameters), USUAL_TOKENS)
    function = {
        "name": tool.name,
        "description": as_text(tool.description),
        "parameters": {"type": "object", "properties": {}, **parameters},
    }
    return {"type": "function", "function": function}


def data_url(image: Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def with_words(messages: Sequence[PromptMessage], words: str) -> list[PromptMessage]:
    return [*messages, PromptMessage("user", [words])]


def _alternating(messages: Sequence[PromptMessage], template: Template) -> list[PromptMessage]:
    """The order that every template takes: instructions, then turns from a user's to a user's."""
    system, turns = split_instructions(messages)
    if not template.tool_outputs:
        turns = calls_as_text(turns)
    if not template.earlier_turns and len(turns) > 1:
        turns = transcript(turns)
    if not template.instructions:
        system, turns = [], system + turns
    turns = two_sided(turns)
    if not turns or turns[0].role == "assistant":
        turns.insert(0, PromptMessage("user", []))
    # Some servers would go on from a last message of the assistant's, and repeat it.
    if turns[-1].role == "assistant" and not any(
        isinstance(part, ToolUse) for part in turns[-1].parts[-1:]
    ):
        turns.append(PromptMessage("user", []))
    return system + turns


def _turns(message: PromptMessage) -> list[Json]:
    turns: list[Json] = []
    for are_calls, run in itertools.groupby(message.parts, lambda part: isinstance(part, ToolUse)):
        parts = list(run)
        if not are_calls:
            turns.append({"role": message.role, "content": _content(parts)})
            continue
        uses = [part for part in parts if isinstance(part, ToolUse)]
        turns = turns or [{"role": "assistant", "content": ""}]
        turns[-1]["tool_calls"] = [_call(use) for use in uses]
        turns += [_result(use) for use in uses]
    return turns or [{"role": message.role, "content": _NO_WORDS}]


def _content(parts: Sequence[object]) -> str | list[Json]:
    content: list[Json] = []
    for is_text, run in itertools.groupby(parts, lambda part: isinstance(part, str)):
        if not is_text:
            urls = (part.encoding for part in run if isinstance(part, Picture))
            content += [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        elif text := "\n".join(as_text(p) for p in run if isinstance(p, str) and p):
            content.append({"type": "text", "text": text})
    if any(each["type"] != "text" for each in content):
        return content
    return content[0]["text"] if content else _NO_WORDS


def _call(use: ToolUse) -> Json:
    arguments = json.dumps(arguments_of(use.arguments, USUAL_TOKENS), ensure_ascii=False)
    function = {"name": use.name, "arguments": arguments}
    return {"id": short_id(use), "type": "function", "function": function}


def _result(use: ToolUse) -> Json:
    content = as_text(use.output or "")
    return {"role": "tool", "tool_call_id": short_id(use), "content": content}
