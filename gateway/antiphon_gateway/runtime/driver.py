"""Gives one conversation its engine, its clock and its calls to other servers."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVarTuple

from antiphon_gateway.conversation.conversation import Conversation
from antiphon_gateway.conversation.mcp.calls import McpRequest
from antiphon_gateway.conversation.state.outbox import Measure, Output, RequestDropped
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.delegation import Delegation
from antiphon_gateway.engines.pool import EnginePool, Need
from antiphon_gateway.runtime.admission import GracefulShutdown, Quota
from antiphon_gateway.runtime.delegation import DelegationClient
from antiphon_gateway.runtime.mcp_servers import McpServers
from antiphon_gateway.runtime.metrics import Metrics
from antiphon_gateway.runtime.record_writer import RecordWriter
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.process import logs
from antiphon_protocol.server_events import ErrorDetail, ResponseDone
from antiphon_protocol.session import Session

_log = logging.getLogger(__name__)
_Arguments = TypeVarTuple("_Arguments")


@dataclass(frozen=True)
class Services:
    """All of a gateway's sessions share these."""

    engines: EnginePool
    delegates: DelegationClient
    policy: Policy
    mcp: McpServers = field(default_factory=McpServers)
    metrics: Metrics = field(default_factory=Metrics)
    shutdown: GracefulShutdown = field(default_factory=lambda: GracefulShutdown(0))
    quota: Quota = field(default_factory=Quota)
    records: RecordWriter | None = None


class Driver(ABC):
    """A driver does a conversation's I/O. A subclass adds the client, by socket or by HTTP."""

    def __init__(
        self, settings: Session, policy: Policy, services: Services, on_end: Callable[[], object]
    ) -> None:
        self.id, self._services, self._on_end = settings.id, services, on_end
        self._conversation, self._key_name = Conversation(settings, policy), policy.key_name
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._requests: dict[str, asyncio.Task[None]] = {}
        self._rings_at = math.inf
        self._ended = False

    # For a subclass to supply

    @abstractmethod
    def _emit(self, output: Output) -> None: ...

    def _stepping(self, outputs: list[Output], measures: list[tuple[Measure, float]]) -> None:  # noqa: B027
        """These follow from one input, and are about to be passed on."""

    def _stepped(self) -> None:  # noqa: B027
        """All that follows from one input has been emitted."""

    @abstractmethod
    def _fail(self, error: ErrorDetail) -> None:
        """Tells the client, and leaves."""

    @property
    @abstractmethod
    def _expires_at(self) -> float | None: ...

    @abstractmethod
    def _expire(self) -> None: ...

    # From the pool

    @property
    def can_move(self) -> bool:
        return self._conversation.can_move

    def expel(self) -> None:
        message = "This session's work has crashed or hung two engines, so it is closed."
        self._give_up(ErrorCode.SESSION_EXPELLED, message)

    def attach(self, engine: link.EngineInfo) -> None:
        self._set_timer("engine", None)
        self._note("Placed on an engine")
        self._step(self._conversation.attach, engine, time.monotonic())

    def detach(self) -> None:
        self._await_engine()
        self._note("Left its engine")
        self._step(self._conversation.detach)

    def report(self, report: link.SessionReport) -> None:
        if isinstance(report, link.SessionFailed):
            self._give_up(ErrorCode.SERVER_ERROR, "The engine failed this session; see its log.")
        else:
            self._step(self._conversation.report, report, time.monotonic())

    # From a subclass

    def output_written(self) -> None:
        if self._conversation.awaits_writing:
            self._step(self._conversation.output_written, time.monotonic())

    def _join(self, need: Need, *, is_call: bool = False) -> None:
        self._await_engine()
        self._services.engines.join(self.id, self, need, is_call=is_call)

    def _leave(self) -> None:
        self._ended = True
        for timer in self._timers.values():
            timer.cancel()
        for request in self._requests.values():
            request.cancel()
        self._conversation.release()
        self._services.engines.leave(self.id)
        self._note("Ended")
        self._on_end()

    def _note(self, message: str) -> None:
        with logs.about(self.id):
            _log.info(message)

    def _step(self, take_in: Callable[[*_Arguments], None], *arguments: *_Arguments) -> None:
        """Passes on what the conversation made of an input. A fault ends only this session."""
        token = logs.session.set(self.id)  # `logs.about` would add a tenth to a step of audio
        try:
            take_in(*arguments)
            outputs, commands = self._conversation.take()
            if self._ended:
                return
            for command in commands:
                self._services.engines.send(command)
            self._stepping(outputs, measures := self._conversation.take_measures())
            for output in outputs:
                self._pass_on(output)
            for measure in measures:
                self._services.metrics.observe(*measure)
            self._watch_clock()
            self._stepped()
        except Exception:
            _log.exception("A conversation failed")
            self._give_up(ErrorCode.SERVER_ERROR, "The server failed; see its log.")
        finally:
            logs.session.reset(token)

    def _set_timer(
        self, name: str, delay: float | None, action: Callable[[], None] = lambda: None
    ) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if delay is not None:
            self._timers[name] = asyncio.get_running_loop().call_later(delay, action)

    def _pass_on(self, output: Output) -> None:
        if isinstance(output, RequestDropped):
            self._requests.pop(output.id).cancel()
        elif isinstance(output, (Delegation, McpRequest)):
            self._requests[output.id] = asyncio.create_task(self._run(output))
        else:
            self._emit(output)
        if isinstance(output, ResponseDone):
            metrics = self._services.metrics
            metrics.responses.labels(output.response.status).inc()
            if usage := output.response.usage:
                metrics.key_input_tokens.labels(self._key_name).inc(usage.input_tokens)
                metrics.key_output_tokens.labels(self._key_name).inc(usage.output_tokens)
            _log.info("Response %s: %s", output.response.id, output.response.status)

    async def _run(self, request: Delegation | McpRequest) -> None:
        delegates, mcp = self._services.delegates, self._services.mcp
        outcome = await (
            delegates.run(request) if isinstance(request, Delegation) else mcp.run(request)
        )
        del self._requests[request.id]
        self._step(self._conversation.request_ended, outcome, time.monotonic())

    def _watch_clock(self) -> None:
        """Timers are only ever brought forward; one that rings early is set again."""
        for due in (self._conversation.wakes_at, self._expires_at):
            if due and due < self._rings_at - 0.005:
                self._rings_at = due
                self._set_timer("clock", due - time.monotonic(), self._ring)

    def _ring(self) -> None:
        now, self._rings_at = time.monotonic(), math.inf
        if self._expires_at and now >= self._expires_at:
            self._expire()
            return
        self._step(self._conversation.wake, now)

    def _await_engine(self) -> None:
        wait = limits.ENGINE_WAIT_SECONDS
        message = f"No engine was ready within {wait:.0f} seconds."
        self._set_timer(
            "engine", wait, lambda: self._give_up(ErrorCode.ENGINE_UNAVAILABLE, message)
        )

    def _give_up(self, code: str, message: str) -> None:
        self._fail(ErrorDetail(type="server_error", code=code, message=message))
