"""Starts, finds and retires engine actors. They outlive the command that started them.

An actor's name is GROUP/DIGEST/NUMBER, where the digest is of its options.
"""

import contextlib
import hashlib
import logging
import time
from typing import Any

import msgspec
import ray
from ray.exceptions import RayError

from antiphon_gateway.engines.ray.actor import EngineActor
from antiphon_gateway.engines.ray.listing import ActorAddress, Fleet
from antiphon_protocol.errors import CommandError

_NAMESPACE = "antiphon"
_ANSWER_SECONDS = 1.0
_PLACING_SECONDS = 15.0  # an actor that has not answered by then has no node


def connect(address: str) -> None:
    try:
        ray.init(address, namespace=_NAMESPACE, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise CommandError(f"Cannot join Ray at {address}: {cause}.") from None


def start(fleet: Fleet) -> None:
    """For `serve`, which other gateways may be sharing with: it retires nothing."""
    group, prefix = fleet.ray.ray_group, _prefix(fleet)
    if any(not name.startswith(prefix) for name in _names(f"{group}/")):
        raise CommandError(
            f"The engines of the group '{group}' run with other options. Replace them with "
            "`antiphon scale`, join them with `antiphon gateway`, or give another --ray-group."
        )
    _create(fleet)


def scale(fleet: Fleet) -> None:
    """Make the group what the fleet says. Those that go hand their sessions over first."""
    before, wanted = _names(f"{fleet.ray.ray_group}/"), _create(fleet)
    for name in before:  # one at a time, so that the rest have room
        if name not in wanted and (actor := _find(name)):
            _await_warm([each for each in wanted if each not in before])
            print(f"Retiring {name}", flush=True)
            if ray.wait([actor.whereabouts.remote()], timeout=5 * _ANSWER_SECONDS)[0]:
                ray.wait([actor.retire.remote()], timeout=fleet.drain_timeout + 5)
            ray.kill(actor)
    print(f"The group '{fleet.ray.ray_group}' has {len(wanted)} engine(s).")


class ActorSurvey:
    def __init__(self) -> None:
        self._asked: dict[str, Any] = {}  # so that questions do not pile up for an unplaced actor

    def take(self) -> dict[str, ActorAddress | None]:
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
    """One with no node is not waited for: it may need what an old engine holds."""
    census, began, addresses = ActorSurvey(), time.monotonic(), dict[str, str]()
    while True:
        places = {name: place for name, place in census.take().items() if name in names}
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


def _create(fleet: Fleet) -> list[str]:
    gpus = fleet.ray.ray_gpus
    if gpus is None:
        gpus = int(fleet.models.device != "cpu" and bool(ray.cluster_resources().get("GPU")))
    kind: Any = ray.remote(EngineActor)
    names = [f"{_prefix(fleet)}{number}" for number in range(fleet.ray.engines)]
    for name in names:
        kind.options(
            name=name,
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            max_concurrency=2,  # it is still found while it retires
            num_cpus=fleet.ray.ray_cpus,
            num_gpus=gpus,
            scheduling_strategy="SPREAD",
        ).remote(msgspec.json.encode(fleet))
    return names


def _prefix(fleet: Fleet) -> str:
    options = msgspec.json.encode([fleet.models, fleet.ray.ray_cpus, fleet.ray.ray_gpus])
    return f"{fleet.ray.ray_group}/{hashlib.sha256(options).hexdigest()[:8]}/"


def _names(prefix: str) -> list[str]:
    names = map(str, ray.util.list_named_actors())
    return sorted(name for name in names if name.startswith(prefix))


def _find(name: str) -> Any:
    try:
        return ray.get_actor(name)
    except ValueError:  # it has just been ended
        return None
