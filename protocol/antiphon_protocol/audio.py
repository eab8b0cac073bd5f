"""The encodings that sound may have on a socket, all mono, and how channels become one."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import force_setattr

Encoding = Literal["audio/pcm", "audio/pcmu", "audio/pcma", "audio/pcm_f32le"]
Rate = Annotated[int, Meta(ge=8_000, le=192_000)]

# As the beta and duplex dialects call them.
NAMES: dict[str, Encoding] = {
    "pcm16": "audio/pcm",
    "g711_ulaw": "audio/pcmu",
    "g711_alaw": "audio/pcma",
    "pcm_f32le": "audio/pcm_f32le",
}
# These names are dealt out among the loaded voices in this order: lighter and deeper ones in turn.
OPENAI_VOICES = (
    *("alloy", "ash", "coral", "ballad", "marin", "cedar", "sage"),
    *("echo", "shimmer", "verse", "nova", "onyx", "fable"),
)
_WIDTHS = {"audio/pcm": 2, "audio/pcmu": 1, "audio/pcma": 1, "audio/pcm_f32le": 4}
_CORRELATED = 0.4
MIX_SECONDS = 0.25  # how often the channels are weighed again
MIX_FADE_SECONDS = 0.005  # from the old weights to the new, so that there is no click


class AudioFormat(Struct, frozen=True, forbid_unknown_fields=True):
    type: Encoding = "audio/pcm"
    rate: Rate | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.rate is UNSET and self.width > 1:  # G.711 is echoed with no rate
            force_setattr(self, "rate", 24_000)

    @property
    def hertz(self) -> int:
        return self.rate or 8_000

    @property
    def width(self) -> int:
        """Bytes in a sample."""
        return _WIDTHS[self.type]

    @property
    def name(self) -> str:
        return next(name for name, encoding in NAMES.items() if encoding == self.type)

    def seconds(self, size: int) -> float:
        return size / self.width / self.hertz


def mix_weights(covariance: Sequence[Sequence[float]], before: Sequence[float]) -> list[float]:
    """Returns each channel's weight in a mono mix in which none cancels another.

    A channel that opposes an earlier one is inverted; one that is like no other keeps its sign
    from `before`. The mix is as loud as the loudest channel, however many are silent.
    """
    levels = [math.sqrt(row[at]) for at, row in enumerate(covariance)]
    signs: list[float] = []
    for at, row in enumerate(covariance):
        likeness = (
            sign * row[other] / (levels[at] * levels[other] or 1)
            for other, sign in enumerate(signs)
        )
        closest = max(likeness, key=abs, default=0.0)
        signs.append(math.copysign(1, closest if abs(closest) > _CORRELATED else before[at]))
    power = sum(
        sign * other * each
        for sign, row in zip(signs, covariance, strict=True)
        for other, each in zip(signs, row, strict=True)
    )
    if power <= 0:
        return list(before)
    return [sign * min(1.0, max(levels) / math.sqrt(power)) for sign in signs]
