"""The actor that holds one engine's resources, and lives as long as that engine's process."""

import os
import threading
import time

import msgspec
import ray

from antiphon_gateway.engines.keys import new_keys
from antiphon_gateway.engines.local import EngineProcess, engine_options, free_address
from antiphon_gateway.engines.ray.listing import ActorAddress, Fleet
from antiphon_protocol.process.launch import Launch

_RETRY_SECONDS = 30


class EngineActor:
    def __init__(self, encoded_fleet: bytes) -> None:
        """Ray runs this again, perhaps on another node, whenever the actor has died."""
        fleet = msgspec.json.decode(encoded_fleet, type=Fleet)
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        address, (gateways, ours) = free_address(host), new_keys()
        self._whereabouts = ActorAddress(address, gateways)
        options = engine_options(fleet.models, address, fleet.drain_timeout)
        # It inherits the GPUs and the count of threads that Ray has set for this process.
        self._engine = EngineProcess(Launch(options, fleet.logs, ours))
        self._retiring = False
        self._keeper = threading.Thread(target=self._end_with_engine, daemon=True)
        self._keeper.start()

    def whereabouts(self) -> bytes:
        self._whereabouts.is_warm = self._engine.is_warm
        return msgspec.json.encode(self._whereabouts)

    def restart(self, address: str) -> None:
        """Several gateways may report one hang, and a late one must not end the next engine."""
        if address == self._whereabouts.address:
            self._engine.kill()

    def retire(self) -> None:
        """Returns once the engine has handed its sessions over. The caller then ends the actor."""
        self._retiring = True
        self._engine.terminate()
        if not self._whereabouts.failure:
            self._keeper.join()

    def _end_with_engine(self) -> None:
        ended = self._engine.wait()
        if self._retiring:
            return
        if ended.cause:  # stay a while, so that gateways can say why
            self._whereabouts.failure = ended.cause
            time.sleep(_RETRY_SECONDS)
        os._exit(1)
