"""Serves the studio, and the SDK that it is built on. Only the list of choices needs the key."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from antiphon_gateway.conversation.state.agents import variable_names
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.engines.pool import TALKER, EnginePool
from antiphon_gateway.web.auth import credentials_of

_MEDIA_TYPES = {  # Windows may have others in its registry, and a browser would refuse them
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def studio_routes(pool: EnginePool, *, needs_key: bool) -> list[Route]:
    async def state(_: Request) -> Response:
        info = pool.info(TALKER)
        told = {
            "ready": info is not None,
            "needs_key": needs_key,
            "talks": bool(info and not info.only_draws),
            "watches": bool(info and info.gate),
            "films": bool(info and info.diffusion and info.diffusion.video),
        }
        return JSONResponse(told, headers={"Cache-Control": "no-store"})

    packages = Path(__file__).parents[2]
    checkout = packages.parent / "clients/js"
    root = checkout if checkout.is_dir() else packages / "antiphon_web"
    files = [file for folder in ("sdk", "studio") for file in (root / folder).iterdir()]
    paths = {f"/{file.parent.name}/{file.name}": file for file in files}
    paths["/"] = paths.pop("/studio/index.html")
    served = (_file(path, file) for path, file in paths.items() if file.suffix in _MEDIA_TYPES)
    return [Route("/studio/state", state), *served]


def choices_route(pool: EnginePool, servers: Policy) -> Route:
    async def choices(request: Request) -> Response:
        agents = {
            name: {each: agent.variables.get(each, "") for each in sorted(variable_names(agent))}
            for name, agent in credentials_of(request).policy(servers).for_key().agents.items()
        }
        voices, instructions = pool.require(TALKER).distinct_voices, servers.defaults.instructions
        told = {"voices": voices, "agents": agents, "instructions": instructions}
        return JSONResponse(told, headers={"Cache-Control": "no-store"})

    return Route("/studio/choices", choices)


def _file(path: str, file: Path) -> Route:
    # Any page may load the SDK, which can then tell it that its origin is not allowed.
    public = {"Access-Control-Allow-Origin": "*"} if path.startswith("/sdk/") else {}

    async def endpoint(_: Request) -> Response:
        return FileResponse(file, headers=_HEADERS | public, media_type=_MEDIA_TYPES[file.suffix])

    return Route(path, endpoint)
