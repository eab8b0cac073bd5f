"""Declares the records of what callers saw. Every time is in seconds."""

from msgspec import Struct


class Turn(Struct):
    at: float  # of its last sample of speech, from the start of the round
    words: str | None
    heard: str | None = None
    wait: float | None = None  # from then to the first audible sample; None if it only cut in
    cut_in: bool = False  # an answer sounded before the turn had ended
    stalls: list[float] = []
    stages: dict[str, float] = {}  # Antiphon's own account of the wait
    false_stop: bool = False  # its answer was stopped with nobody speaking


class Samples(Struct):
    admitted: int = 0
    refusals: list[float] = []  # how long each took
    failures: list[str] = []
    turns: list[Turn] = []
    stops: list[float] = []
    gate_lags: list[float] = []
    steer_lags: list[float] = []
    video_stalls: list[float] = []  # one for each chunk: how late it was
    timing_errors: list[float] = []
    refusal_causes: list[str] = []
    holds: int = 0  # labelled pauses after which the speaker went on
    cut_offs: int = 0  # turns that the server ended too soon
    silences: list[float] = []  # from the true end of a labelled turn to the server's

    def __add__(self, other: "Samples") -> "Samples":
        names = self.__struct_fields__
        return Samples(*(getattr(self, name) + getattr(other, name) for name in names))
