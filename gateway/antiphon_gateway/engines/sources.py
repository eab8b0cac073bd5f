"""Says where a gateway's engines come from. A source fills the pool until it is cancelled."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from antiphon_gateway.engines.local import run_local_engines
from antiphon_gateway.engines.pool import EnginePool
from antiphon_gateway.engines.ray.discovery import RayDiscovery
from antiphon_gateway.engines.ray.listing import Assignment, EngineGroup
from antiphon_gateway.options import GatewayOptions, RayOptions
from antiphon_protocol.process.keys import keys_for
from antiphon_protocol.process.options import LogOptions, ModelOptions

Source = Callable[[EnginePool], Coroutine[Any, Any, None]]


def started(
    ray: RayOptions, models: ModelOptions, logs: LogOptions, drain_timeout: float
) -> Source:
    if ray.ray is None:
        return lambda pool: run_local_engines(pool, ray.engines, models, logs, drain_timeout)
    assignment = Assignment(ray.ray, EngineGroup(ray, models, logs, drain_timeout))

    async def run(pool: EnginePool) -> None:
        print("The engines outlive this gateway; `antiphon scale --engines 0` ends them.")
        await RayDiscovery(pool, assignment).run()

    return run


def found(options: GatewayOptions) -> Source:
    keys = {each: keys_for(each, options.link_keys, "gateway") for each in options.engine}

    async def run(pool: EnginePool) -> None:
        for address in keys:
            pool.add(address, address, keys[address])
        if options.ray:
            await RayDiscovery(pool, Assignment(options.ray, None)).run()
        await asyncio.Event().wait()

    return run
