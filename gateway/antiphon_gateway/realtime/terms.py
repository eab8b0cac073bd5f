"""Works out what a new call starts with, and what its caller is held to."""

import dataclasses
from dataclasses import dataclass

from antiphon_gateway.conversation.state.engine_requests import toolbox
from antiphon_gateway.conversation.state.policy import Grant, Policy
from antiphon_gateway.dialects.base import Dialect
from antiphon_gateway.dialects.duplex import Duplex
from antiphon_gateway.dialects.ga import Ga
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.lock import Lock, LockState, is_function
from antiphon_gateway.web.auth import Credentials
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import MintedPrompt
from antiphon_protocol.session import Session


@dataclass
class Terms:
    settings: Session
    policy: Policy
    credentials: Credentials
    minted: Json | None  # what a key's holder chose for a stranger; None if the caller has the key
    lock: Lock | None = None

    def update_lock(self, settings: Session) -> None:
        """The caller runs the agent's `tools`, and any functions that its secret was made with."""
        if self.lock:
            agent, own = self.policy.agent_of(settings), (self.minted or {}).get("tools") or []
            tools = [*(agent.tools if agent else ()), *own]
            self.lock.tools = {tool["name"] for tool in tools if is_function(tool)}


def terms_for(
    servers: Policy,
    dialect: Dialect,
    credentials: Credentials,
    minted: Json | None,
    model: str | None = None,
    asked: Json | None = None,
    lock_state: LockState | None = None,
) -> Terms:
    """`asked` is the caller's own first update, if it came with the request."""
    if minted is not None:
        credentials = credentials.for_stranger()
    policy, patch, asked = credentials.policy(servers).for_key(), minted or {}, asked or {}
    model = patch.get("model") if model is None else model
    if not isinstance(model, str | None):
        raise RequestError(ErrorCode.INVALID_VALUE, "model: Expected a string.", "model")
    settings = dialect.initial((model or "")[: limits.NAME_CHARS], {})
    policy.defaults.fill(settings, {})
    if is_duplex := isinstance(dialect, Duplex):  # it has no other type of session
        patch, asked = patch | {"type": "realtime"}, {}
    settings = policy.updated(settings, patch)
    terms = Terms(settings, policy, credentials, minted)
    if minted is not None:
        prompt = MintedPrompt(settings.instructions, toolbox(settings), credentials.key_salt)
        policy = dataclasses.replace(policy, minted=prompt)
    if settings.prompt:
        if is_duplex:
            message = "The client secret is locked to an agent, which the duplex dialect cannot be."
            raise RequestError(ErrorCode.LOCKED, message)
        terms.lock = Lock(set(), lock_state)
        terms.update_lock(settings)
        asked = terms.lock.allowed(asked)
    elif minted is not None:
        policy = policy.granted(Grant(Ga().initial(None, minted)))
    terms.settings, terms.policy = policy.updated(settings, asked), policy
    return terms
