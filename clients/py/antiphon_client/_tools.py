"""Offers plain functions as tools, and runs the calls that the model makes."""

import asyncio
import inspect
import typing
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from antiphon_protocol import client_events as client
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import FunctionCall, FunctionCallOutput

_CUT = " [The rest was cut off.]"


@dataclass(frozen=True)
class NoFollowUp:
    """A tool returns its result in this to end the turn, with no answer from the model."""

    result: Any = "Done."


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.name = function, function.__name__
        hints = typing.get_type_hints(function, include_extras=True)
        fields: list[Any] = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(
                    f"{self.name}: a tool's arguments are passed by name, not {parameter}"
                )
            default = [] if parameter.default is parameter.empty else [parameter.default]
            fields.append((name, hints.get(name, str), *default))
        self._arguments = msgspec.defstruct("_Arguments", fields, kw_only=True)

    def declaration(self) -> dict[str, Any]:
        shared = msgspec.json.schema(self._arguments)["$defs"]
        schema = shared.pop("_Arguments")
        del schema["title"]
        return {
            "type": "function",
            "name": self.name,
            "description": inspect.getdoc(self._function) or "",
            "parameters": schema | ({"$defs": shared} if shared else {}),
        }

    async def run(self, arguments: str) -> tuple[str, bool]:
        """Returns the output, and whether it wants an answer. The model is told of an error too."""
        wants_answer = True
        try:
            values = msgspec.structs.asdict(msgspec.json.decode(arguments, type=self._arguments))
            result = await asyncio.to_thread(self._function, **values)
            if inspect.isawaitable(result):
                result = await result
            value = result.result if isinstance(result, NoFollowUp) else result
            output = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            wants_answer = not isinstance(result, NoFollowUp)
        except Exception as error:
            output = msgspec.json.encode({"error": f"{type(error).__name__}: {error}"}).decode()
        if len(output) > limits.TEXT_CHARS:
            output = output[: limits.TEXT_CHARS - len(_CUT)] + _CUT
        return output, wants_answer


class ToolRunner:
    def __init__(self, send: Callable[[client.ClientEvent], Awaitable[None]]) -> None:
        self._send = send
        self.functions: dict[str, Function] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._request_id = new_id("event")
        self._follow_up = client.ResponseOptions()
        self._floor_is_free = asyncio.Event()
        self._floor_is_free.set()

    def see(self, event: server.ServerEvent) -> bool:
        """Returns whether the event was for this alone."""
        match event:
            case server.ResponseCreated() if event.response.conversation_id:
                self._floor_is_free.clear()
            case server.ResponseDone() if event.response.conversation_id:
                self._floor_is_free.set()
                calls = [each for each in event.response.output if isinstance(each, FunctionCall)]
                if ours := [call for call in calls if call.name in self.functions]:
                    # With "required" still in force, it would call for ever and never answer.
                    self._follow_up = client.ResponseOptions(
                        output_modalities=event.response.output_modalities,
                        max_output_tokens=event.response.max_output_tokens,
                        audio=event.response.audio,
                        tool_choice="auto",
                    )
                    self._start(self._answer(ours, respond=len(ours) == len(calls)))
            case server.Error(server.ErrorDetail(code=ErrorCode.RESPONSE_ACTIVE)):
                if event.error.event_id == self._request_id:  # the user's next turn was first
                    self._start(self._respond())
                    return True
        return False

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _start(self, work: Awaitable[None]) -> None:
        async def run() -> None:
            try:
                await work
            except ConnectionError:
                return  # whoever is receiving has been told

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, calls: Sequence[FunctionCall], *, respond: bool) -> None:
        outputs = await asyncio.gather(*(self.functions[c.name].run(c.arguments) for c in calls))
        for call, (output, _) in zip(calls, outputs, strict=True):
            item = FunctionCallOutput(call_id=call.call_id or "", output=output)
            await self._send(client.ItemCreate(item))
        if respond and any(wants_answer for _, wants_answer in outputs):
            await self._respond()

    async def _respond(self) -> None:
        await self._floor_is_free.wait()
        await self._send(client.ResponseCreate(self._follow_up, event_id=self._request_id))
