"""Where long speech is cut for the recogniser. Every time is an offset in samples at 16 kHz."""

import numpy as np

from antiphon_engine.listen.segmenter import samples
from antiphon_engine.listen.tape import Tape

LEAD_IN = samples(300)  # heard before speech, whatever padding the client asked to be told of
LONGEST_SEGMENT = samples(27_000)  # Whisper hears 30 s
TAPE_LENGTH = samples(32_000)  # the longest segment, with room to spare
SURE_SCORE = 0.9  # of the voice detector
_BREAKS = [
    (samples(length), samples(pause)) for length, pause in [(0, 1_500), (6_000, 150), (15_000, 0)]
]


def is_break(length: int, pause: int) -> bool:
    """A segment is closed at a pause. The longer it has grown, the shorter a pause will do."""
    return any(length >= least and pause >= needed for least, needed in _BREAKS)


def quietest(tape: Tape, end: int) -> int:
    """With no pause to cut at, take the quietest tenth of a second of the last eight."""
    start, tenth = end - samples(8_000), samples(100)
    energy = np.square(tape.read(start, end)).reshape(-1, tenth).sum(axis=1)
    return start + int(energy.argmin()) * tenth + tenth // 2
