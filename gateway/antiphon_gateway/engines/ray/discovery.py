"""Keeps a gateway's pool in step with the engines that Ray runs."""

import asyncio
import contextlib
import logging
import sys
from functools import partial

import msgspec

from antiphon_gateway.engines.pool import EngineLink, EnginePool
from antiphon_gateway.engines.ray.listing import Assignment, Listing
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError

_log = logging.getLogger(__name__)

_REJOIN_SECONDS = 5
_PLACING_LISTINGS = 15  # after this many, an engine that has no node is worth a warning


class RayDiscovery:
    def __init__(self, pool: EnginePool, assignment: Assignment) -> None:
        self._pool, self._assignment = pool, assignment
        self._links: dict[str, EngineLink] = {}
        self._unplaced: dict[str, int] = {}
        self._failures: dict[str, str] = {}  # the address of each, so that it is told once
        self._to_driver: asyncio.StreamWriter | None = None
        self._has_joined = False

    async def run(self) -> None:
        while True:
            cause = await self._follow_driver()
            if not self._has_joined:
                raise CommandError(cause)
            _log.warning("%s Calls go on with the engines already known.", cause)
            self._assignment.group = None  # its size may have been changed since
            await asyncio.sleep(_REJOIN_SECONDS)

    async def _follow_driver(self) -> str:
        pipe, command = asyncio.subprocess.PIPE, ["-P", "-m", "antiphon_gateway.engines.ray.driver"]
        driver = await asyncio.create_subprocess_exec(
            sys.executable,
            *command,
            stdin=pipe,
            stdout=pipe,
            limit=16 * limits.MIB,
            start_new_session=True,
        )
        assert driver.stdin and driver.stdout
        self._to_driver = driver.stdin
        try:
            driver.stdin.write(msgspec.json.encode(self._assignment) + b"\n")
            async for line in driver.stdout:
                if (listing := msgspec.json.decode(line, type=Listing)).error:
                    return listing.error
                self._has_joined = True
                self._apply(listing)
            return f"Lost Ray at {self._assignment.address}."
        finally:
            self._to_driver = None
            with contextlib.suppress(ProcessLookupError):
                driver.kill()
            await driver.wait()

    def _apply(self, listing: Listing) -> None:
        for name, engine in list(self._links.items()):
            place = listing.engines.get(name)
            has_moved = place and place.address != engine.address
            # An engine that still answers is kept, whatever Ray has lost track of.
            if has_moved or (name not in listing.engines and engine.status is None):
                self._pool.remove(self._links.pop(name))
        for name, place in listing.engines.items():
            if place and place.failure:
                self._failed(name, place.address, place.failure)
            elif place and name not in self._links:
                restart = partial(self._restart, name, place.address)
                self._links[name] = self._pool.add(name, place.address, place.keys, restart)
        unplaced = (name for name, place in listing.engines.items() if place is None)
        self._unplaced = {name: self._unplaced.get(name, 0) + 1 for name in unplaced}
        for name in (name for name, count in self._unplaced.items() if count == _PLACING_LISTINGS):
            _log.warning("Ray has no node with room for %s; see --ray-cpus and --ray-gpus", name)

    def _failed(self, name: str, address: str, cause: str) -> None:
        if self._failures.get(name) != address:
            self._failures[name] = address
            _log.error("%s did not start, and Ray will try again. %s", name, cause)

    def _restart(self, name: str, address: str) -> None:
        if self._to_driver:
            self._to_driver.write(msgspec.json.encode((name, address)) + b"\n")
