"""Runs engines as Ray actors, which outlive the command that starts, finds or retires them.

An actor's name is GROUP/DIGEST/NUMBER, where the digest is of its options.
"""

import contextlib
import hashlib
import logging
import os
import threading
import time
from typing import Any

import msgspec
import ray
from ray.exceptions import RayError

from antiphon_gateway.engines.keys import new_keys
from antiphon_gateway.engines.local import EngineProcess, engine_options, free_address
from antiphon_gateway.engines.ray.gpus import gpu_variables, gpus_needed
from antiphon_gateway.engines.ray.listing import ActorAddress, EngineGroup
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.launch import Launch

_RETRY_SECONDS = 30
_NAMESPACE = "antiphon"
_ANSWER_SECONDS = 1.0
_PLACING_SECONDS = 15.0  # an actor that has not answered by then has no node


class EngineActor:
    """An actor holds one engine's resources, and lives as long as that engine's process."""

    def __init__(self, encoded_group: bytes) -> None:
        """Ray runs this again, perhaps on another node, whenever the actor has died."""
        group = msgspec.json.decode(encoded_group, type=EngineGroup)
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        address, (gateways, ours) = free_address(host), new_keys()
        self._address = ActorAddress(address, gateways)
        options = engine_options(group.models, address, group.drain_timeout)
        # It inherits the GPUs and the count of threads that Ray has set for this process.
        resources = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
        os.environ.update(gpu_variables(resources.get("GPU", 0), os.environ))
        self._engine = EngineProcess(Launch(options, group.logs, ours))
        self._retiring = False
        self._waiter = threading.Thread(target=self._end_with_engine, daemon=True)
        self._waiter.start()

    def whereabouts(self) -> bytes:
        """Returns its `ActorAddress`. Actors of earlier releases answer to this name too."""
        self._address.is_warm = self._engine.is_warm
        return msgspec.json.encode(self._address)

    def restart(self, address: str) -> None:
        """Several gateways may report one hang, and a late one must not end the next engine."""
        if address == self._address.address:
            self._engine.kill()

    def retire(self) -> None:
        """Returns once the engine has handed its sessions over. The caller then ends the actor."""
        self._retiring = True
        self._engine.terminate()
        if not self._address.failure:
            self._waiter.join()

    def _end_with_engine(self) -> None:
        ended = self._engine.wait()
        if self._retiring:
            return
        if ended.cause:  # stay a while, so that gateways can say why
            self._address.failure = ended.cause
            time.sleep(_RETRY_SECONDS)
        os._exit(1)


def connect(address: str) -> None:
    try:
        ray.init(address, namespace=_NAMESPACE, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise CommandError(f"Cannot join Ray at {address}: {cause}.") from None


def start(group: EngineGroup) -> None:
    """Starts the engines of `serve`. It retires none, since other gateways may share them."""
    group_name, prefix = group.ray.ray_group, _prefix(group)
    if any(not name.startswith(prefix) for name in _names(f"{group_name}/")):
        raise CommandError(
            f"The engines of the group '{group_name}' run with other options. Replace them with "
            "`antiphon scale`, join them with `antiphon gateway`, or give another --ray-group."
        )
    _create(group)


def scale(group: EngineGroup) -> None:
    """Makes the running actors match the group. Those that go hand their sessions over first."""
    before, wanted = _names(f"{group.ray.ray_group}/"), _create(group)
    for name in before:  # one at a time, so that the rest have room
        if name not in wanted and (actor := _find(name)):
            _await_warm([each for each in wanted if each not in before])
            print(f"Retiring {name}", flush=True)
            if ray.wait([actor.whereabouts.remote()], timeout=5 * _ANSWER_SECONDS)[0]:
                ray.wait([actor.retire.remote()], timeout=group.drain_timeout + 5)
            ray.kill(actor)
    print(f"The group '{group.ray.ray_group}' has {len(wanted)} engine(s).")


class ActorPoller:
    def __init__(self) -> None:
        self._asked: dict[str, Any] = {}  # so that questions do not pile up for an unplaced actor

    def poll(self) -> dict[str, ActorAddress | None]:
        names = _names("")
        self._asked = {name: self._asked[name] for name in names if name in self._asked}
        for name in names:
            if name not in self._asked and (actor := _find(name)):
                self._asked[name] = actor.whereabouts.remote()
        asked = list(self._asked.values())
        answered = ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_SECONDS)[0]
        found: dict[str, ActorAddress | None] = dict.fromkeys(names)
        for name in [name for name, answer in self._asked.items() if answer in answered]:
            with contextlib.suppress(RayError):  # it is being restarted
                found[name] = msgspec.json.decode(ray.get(self._asked.pop(name)), type=ActorAddress)
        return found


def restart(name: str, address: str) -> None:
    if actor := _find(name):
        actor.restart.remote(address)


def _await_warm(names: list[str]) -> None:
    """Waits for these engines, but not for one with no node: it may need what an old one holds."""
    poller, began, addresses = ActorPoller(), time.monotonic(), dict[str, str]()
    while True:
        places = {name: place for name, place in poller.poll().items() if name in names}
        for name, place in places.items():
            has_ended = place and addresses.setdefault(name, place.address) != place.address
            if place and (place.failure or has_ended):
                for cold in (each for each, at in places.items() if not (at and at.is_warm)):
                    if actor := _find(cold):
                        ray.kill(actor)
                cause = place.failure or "It ended while loading."
                raise CommandError(f"{name} did not start, so no more are retired. {cause}")
        is_early = time.monotonic() < began + _PLACING_SECONDS
        if all(
            place.is_warm if place else not (is_early or name in addresses)
            for name, place in places.items()
        ):
            return
        time.sleep(_ANSWER_SECONDS)


def _create(group: EngineGroup) -> list[str]:
    gpus = group.ray.ray_gpus
    if gpus is None:
        gpus = gpus_needed(group.models) if ray.cluster_resources().get("GPU") else 0
    kind: Any = ray.remote(EngineActor)
    names = [f"{_prefix(group)}{number}" for number in range(group.ray.engines)]
    for name in names:
        kind.options(
            name=name,
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            max_concurrency=2,  # it is still found while it retires
            num_cpus=group.ray.ray_cpus,
            num_gpus=gpus,
            scheduling_strategy="SPREAD",
        ).remote(msgspec.json.encode(group))
    return names


def _prefix(group: EngineGroup) -> str:
    options = msgspec.json.encode([group.models, group.ray.ray_cpus, group.ray.ray_gpus])
    return f"{group.ray.ray_group}/{hashlib.sha256(options).hexdigest()[:8]}/"


def _names(prefix: str) -> list[str]:
    names = map(str, ray.util.list_named_actors())
    return sorted(name for name in names if name.startswith(prefix))


def _find(name: str) -> Any:
    try:
        return ray.get_actor(name)
    except ValueError:  # it has just been ended
        return None
