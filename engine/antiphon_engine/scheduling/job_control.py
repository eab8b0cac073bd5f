"""Says whose a job is and how soon it is needed, which is all that the scheduler chooses by."""

import time
from dataclasses import dataclass, field

# Seconds that work with no deadline waits between steps, under load. The shortest goes first.
SPARE_TIME_MAX_WAIT = 2.0
BACKGROUND_MAX_WAIT = 2.5  # gates, drawing and HTTP requests take turns
NOTE_MAX_WAIT = 3.5
# Seconds of a device that a job may use for one output. A usual turn needs less.
_FAIR_SECONDS = 0.5


@dataclass(eq=False)
class SessionLock:
    """This lock is held through each step of a session, and guarded by the scheduler's mutex."""

    session: str = ""
    locked: bool = False


@dataclass(eq=False)
class JobControl:
    """A job's priority is set here, and here it is paused or cancelled."""

    lock: SessionLock
    deadline: float | None  # on the monotonic clock; None for work that takes spare time
    max_wait: float = SPARE_TIME_MAX_WAIT
    grace: float = 0.0  # seconds past its deadline for which it keeps its place
    paused: bool = False
    cancelled: bool = False
    served: float = field(default_factory=time.monotonic)
    spent: float = 0.0  # seconds of its steps since its last output
    cache_salt: str = ""  # its session's, for any cache that sessions share

    @property
    def takes_spare_time(self) -> bool:
        """A job with no deadline takes spare time. So does a long prompt, or all would wait."""
        return self.deadline is None or self.spent > _FAIR_SECONDS

    @property
    def due(self) -> float:
        if self.deadline is None:
            return self.served + self.max_wait
        if self.takes_spare_time:
            return max(self.deadline, self.served + min(self.spent - _FAIR_SECONDS, self.max_wait))
        # Late jobs take turns.
        return self.deadline if self.served < self.deadline + self.grace else self.served
