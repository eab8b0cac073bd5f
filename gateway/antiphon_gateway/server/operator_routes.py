"""Serves `/health`, `/ready`, `/metrics` and `/load`, for probes and monitors."""

import asyncio

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from antiphon_gateway.api.limiter import RequestLimiter
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.webrtc_workers import Workers
from antiphon_gateway.runtime.driver import Services


def probe_routes(services: Services) -> list[Route]:
    pool = services.engines

    async def health(_: Request) -> Response:
        if services.policy.options.interaction:  # JoyVL's clients have no other probe
            pool.require()
        return JSONResponse({"status": "ok"})

    async def ready(_: Request) -> Response:
        services.shutdown.refuse_new_work()
        pool.require()
        counts = {
            "engines": sum(engine.is_open for engine in pool.engines),
            "active_sessions": pool.session_count,
            "engine_sessions": sum(status.sessions for status in pool.statuses),
            "engine_tasks": sum(status.tasks for status in pool.statuses),
        }
        return JSONResponse({"status": "ready", **counts})

    return [Route("/health", health), Route("/ready", ready)]


def monitor_routes(
    services: Services, registry: CallRegistry, limiter: RequestLimiter, workers: Workers
) -> list[Route]:
    metrics = services.metrics
    metrics.follow(services.engines)
    metrics.gauge("calls", "Open calls, with any that may resume", lambda: registry.call_count)
    metrics.gauge("webrtc_peers", "WebRTC connections", lambda: workers.peer_count)
    if records := services.records:
        about = "Lines that could not be written to records, since the start"
        metrics.gauge("lost_record_lines", about, lambda: records.lost_lines)
    metrics.gauge("tasks", "The gateway's asyncio tasks", lambda: len(asyncio.all_tasks()))
    metrics.gauge("requests", "HTTP requests, running or queued", lambda: len(limiter.requests))
    metrics.gauge("queued_requests", "HTTP requests that wait their turn", lambda: limiter.queued)

    async def scrape(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def server_load(_: Request) -> Response:
        return JSONResponse({"server_load": len(limiter.requests) + registry.video_count})

    return [Route("/metrics", scrape), Route("/load", server_load)]
