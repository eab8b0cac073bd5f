"""Keeps the open calls: it admits new ones, and finds the one that a client resumes."""

import dataclasses
import time
from collections.abc import Collection, Mapping

from antiphon_gateway.conversation.state.engine_requests import toolbox
from antiphon_gateway.conversation.state.policy import Grant, Policy
from antiphon_gateway.dialects.base import NORMAL, Dialect
from antiphon_gateway.dialects.ga import Ga
from antiphon_gateway.engines.pool import Need
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.call import Call, tell
from antiphon_gateway.realtime.transport import Transport
from antiphon_gateway.runtime.admission import Admission
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.web.auth import Credentials
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import MintedPrompt
from antiphon_protocol.session import Session


class CallRegistry:
    def __init__(self, services: Services, secrets: SecretStore, name: str | None = None) -> None:
        self._id_suffix = f".{name}" if name else ""
        self._services, self._secrets = services, secrets
        self._calls: dict[str, Call] = {}
        self._admission = Admission(services.quota, "calls", self._calls.values(), _spare)

    @property
    def call_count(self) -> int:
        return len(self._calls)

    @property
    def video_count(self) -> int:
        return sum(call.has_video for call in self._calls.values())

    def begin(
        self,
        transport: Transport,
        dialect: Dialect,
        credentials: Credentials,
        query: Mapping[str, str],
    ) -> Call:
        """Opens a new call, or raises the reason why it is refused."""
        owner, attempts = credentials.owner, self._services.metrics.calls
        dialect.check_name(c.dialect.name for c in self._calls.values() if c.owner == owner)
        settings, policy = self._terms(dialect, credentials, query)
        need = dialect.need(settings)
        try:
            if leaving := self.check_room(need, owner):
                leaving.give_way()
        except RequestError:
            attempts.labels("refused").inc()
            raise
        attempts.labels("admitted").inc()

        def forget() -> None:
            del self._calls[settings.id]
            self._secrets.release(settings.id)

        call = Call(dialect, settings, policy, credentials, self._services, forget)
        if credentials.secret:
            self._secrets.hold(credentials.secret, owner, call.id)
        self._calls[call.id] = call
        call.begin(transport, need)
        return call

    def resume(
        self,
        transport: Transport,
        dialect: Dialect,
        credentials: Credentials,
        request: SessionResume,
    ) -> Call | None:
        """Returns the call, or None if the client has missed too much, and has been told so."""
        call = self._calls.get(request.session_id)
        if call is None or not credentials.may_resume(call.credentials):
            message = "session_id: There is no such session, or it has expired."
            raise RequestError(ErrorCode.RESUME_EXPIRED, message, "session_id")
        if call.dialect.binary != dialect.binary:
            message = "session_id: Offer the same subprotocol as the session's first socket did."
            raise RequestError(ErrorCode.INVALID_RESUME, message, "session_id")
        if call.resume(transport, request):
            return call
        tell(transport, dialect, server.SessionResyncRequired(call.id, "journal_gap"))
        transport.close(NORMAL)
        return None

    def check_room(self, need: Need, owner: int) -> Call | None:
        """Returns the call that would have to give way to a new one, if one would."""
        self._services.shutdown.refuse_new_work()
        quota, engines = self._services.quota, self._services.engines
        rooms = [on_engines := engines.room(need)]
        if limit := quota.in_all or (limits.CALLS if on_engines is None else None):
            rooms.append(limit - len(self._calls))
        room = min(each for each in rooms if each is not None)

        def makes_room(call: Call) -> bool:
            return room >= 0 and (on_engines != 0 or engines.frees_room(call.id, need))

        wait = f"try again in {limits.RETRY_SECONDS} seconds"
        message = f"The server holds all the sessions that it may (--max-sessions); {wait}."
        return self._admission.check(owner, room, message, makes_room)

    def _terms(
        self, dialect: Dialect, credentials: Credentials, query: Mapping[str, str]
    ) -> tuple[Session, Policy]:
        """Returns what a new session starts with, and what it is held to."""
        policy = dataclasses.replace(self._services.policy, cache_salt=credentials.cache_salt)
        secret = credentials.secret
        patch: Json | None = self._secrets.settings(secret) if secret else {}
        if patch is None:
            raise RequestError(ErrorCode.INVALID_API_KEY, "The client secret has expired.")
        if secret:
            policy = policy.granted(Grant(Ga().initial(None, patch)))
        if query.get("intent") == "transcription":
            patch["type"] = "transcription"
        model = query.get("model", patch.get("model") or "")
        settings = dialect.initial(model[: limits.NAME_CHARS], patch)
        settings.id += self._id_suffix
        policy.defaults.fill(settings, patch)
        if secret:
            minted = MintedPrompt(settings.instructions, toolbox(settings), credentials.key_salt)
            policy = dataclasses.replace(policy, minted=minted)
        return policy.grant.confine(settings) if policy.grant else settings, policy


def _spare(calls: Collection[Call]) -> list[Call]:
    """Returns the calls that would give way to a new one, in the order in which they would.

    One that was never used loses nothing, so it goes before one whose client may yet come back.
    """
    long_ago = time.monotonic() - limits.UNUSED_CALL_SECONDS
    unused = [c for c in calls if c.unused_since is not None and c.unused_since <= long_ago]
    parked = [call for call in calls if call.parked_at is not None]
    return [*unused, *sorted(parked, key=lambda call: call.parked_at or 0)]
