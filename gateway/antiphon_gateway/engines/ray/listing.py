"""Declares what the gateway and its Ray driver tell each other, a line of JSON at a time."""

from msgspec import Struct

from antiphon_gateway.options import RayOptions
from antiphon_protocol.process.keys import LinkKeys
from antiphon_protocol.process.options import LogOptions, ModelOptions


class EngineGroup(Struct):
    """A group is a number of engines with the same options."""

    ray: RayOptions
    models: ModelOptions
    logs: LogOptions
    drain_timeout: float


class Assignment(Struct):
    address: str
    group: EngineGroup | None  # to be started, unless it is running


class ActorAddress(Struct):
    address: str
    keys: LinkKeys  # whoever can ask an actor for them can already run code on the cluster
    failure: str = ""  # why it could not start
    is_warm: bool = False


class Listing(Struct):
    engines: dict[str, ActorAddress | None] = {}  # by name; None while one is not placed
    error: str = ""
