"""Runs the gateway's Ray driver, in a process of its own.

Ray ends a driver whose node or head is lost. Apart, that costs the gateway no call.
"""

import os
import sys
import threading
import time

import msgspec

from antiphon_gateway.engines.ray import actors
from antiphon_gateway.engines.ray.listing import Assignment, Listing
from antiphon_protocol.errors import CommandError

_POLL_SECONDS = 1.0


def _serve_restarts() -> None:
    for line in sys.stdin.buffer:
        actors.restart(*msgspec.json.decode(line, type=tuple[str, str]))
    os._exit(0)  # the gateway has gone


def main() -> None:
    # Ray prints to standard output too.
    listings = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    threading.Thread(target=_serve_restarts, daemon=True).start()
    try:
        actors.connect(assignment.address)
        if assignment.group:
            actors.start(assignment.group)
        poller = actors.ActorPoller()
        while True:
            listings.write(msgspec.json.encode(Listing(poller.poll())) + b"\n")
            time.sleep(_POLL_SECONDS)
    except CommandError as error:
        listings.write(msgspec.json.encode(Listing(error=str(error))) + b"\n")
        os._exit(CommandError.EXIT_STATUS)


if __name__ == "__main__":
    main()
