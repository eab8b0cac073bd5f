"""Lets a back end whose work is done elsewhere wait for a slow reader, as a local one does."""

from antiphon_engine.scheduling.job_control import Ticket
from antiphon_engine.scheduling.scheduler import Scheduler, Steps


async def resumed(ticket: Ticket, scheduler: Scheduler) -> None:
    # The scheduler starts no step for a paused ticket, even an empty one.
    if ticket.paused:
        async for _ in scheduler.stream(_no_steps(), ticket, "pauses"):
            pass


def _no_steps() -> Steps[None]:
    yield from ()
