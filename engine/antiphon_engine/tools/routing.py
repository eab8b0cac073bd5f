"""The router asks a model with no tool training which functions a request needs.

Such a model never calls a tool of its own accord, but it can carry on a list of examples. The
list has its own cache, and only its last lines change from turn to turn.
"""

import json
from collections.abc import Sequence
from contextlib import aclosing

from antiphon_engine.interfaces import Chat, DecodeOptions, Note, PromptMessage, Token
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_protocol import limits
from antiphon_protocol.decoding import GREEDY
from antiphon_protocol.link import Tool, Toolbox, ToolUse

_DESCRIPTION_CHARS = 160
_REQUEST_CHARS = 600
_NO_TOOL = "chat"
_IMAGINED = {
    "call_taxi": "Order a taxi to an address.",
    "add_note": "Save a note.",
    "check_balance": "Get the balance of a bank account.",
    "find_flight": "Search for flights to a city.",
}
_FIRST_EXAMPLES = {
    "Get me a cab to the station.": "call_taxi",
    "Hey, how's it going?": None,
    "Do I have enough money?": "check_balance",
    "How far away is the moon?": None,
    "Are there planes to Lima and to Quito?": "find_flight, find_flight",
    "Note that I owe Sam ten dollars.": "add_note",
}
_LAST_EXAMPLES = {
    "Make up a riddle.": None,
    "How much is in my savings?": "check_balance",
    "Who painted the Mona Lisa?": None,
    "Write down milk, and get me a ride home.": "add_note, call_taxi",
    "Okay, great.": None,
    "When is the next flight to Rome?": "find_flight",
}


class Router:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    async def prefill(self, toolbox: Toolbox, control: JobControl) -> None:
        heading, examples, _ = _primer(toolbox.tools)
        await self._chat.prefill(heading, control, DecodeOptions(opening=f"{examples}Request:"))

    async def choose(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox, control: JobControl
    ) -> list[Tool]:
        if toolbox.required and len(toolbox.tools) == 1 and not toolbox.parallel:
            return list(toolbox.tools)
        earlier, said = _latest_words(messages)
        chosen = await self._ask(earlier, " ".join(said), toolbox, control)
        # Turns with no answer between them may be one request, or the last may be a new one.
        if not chosen and len(said) > 1:
            chosen = await self._ask(earlier, said[-1], toolbox, control)
        return chosen

    async def _ask(
        self, earlier: str, request: str, toolbox: Toolbox, control: JobControl
    ) -> list[Tool]:
        tools = {tool.name: tool for tool in toolbox.tools}
        question = f"{earlier}Request: {_line(request)[-_REQUEST_CHARS:]}\nFunction:"
        heading, examples, no_tool = _primer(toolbox.tools)
        names = " | ".join(json.dumps(f" {name}", ensure_ascii=False) for name in tools)
        more = f'("," name){{0,{limits.CALLS_IN_A_RESPONSE - 1}}}' if toolbox.parallel else ""
        chat = "" if toolbox.required else f'| " {no_tool}\\n"'
        grammar = f'start: name {more} "\\n" {chat}\nname: {names}'
        # Chance has no place in this choice, whatever the client or the model's settings say.
        decode_options, text = DecodeOptions((), examples + question, grammar, GREEDY), ""
        async with aclosing(
            self._chat.generate(heading, 1_024, control, decode_options)
        ) as outputs:
            async for output in outputs:
                text += output.text if isinstance(output, Token) else ""
                begun = text.split(",")[0].strip()
                if not any(name.startswith(begun) for name in tools):
                    return []
        return [tools[name] for name in text.replace(",", " ").split() if name in tools]


def _primer(tools: Sequence[Tool]) -> tuple[list[PromptMessage], str, str]:
    """Return the heading, the examples, and the name that stands for no tool."""
    described = {t.name: _line(t.description)[:_DESCRIPTION_CHARS] or t.name for t in tools}
    no_tool = _NO_TOOL
    while no_tool in described:
        no_tool += "ter"
    listed = _IMAGINED | described | {no_tool: "Small talk or general knowledge."}
    functions = "\n".join(f"{name}: {text}" for name, text in listed.items())
    own = [(text, name) for name, text in described.items()]
    pairs = [*_FIRST_EXAMPLES.items(), *own, *_LAST_EXAMPLES.items()]
    examples = "".join(_example(request, names or no_tool) for request, names in pairs)
    heading = [PromptMessage("user", [f"Match each request to a function.\n\n{functions}"])]
    return heading, f"\n{examples}", no_tool


def _latest_words(messages: Sequence[PromptMessage]) -> tuple[str, list[str]]:
    """Return the last request for a tool as an example ("And in Rome?"), and the latest words."""
    asked = [at for at, message in enumerate(messages) if message.role == "user"]
    earlier = ""
    if len(asked) > 1:
        replies = messages[asked[-2] + 1 : asked[-1]]
        if names := [p.name for each in replies for p in each.parts if isinstance(p, ToolUse)]:
            request = _line(" ".join(_texts(messages[asked[-2]])))[-_REQUEST_CHARS:]
            earlier = _example(request, ", ".join(names))
    return earlier, _texts(messages[asked[-1]]) if asked else []


def _example(request: str, names: str) -> str:
    return f"Request: {request}\nFunction: {names}\n\n"


def _texts(message: PromptMessage) -> list[str]:
    return [part for part in message.parts if isinstance(part, str) and not isinstance(part, Note)]


def _line(text: str) -> str:
    return " ".join(text.split())
