"""Runs model work in short steps, one worker for each device, earliest deadline first.

Work is a generator, advanced on its device's worker. It yields `None` to end a step, a `Batched`
to end a step and ask for a call that others may share, and any other value to send it to the
reader. Cancelling only marks the work: its worker closes it between steps, under the lock.

A session starts its coroutines through `SessionTasks`, and they hand their steps to `stream`.
"""

import asyncio
import contextlib
import mmap
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Generic, TypeVar

import msgspec

from antiphon_engine.scheduling.oom import recover
from antiphon_protocol.process.launch import CrashReport

# Seconds that work with no deadline waits between steps, under load. The shortest goes first.
SPARE_TIME_MAX_WAIT = 2.0
BACKGROUND_MAX_WAIT = 2.5  # gates, drawing and HTTP requests take turns
NOTE_MAX_WAIT = 3.5
# Seconds of a device that a job may use for one output. A usual turn needs less.
_FAIR_SECONDS = 0.5
_T = TypeVar("_T")

LARGEST_BATCH = 16
# One stage of a turn hands over to the next through the event loop or the gateway. Spare-time
# work stays out of that gap, since its step would cost far more than the gap does.
HANDOVER_SECONDS = 0.01
# Background work waits for longer: through any handover, and while a speaker may be about to pause.
_URGENT_HOLD_SECONDS = 0.06
_AWAITED_SECONDS = 0.5  # with its deadline this near, someone is waiting for a step
_REACTION_SECONDS = 0.002
_MARKER_BYTES, _MOST_MARKED_SESSIONS = 8_192, 64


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
    worked: float = 0.0  # and of all its steps
    cache_salt: str = ""  # its session's, for any cache that sessions share
    instructions_salt: str = ""  # if given, it is used for a prompt's instructions and tools
    adapter: str = ""  # the name of the LoRA adapter that its request chose

    @property
    def takes_spare_time(self) -> bool:
        """A job with no deadline takes spare time. So does a long prompt, or all would wait."""
        return self.deadline is None or self.spent > _FAIR_SECONDS

    @property
    def is_awaited(self) -> bool:
        return self.deadline is not None and self.deadline < time.monotonic() + _AWAITED_SECONDS

    @property
    def due(self) -> float:
        if self.deadline is None:
            return self.served + self.max_wait
        if self.takes_spare_time:
            return max(self.deadline, self.served + min(self.spent - _FAIR_SECONDS, self.max_wait))
        # Late jobs take turns.
        return self.deadline if self.served < self.deadline + self.grace else self.served


@dataclass(frozen=True)
class Batched:
    """A step yields this to ask for a shared `call`, which must change nothing if it raises."""

    call: Callable[[Sequence[Any]], Sequence[Any]]
    argument: Any
    most: int = LARGEST_BATCH


def batch_size(length: int, budget: int, shortest: int) -> int:
    """Returns a `most` for padded rows. Only rows within a factor of two then share a call."""
    return max(1, budget // max(shortest, 1 << (length - 1).bit_length()))


Steps = Generator[_T | Batched | None, Any, None]


@dataclass(eq=False)
class ScheduledSteps:
    control: JobControl
    steps: Steps[Any]
    device: str
    step_limit: float
    waiting: Batched | None = None
    gave_output: bool = False  # in its last step
    abandoned: bool = False
    outputs: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)

    @property
    def cancelled(self) -> bool:
        return self.abandoned or self.control.cancelled


@dataclass(frozen=True)
class _End:
    error: BaseException | None = None


def choose(tasks: Sequence[ScheduledSteps]) -> list[ScheduledSteps]:
    """Returns the tasks of the next step: one, or a batch. `tasks` is oldest first."""
    free = [task for task in tasks if not task.control.lock.locked]
    if cancelled := [task for task in free if task.cancelled]:
        return cancelled[:1]
    # Of one job's tasks the newest goes first: a phrase is spoken before the next is written.
    # But one that awaits a shared call lets the others catch up with it.
    ready = [task for task in reversed(free) if not task.control.paused]
    ready.sort(key=lambda task: (task.control.due, task.waiting is not None))
    if not ready or (wanted := ready[0].waiting) is None:
        return ready[:1]
    # A job's own tasks never share state, but two jobs of a session may.
    batch, jobs = [], dict[SessionLock, JobControl]()
    for task in ready:
        is_alike = task.waiting and (task.waiting.call, task.waiting.most) == (
            wanted.call,
            wanted.most,
        )
        if is_alike and jobs.setdefault(task.control.lock, task.control) is task.control:
            batch.append(task)
    return batch[: wanted.most]


class Scheduler:
    def __init__(self, crash_marker: IO[bytes] | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = threading.Condition()
        self._tasks: list[ScheduledSteps] = []
        self._workers: dict[str, threading.Thread] = {}
        self._running: dict[str, tuple[float, float, list[str]]] = {}  # began, limit, sessions
        self._task_ended = asyncio.Event()
        self._stopping = False
        self._urgent_until = 0.0
        self.crash_marker = CrashMarker(crash_marker)

    async def stream(
        self, steps: Steps[_T], control: JobControl, device: str = "cpu", step_limit: float = 30.0
    ) -> AsyncGenerator[_T]:
        """Yields the outputs of `steps`, which run ahead of the reader until it stops reading."""
        task = ScheduledSteps(control, steps, device, step_limit)
        with self._changed:
            self._tasks.append(task)
            if device not in self._workers:
                worker = threading.Thread(
                    target=self._run_worker, args=[device], name=device, daemon=True
                )
                self._workers[device] = worker
                worker.start()
            self._changed.notify_all()
        try:
            while not isinstance(output := await task.outputs.get(), _End):
                yield output
            if output.error:
                raise output.error
        finally:
            task.abandoned = True
            self.wake()

    def wake(self) -> None:
        """Has the workers choose again. Call it after cancelling or resuming a job."""
        with self._changed:
            self._changed.notify_all()

    def expect_urgent(self) -> None:
        """Holds background steps back, as one that a user will wait for is likely to come soon."""
        self._urgent_until = time.monotonic() + _URGENT_HOLD_SECONDS

    async def settle(self, lock: SessionLock) -> None:
        """Waits until a session has no work left, after which its state may be freed."""
        while any(task.control.lock is lock for task in self._tasks.copy()):
            self._task_ended.clear()
            await self._task_ended.wait()

    @property
    def task_count(self) -> int:
        return len(self._tasks)

    @property
    def has_awaited_work(self) -> bool:
        return any(task.control.deadline is not None for task in self._tasks.copy())

    def running_step(self) -> tuple[float, float, list[str]]:
        """Returns the age, the limit and the sessions of the step that is nearest to its limit."""
        now = time.monotonic()
        steps = [(now - began, limit, who) for began, limit, who in self._running.copy().values()]
        return max(steps, key=lambda step: step[0] / step[1], default=(0.0, 1.0, []))

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        for worker in self._workers.values():
            worker.join()
        for task in self._tasks:  # one may have a thread waiting on it
            task.steps.close()

    def _run_worker(self, device: str) -> None:
        spare_from = 0.0
        while batch := self._next_batch(device, spare_from):
            sessions = [task.control.lock.session for task in batch]
            self._running[device] = (began := time.monotonic(), batch[0].step_limit, sessions)
            with self.crash_marker.working_for(sessions):
                ends = self._step(batch)
            del self._running[device]
            share = (time.monotonic() - began) / len(batch)
            for task in batch:
                task.control.worked += share
                task.control.spent = 0.0 if task.gave_output else task.control.spent + share
            if (control := batch[0].control).deadline is not None and not control.takes_spare_time:
                spare_from = time.monotonic() + HANDOVER_SECONDS
                if control.is_awaited:
                    self.expect_urgent()
            self._release(batch, ends)
            if any(task.gave_output for task in batch):
                self._let_readers_react()
            del batch, ends, task, control  # an idle worker must not keep a closed session alive

    def _let_readers_react(self) -> None:
        """Waits a moment, so that speaking a finished phrase does not queue behind a token."""
        reacted = threading.Event()
        self._loop.call_soon_threadsafe(self._loop.call_soon, reacted.set)
        reacted.wait(_REACTION_SECONDS)

    def _next_batch(self, device: str, spare_from: float) -> list[ScheduledSteps]:
        with self._changed:
            while not self._stopping:
                batch = choose([task for task in self._tasks if task.device == device])
                delay = spare_from - time.monotonic()
                if batch and batch[0].control.max_wait > SPARE_TIME_MAX_WAIT:
                    delay = max(
                        delay, min(self._urgent_until, batch[0].control.due) - time.monotonic()
                    )
                if not batch:
                    self._changed.wait()
                elif batch[0].control.takes_spare_time and not batch[0].cancelled and delay > 0:
                    self._changed.wait(delay)
                else:
                    for task in batch:
                        task.control.lock.locked = True
                    return batch
        return []

    def _release(self, batch: list[ScheduledSteps], ends: list[_End | None]) -> None:
        with self._changed:
            for task, end in zip(batch, ends, strict=True):
                task.control.lock.locked = False
                task.control.served = time.monotonic()
                if end:
                    self._tasks.remove(task)
                    self._send(task, end)
                    self._loop.call_soon_threadsafe(self._task_ended.set)
            self._changed.notify_all()

    def _step(self, batch: list[ScheduledSteps]) -> list[_End | None]:
        first = batch[0]
        try:
            if len(batch) == 1 and first.cancelled:
                first.steps.close()
                return [_End(asyncio.CancelledError())]
            results: Sequence[Any] = [None]
            if first.waiting:
                results = first.waiting.call([t.waiting.argument for t in batch if t.waiting])
        except Exception as error:
            failure = recover(error, first.device)
        else:
            return [self._advance(*each) for each in zip(batch, results, strict=True)]
        if len(batch) == 1:
            first.steps.close()
            return [_End(failure)]
        # Find whose fault it was, so that the others go on.
        return [end for task in batch for end in self._step([task])]

    def _advance(self, task: ScheduledSteps, result: Any) -> _End | None:
        task.gave_output = False
        try:
            output = task.steps.send(result)
            while output is not None and not isinstance(output, Batched):
                self._send(task, output)
                task.gave_output = True
                output = next(task.steps)
        except StopIteration:
            return _End()
        except Exception as error:
            return _End(recover(error, task.device))
        task.waiting = output
        return None

    def _send(self, task: ScheduledSteps, output: Any) -> None:
        self._loop.call_soon_threadsafe(task.outputs.put_nowait, output)


@dataclass(eq=False)
class SessionTask(Generic[_T]):
    """A task pairs a running coroutine with the control that its model steps run under."""

    task: asyncio.Task[_T]
    control: JobControl

    def cancel(self) -> None:
        # The mark comes first: no further step may run while the task unwinds.
        self.control.cancelled = True
        if not self.task.cancelling():  # a second cancel would cut its cleaning up short
            self.task.cancel()


class SessionTasks:
    """The group starts a session's coroutines, whose steps all take one lock, and ends them."""

    def __init__(
        self, scheduler: Scheduler, session: str = "", cache_salt: str = "", adapter: str = ""
    ) -> None:
        self._scheduler, self._cache_salt, self._adapter = scheduler, cache_salt, adapter
        self._lock = SessionLock(session)
        self._jobs: set[SessionTask[Any]] = set()

    def start(
        self,
        run: Callable[[JobControl], Coroutine[Any, Any, _T]],
        deadline: float | None = None,
        max_wait: float = SPARE_TIME_MAX_WAIT,
    ) -> SessionTask[_T]:
        control = JobControl(
            self._lock, deadline, max_wait, cache_salt=self._cache_salt, adapter=self._adapter
        )
        job = SessionTask(asyncio.create_task(run(control)), control)
        self._jobs.add(job)
        job.task.add_done_callback(lambda _: self._jobs.discard(job))
        return job

    def expect_urgent(self) -> None:
        self._scheduler.expect_urgent()

    def set_paused(self, control: JobControl, paused: bool) -> None:
        if control.paused != paused:
            control.paused = paused
            self._scheduler.wake()

    async def close(self) -> None:
        """Cancels everything, and returns once no step of it is running or will run."""
        tasks = [job.task for job in self._jobs]
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._scheduler.settle(self._lock)


class CrashMarker:
    """The marker names the sessions being served, in a file that a parent reads after a crash."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._sessions: list[str] = []
        self._mutex = threading.Lock()
        if file:
            file.truncate(_MARKER_BYTES)
        self._page = mmap.mmap(file.fileno(), _MARKER_BYTES) if file else None

    @contextlib.contextmanager
    def working_for(self, sessions: Sequence[str]) -> Iterator[None]:
        with self._mutex:
            self._sessions += sessions
            self._write()
        try:
            yield
        finally:
            with self._mutex:
                for session in sessions:
                    self._sessions.remove(session)
                self._write()

    def _write(self) -> None:
        if self._page:
            report = CrashReport(self._sessions[:_MOST_MARKED_SESSIONS])
            self._page[:] = msgspec.json.encode(report).ljust(_MARKER_BYTES)
