"""Serves `/v1/realtime/calls`: it answers WebRTC offers, and lists and ends a key's calls."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from antiphon_gateway.conversation.state.settings import from_ga_client
from antiphon_gateway.dialects.ga import Ga
from antiphon_gateway.parsing import Json, checked, decoded
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.webrtc import WebRtcTransport
from antiphon_gateway.realtime.webrtc_workers import Workers
from antiphon_gateway.web.auth import CALLS_ROUTE, credentials_of
from antiphon_gateway.web.endpoint import BufferedRequest, json_response, post
from antiphon_gateway.web.forms import read_form
from antiphon_protocol import limits
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.errors import ErrorCode, RequestError

_SIP_ACTIONS = ("accept", "reject", "refer")
_MOST_BYTES = 2 * limits.SNAPSHOT_BYTES


def call_routes(registry: CallRegistry, workers: Workers) -> list[Route]:
    async def create(request: BufferedRequest) -> Response:
        fields, credentials = await _fields(request), credentials_of(request)
        if not (sdp := checked(fields.get("sdp", b""), "sdp", limits.OFFER_BYTES)):
            raise RequestError(ErrorCode.MISSING_PARAMETER, "sdp: An offer is required.", "sdp")
        local_address = request.scope["server"][0].removeprefix("::ffff:")
        transport = WebRtcTransport(workers, sdp.decode(errors="replace"), local_address)
        if "resume" in fields:
            resume = decoded(fields["resume"], SessionResume)
            if (call := registry.resume(transport, Ga(), credentials, resume)) is None:
                message = "session_id: The events that were missed are no longer kept."
                raise RequestError(ErrorCode.RESUME_EXPIRED, message, "session_id")
        else:
            session = from_ga_client(decoded(fields.get("session", b""), Json))
            call = registry.begin(transport, Ga(), credentials, request.query_params, session)
        headers = {"Location": f"{CALLS_ROUTE}/{call.id}", "Cache-Control": "no-store"}
        return Response(await transport.answer(), 201, headers, "application/sdp")

    async def listing(request: Request) -> Response:
        calls = registry.calls_of(credentials_of(request).owner)
        return json_response({"object": "list", "data": [call.describe() for call in calls]})

    async def hang_up(request: BufferedRequest) -> Response:
        registry.find(request.path_params["call_id"], credentials_of(request)).hang_up("hangup")
        return Response()

    async def no_sip(_: BufferedRequest) -> Response:
        message = "SIP is not served. For a telephone line, see examples/twilio_bridge.py."
        raise RequestError(ErrorCode.UNSUPPORTED_TRANSPORT, message)

    async def no_beta(_: BufferedRequest) -> Response:
        message = f"WebRTC is served in the GA dialect only; post the offer to {CALLS_ROUTE}."
        raise RequestError(ErrorCode.UNSUPPORTED_TRANSPORT, message)

    return [
        post(CALLS_ROUTE, create, _MOST_BYTES),
        Route(CALLS_ROUTE, listing),
        post(f"{CALLS_ROUTE}/{{call_id}}/hangup", hang_up),
        *(post(f"{CALLS_ROUTE}/{{call_id}}/{action}", no_sip) for action in _SIP_ACTIONS),
        post("/v1/realtime", no_beta),
    ]


async def _fields(request: BufferedRequest) -> dict[str, bytes]:
    """Reads a bare offer, or a form, in which SDKs send the same field as text or as a file."""
    if "multipart" not in request.headers.get("content-type", "").lower():
        return {"sdp": request.data}
    form = await read_form(request)
    texts = {name: values[-1].encode() for name, values in form.texts.items()}
    return texts | {name: values[-1] for name, values in form.files.items()}
