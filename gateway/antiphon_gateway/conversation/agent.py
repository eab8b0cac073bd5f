"""Does what an agent does unasked: it greets, speaks after an MCP call, and ends the call."""

from dataclasses import dataclass

import msgspec

from antiphon_gateway.conversation.mcp.calls import Calls
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.state.agents import greeting_of
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Notice, Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_protocol import limits
from antiphon_protocol.items import McpCall
from antiphon_protocol.session import Session

_GREETING_SECONDS = 0.3  # in which a client that has just connected can set its audio format
_GOODBYE_SECONDS = 0.7  # for the last sound to get through the network and the caller's player


class CallOver(Notice):
    """The agent has ended the call, and its last words have played."""


@dataclass
class AgentState:
    has_greeted: bool = False
    is_ending: bool = False


class AgentTurns:
    def __init__(
        self, out: Outbox, history: History, responder: Responder, calls: Calls, policy: Policy
    ) -> None:
        self._out, self._history, self._responder = out, history, responder
        self._calls, self._policy = calls, policy
        self.state = AgentState()
        self._greets_at: float | None = None  # None until the caller is there
        self._ends_at: float | None = None
        self._passed_over: Entry | None = None
        self._follow_ups, self._follow_up_id = 0, ""
        self.due: float | None = None

    def caller_arrived(self, now: float) -> None:
        self._greets_at = now + _GREETING_SECONDS

    def restore(self, state: AgentState) -> None:
        """The reply to a last tool call is lost, since to ask for it could run the tool again."""
        self.state, self._passed_over = state, next(reversed(self._history.live), None)

    def greet(self, settings: Session) -> bool:
        """Begins the greeting, if the agent has one and nobody has spoken. Says whether it has."""
        agent = self._policy.agent_of(settings)
        if self.state.has_greeted or not (agent and settings.prompt):
            return False
        self.state.has_greeted = True
        has_begun = any(entry.role != "system" and entry.text for entry in self._history.live)
        if has_begun or self._responder.is_active:
            return False
        if text := greeting_of(agent, settings.prompt):
            self._responder.say(settings, text, {"antiphon_agent": "greeting"})
        return bool(text)

    def settle(self, settings: Session, now: float) -> bool:
        """Returns whether it has begun a response."""
        self.due = None
        self.state.is_ending |= self._calls.answer_end_call()
        if not (settings.prompt or self.state.is_ending):
            return False
        if self._responder.floor_is_free and self._follow_up(settings):
            return True
        if self.state.is_ending:
            self._end(now)
        elif not self.state.has_greeted and self._greets_at is not None:
            if now < self._greets_at:
                self.due = self._greets_at
            elif self._responder.floor_is_free:
                return self.greet(settings)
        return False

    def _follow_up(self, settings: Session) -> bool:
        """Speaks of an MCP call's output. A locked caller does not know that there is one."""
        last = next(reversed(self._history.live), None)
        if not (last and isinstance(last.item, McpCall)) or last is self._passed_over:
            return False
        if self._responder.has_read(last):
            return False
        is_in_a_row = self._responder.latest_id == self._follow_up_id
        self._follow_ups = self._follow_ups + 1 if is_in_a_row else 1
        may_call = self._follow_ups < limits.FOLLOW_UPS and not self.state.is_ending
        settings = msgspec.structs.replace(settings, tool_choice="auto" if may_call else "none")
        self._follow_up_id = self._responder.follow_up(settings)
        return True

    def _end(self, now: float) -> None:
        if self._ends_at is None and not self._responder.is_active:
            self._ends_at = now + self._history.seconds_to_play(now) + _GOODBYE_SECONDS
        if self._ends_at is not None and now >= self._ends_at:
            self._out.emit(CallOver())
        else:
            self.due = self._ends_at
