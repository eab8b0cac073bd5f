"""Issues client secrets, on GA's route and on the beta dialect's two."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response
from starlette.routing import Route

from antiphon_gateway.conversation.mcp.tools import check_labels
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state import settings as rules
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.dialects import beta
from antiphon_gateway.dialects.ga import Ga
from antiphon_gateway.engines.pool import TALKER, EnginePool
from antiphon_gateway.parsing import Json, decoded
from antiphon_gateway.realtime.terms import terms_for
from antiphon_gateway.web.auth import credentials_of
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_gateway.web.endpoint import BufferedRequest, json_response, post
from antiphon_protocol import limits
from antiphon_protocol.errors import RequestError

_BETA_SECONDS = 60
_Life = Annotated[int, Meta(ge=limits.SHORTEST_SECRET_SECONDS, le=limits.LONGEST_SECRET_SECONDS)]


class _Expiry(Struct, forbid_unknown_fields=True):
    anchor: Literal["created_at"] = "created_at"
    seconds: _Life = 600


class _GaRequest(Struct, forbid_unknown_fields=True):
    expires_after: _Expiry | None = None
    session: Json | None = None


class _BetaSecret(Struct):
    expires_after: _Expiry | None = None
    expires_at: _Expiry | None = None  # its name on the transcription route


class _BetaRequest(Struct):
    client_secret: _BetaSecret | None = None


def secret_routes(store: SecretStore, pool: EnginePool, policy: Policy) -> list[Route]:
    def issue(
        request: BufferedRequest, dialect: Ga, patch: Json, seconds: int
    ) -> tuple[Json, Json]:
        served = pool.info(TALKER)
        model = patch.get("model") or (served.model if served else None)
        terms = terms_for(policy, dialect, credentials_of(request), patch, model)
        check_labels(session := terms.settings, policy.mcp_servers, "session")
        if served:
            engine_requests.check_languages(engine_requests.listening(session).languages, served)
        value, expires_at = store.issue(credentials_of(request).owner, patch, seconds)
        # A back end often passes this whole answer on to its page.
        shown = msgspec.to_builtins(session)
        shown = dialect.describe(terms.lock.describe(shown) if terms.lock else shown)
        return {"value": value, "expires_at": expires_at}, shown

    def ga(request: BufferedRequest) -> Json:
        body = decoded(request.data, _GaRequest)
        patch = rules.from_ga_client(body.session or {})
        secret, session = issue(request, Ga(), patch, (body.expires_after or _Expiry()).seconds)
        return secret | {"session": session}

    def older(request: BufferedRequest, *, transcription: bool = False) -> Json:
        asked = decoded(request.data, _BetaRequest).client_secret or _BetaSecret()
        expiry = asked.expires_after or asked.expires_at or _Expiry(seconds=_BETA_SECONDS)
        try:
            patch = beta.session_patch(decoded(request.data, Json), transcription=transcription)
            secret, session = issue(request, beta.Beta(), patch, expiry.seconds)
        except RequestError as error:
            message, param = (
                beta.in_beta_terms(text).removeprefix("session.")
                for text in (error.message, error.param or "")
            )
            raise RequestError(error.code, message, param or None) from None
        return session | {"client_secret": secret}

    return [
        _post("/v1/realtime/client_secrets", ga),
        _post("/v1/realtime/sessions", older),
        _post("/v1/realtime/transcription_sessions", partial(older, transcription=True)),
    ]


def _post(path: str, answer: Callable[[BufferedRequest], Json]) -> Route:
    async def endpoint(request: BufferedRequest) -> Response:
        return json_response(answer(request), {"Cache-Control": "no-store"})

    return post(path, endpoint)
