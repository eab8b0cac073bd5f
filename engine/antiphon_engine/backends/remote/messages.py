"""This module turns a context into the messages of a chat completion."""

import asyncio
import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass

from PIL.Image import Image

from antiphon_engine.backends.prompt.chat_messages import (
    Json,
    MessageRenderer,
    calls_as_text,
    defused,
    short_id,
    split_instructions,
    transcript,
    two_sided,
)
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_protocol.control_text import USUAL_TOKENS
from antiphon_protocol.link import Tool, ToolUse

_NO_WORDS = "..."


@dataclass(frozen=True)
class Template:
    """This says what a server's chat template shows. The rest is sent among the user's words."""

    instructions: bool = True
    tool_outputs: bool = True
    earlier_turns: bool = True


class _ServerRenderer(MessageRenderer):
    def _content(self, parts: Sequence[object]) -> str | list[Json]:
        if parts and isinstance(parts[0], ToolUse):
            return ""
        blocks = self._blocks([part for part in parts if part != ""])
        if any(each["type"] != "text" for each in blocks):
            return blocks
        return blocks[0]["text"] if blocks else _NO_WORDS

    def _image(self, picture: Picture) -> Json:
        return {"type": "image_url", "image_url": {"url": picture.encoding}}

    def _arguments(self, use: ToolUse) -> str:
        return json.dumps(super()._arguments(use), ensure_ascii=False)

    def _result(self, use: ToolUse) -> Json:
        return {"role": "tool", "tool_call_id": short_id(use), "content": as_text(use.output or "")}


FULL_TEMPLATE = Template()
_RENDERER = _ServerRenderer(USUAL_TOKENS, sees=True)


async def chat_messages(
    messages: Sequence[PromptMessage], template: Template = FULL_TEMPLATE
) -> list[Json]:
    for picture in pictures_in(messages):
        if picture.encoding is None:
            picture.encoding = await asyncio.to_thread(data_url, picture.image)
    return laid_out(messages, template)


def laid_out(messages: Sequence[PromptMessage], template: Template = FULL_TEMPLATE) -> list[Json]:
    """Return the messages for a context whose pictures have been encoded already."""
    return _RENDERER.render(_alternating(messages, template))


def as_text(words: str) -> str:
    return defused(words, USUAL_TOKENS)


def declared(tool: Tool) -> Json:
    offer = _RENDERER.tool(tool)
    function = offer["function"]
    function["parameters"] = {"type": "object", "properties": {}, **function["parameters"]}
    return offer


def data_url(image: Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _alternating(messages: Sequence[PromptMessage], template: Template) -> list[PromptMessage]:
    """Order it as every template takes it: instructions, then turns from a user's to a user's."""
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
