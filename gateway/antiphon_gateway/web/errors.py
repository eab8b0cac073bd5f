"""Turns an error into an HTTP response."""

from starlette.responses import JSONResponse, Response

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_STATUSES = {
    ErrorCode.INVALID_API_KEY: 401,
    ErrorCode.FORBIDDEN_ORIGIN: 403,
    ErrorCode.MODEL_NOT_LOADED: 404,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.UNKNOWN_CALL_ID: 404,
    ErrorCode.REQUEST_TIMEOUT: 408,
    ErrorCode.RATE_LIMITED: 429,
    ErrorCode.ENGINE_ERROR: 500,
    ErrorCode.SERVER_ERROR: 500,
    ErrorCode.SERVER_FULL: 503,
    ErrorCode.ENGINE_UNAVAILABLE: 503,
}


def http_refusal(status: int, code: ErrorCode, message: str, param: str | None = None) -> Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"type": kind, "code": code, "message": message, "param": param}
    return _response(status, {"error": error})


def refusal(error: RequestError, *, flat: bool = False) -> Response:
    status = _STATUSES.get(error.code, 400)
    if flat:
        return _response(status, {"error": error.message, "code": error.code})
    return http_refusal(status, error.code, error.message, error.param)


def _response(status: int, body: object) -> Response:
    hint = {"Retry-After": str(limits.RETRY_SECONDS)} if status in (429, 503) else None
    return JSONResponse(body, status, hint)
