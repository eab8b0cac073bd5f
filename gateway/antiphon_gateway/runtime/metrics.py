"""Collects what `/metrics` tells Prometheus. No label holds a client's text."""

import typing
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from antiphon_gateway.conversation.state.outbox import Measure, Stage
from antiphon_gateway.engines.pool import EngineLink, EnginePool

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 30)
_OF_AN_ENGINE: dict[str, tuple[str, Callable[[EngineLink], float]]] = {
    "ready": ("1 if it takes new sessions", lambda engine: engine.is_open),
    "starts": ("How often it has become ready", lambda engine: engine.times_ready),
    "calls": ("This gateway's calls on it", lambda engine: engine.calls),
    "room": ("How many more calls it would take", lambda engine: engine.room),
    "tasks": ("Model work, running or queued", lambda e: e.status.tasks if e.status else 0),
    "step_seconds": ("The running step's age", lambda e: e.status.step_seconds if e.status else 0),
}


class Metrics:
    def __init__(self, key_names: Sequence[str] = ()) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def histogram(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(name, about, labels, "antiphon", registry=registry, buckets=_SECONDS)

        def counter(name: str, about: str, label: str, values: list[str]) -> Counter:
            made = Counter(name, about, [label], "antiphon", registry=registry)
            for value in values:  # or a rate would miss the first
                made.labels(value)
            return made

        wait = histogram("wait_seconds", "The wait for a response's first output", "stage")
        stalls = histogram("stall_seconds", "Gaps in which a listener had run out of sound")
        dropped = counter("dropped_frames", "Frames that were not judged", "reason", [])
        self._observers: dict[str, Callable[[float], None]] = {
            **{stage: wait.labels(stage).observe for stage in typing.get_args(Stage)},
            **{reason: dropped.labels(reason).inc for reason in ("unchanged", "superseded")},
            "stall": stalls.observe,
        }
        statuses = ["completed", "incomplete", "cancelled", "failed"]
        self.responses = counter("responses", "Responses that have ended", "status", statuses)
        self.calls = counter("call_attempts", "New calls", "outcome", ["admitted", "refused"])

        def of_keys(name: str, about: str) -> Counter:
            return counter(f"key_{name}", f"{about}, by the API key's name", "key", list(key_names))

        self.key_calls = of_keys("calls", "New calls")
        self.key_call_seconds = of_keys("call_seconds", "The length of calls that have ended")
        self.key_requests = of_keys("requests", "HTTP requests for a model's work")
        self.key_input_tokens = of_keys("input_tokens", "Tokens that responses have read")
        self.key_output_tokens = of_keys("output_tokens", "Tokens that responses have written")

    def observe(self, what: Measure, amount: float) -> None:
        self._observers[what](amount)

    def gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(name, about, namespace="antiphon", registry=self.registry).set_function(read)

    def follow(self, pool: EnginePool) -> None:
        self.gauge("waiting_sessions", "Sessions with no engine", lambda: pool.waiting_count)
        self.registry.register(_Engines(pool))


class _Engines(Collector):
    def __init__(self, pool: EnginePool) -> None:
        self._pool = pool

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, (about, read) in _OF_AN_ENGINE.items():
            family = GaugeMetricFamily(f"antiphon_engine_{name}", about, labels=["engine"])
            for engine in self._pool.engines:
                family.add_metric([engine.name], read(engine))
            yield family
