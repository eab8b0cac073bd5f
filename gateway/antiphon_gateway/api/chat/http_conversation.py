"""Drives a conversation whose client comes and goes by HTTP request."""

import asyncio
from collections import deque
from collections.abc import Callable

from antiphon_gateway.conversation.input.events import Input
from antiphon_gateway.conversation.state.outbox import Output
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.engines.pool import Need
from antiphon_gateway.runtime.driver import Driver, Services
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session


def refusal_of(error: server.ErrorDetail) -> RequestError:
    code = next((each for each in ErrorCode if each == error.code), ErrorCode.ENGINE_ERROR)
    return RequestError(code, error.message, error.param)


class HttpConversation(Driver):
    def __init__(
        self,
        settings: Session,
        policy: Policy,
        services: Services,
        need: Need,
        on_end: Callable[[], object],
    ) -> None:
        super().__init__(settings, policy, services, on_end)
        self._outputs: asyncio.Queue[Output | RequestError] = asyncio.Queue()
        # Each has a reply of its own to wait for, so none overwrites another.
        self.delegations: deque[server.WatchDelegation] = deque(
            maxlen=limits.UNREPORTED_DELEGATIONS
        )
        self.expires_at: float | None = None
        self._join(need)

    @property
    def is_open(self) -> bool:
        return not self._ended

    def give(self, event: Input, now: float) -> None:
        self._step(self._conversation.receive, event, 0, now)

    async def next_output(self) -> Output:
        if self._outputs.empty():
            self.output_written()
        if isinstance(output := await self._outputs.get(), RequestError):
            self._outputs.put_nowait(output)
            raise output
        return output

    def end(self) -> None:
        self._fail(server.ErrorDetail(type="server_error", message="The session has ended."))

    def _emit(self, output: Output) -> None:
        if isinstance(output, server.WatchDelegation):
            self.delegations.append(output)
        elif not isinstance(output, server.WatchMemory):  # which comes between requests too
            self._outputs.put_nowait(output)

    def _fail(self, error: server.ErrorDetail) -> None:
        if self.is_open:
            self._leave()
            self._outputs.put_nowait(refusal_of(error))

    @property
    def _expires_at(self) -> float | None:
        return self.expires_at

    def _expire(self) -> None:
        self.end()
