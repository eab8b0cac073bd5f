"""Follows MCP calls from the model's asking to their output, which may outlive the response."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import ExternalOutcome, ExternalRequest, Outbox
from antiphon_gateway.conversation.state.response_events import ResponseEvents
from antiphon_protocol import items, limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import McpError, McpListedTool


@dataclass(frozen=True)
class McpRequest(ExternalRequest):
    """A request to an MCP server, under the id of the item that tells of it."""

    server: str
    tool: str | None = None  # None asks for the list of tools
    arguments: str = "{}"


@dataclass(frozen=True)
class McpOutcome(ExternalOutcome):
    output: str = ""
    tools: Sequence[McpListedTool] = ()
    error: McpError | None = None


@dataclass(frozen=True)
class Route:
    server: str
    tool: str
    needs_approval: bool


# An agent's own tool has the events of an MCP one, since no client is to run it.
END_CALL = Route("antiphon", "end_call", needs_approval=False)
_ENDING = "The call will end after your next words. Say goodbye in one short sentence."


@dataclass
class _Call:
    entry: Entry
    item: items.McpCall
    response_id: str
    output_index: int
    is_running: bool = False  # or else it awaits approval


class Calls:
    def __init__(self, out: Outbox, history: History) -> None:
        self._out, self._history = out, history
        self._open: dict[str, _Call] = {}  # by item, oldest first
        self._end_calls: list[str] = []

    def begin(self, reply: ResponseEvents, called: link.Called, route: Route) -> None:
        if len(self._open) >= limits.MCP_CALLS:
            self._give_up(next(iter(self._open.values())))
        request_id = new_id("item") if route.needs_approval else None
        item = items.McpCall(
            server_label=route.server, name=route.tool, approval_request_id=request_id
        )
        entry, output_index = reply.add_mcp_call(called, item)
        call = self._open[entry.id] = _Call(entry, item, reply.id, output_index)
        if route is END_CALL:
            self._out.emit(server.McpCallBegan(entry.id, output_index))
            self._end_calls.append(entry.id)
            return
        if request_id is None:
            self._run(call)
            return
        request = items.McpApprovalRequest(
            server_label=route.server, name=route.tool, arguments=called.arguments
        )
        self._history.add(asking := Entry(request_id, request))
        self._history.announce(asking)

    def answer_end_call(self) -> bool:
        """Gives any call of `END_CALL` its output. Returns whether there was one."""
        answered, self._end_calls = self._end_calls, []
        for item_id in filter(self._open.__contains__, answered):
            self._ended(McpOutcome(item_id, _ENDING))
        return bool(answered)

    def awaiting(self, answer: items.McpApprovalResponse) -> _Call:
        for call in self._open.values():
            if not call.is_running and call.item.approval_request_id == answer.approval_request_id:
                return call
        param = "item.approval_request_id"
        message = f"{param}: No request {answer.approval_request_id!r} awaits an answer."
        raise RequestError(ErrorCode.INVALID_VALUE, message, param)

    def decide(self, call: _Call, answer: items.McpApprovalResponse) -> None:
        if answer.approve:
            self._run(call)
        else:
            self._fail(call, f"The user did not allow the call. {answer.reason or ''}".strip())

    def _ended(self, outcome: McpOutcome) -> None:
        call = self._open.pop(outcome.id)
        error, where = outcome.error, (outcome.id, call.output_index)
        item = msgspec.structs.replace(
            call.item,
            id=outcome.id,
            status="incomplete" if error else "completed",
            output=None if error else outcome.output,
            error=error,
        )
        self._out.emit(server.McpCallFailed(*where) if error else server.McpCallCompleted(*where))
        if call.entry in self._history:
            read = f"It failed. {error.message}" if error else outcome.output
            entry = self._replace(call.entry, item, read)
            self._out.emit(server.ItemDone(item, self._history.previous_id(entry)))
        self._out.emit(server.OutputItemDone(call.response_id, item, call.output_index))

    def _run(self, call: _Call) -> None:
        call.is_running, item = True, call.item
        self._out.emit(server.McpCallBegan(call.entry.id, call.output_index))
        request = McpRequest(call.entry.id, item.server_label, item.name, item.arguments)
        self._out.request(request, self._ended)

    def _give_up(self, call: _Call) -> None:
        if call.is_running:
            self._out.drop_request(call.entry.id)
        self._fail(call, f"It was given up, as the oldest of {limits.MCP_CALLS} open calls.")

    def _fail(self, call: _Call, message: str) -> None:
        self._ended(McpOutcome(call.entry.id, error=items.McpToolError(message)))

    def _replace(self, old: Entry, item: items.McpCall, output: str) -> Entry:
        """An output is news for the next reply, so its call moves below whatever was said since.

        The entry is a new one, so that a reply which has not read the output is placed before it.
        """
        assert old.use
        entries, use = self._history.entries, msgspec.structs.replace(old.use, output=output)
        index = entries.index(old)
        was_passed = any(isinstance(each.item, items.Message) for each in entries[index:])
        self._history.delete(old)
        new = Entry(old.id, item, frame=old.frame, use=use)
        self._history.add(new, None if was_passed else index)
        return new
