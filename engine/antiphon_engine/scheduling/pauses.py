"""Lets a back end whose work is done elsewhere wait for a slow reader, as a local one does."""

from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, Steps


async def resumed(control: JobControl, scheduler: Scheduler) -> None:
    # The scheduler starts no step for a paused job, even an empty one.
    if control.paused:
        async for _ in scheduler.stream(_no_steps(), control, "pauses"):
            pass


def _no_steps() -> Steps[None]:
    yield from ()
