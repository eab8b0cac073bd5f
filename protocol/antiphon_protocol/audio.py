"""The encodings that sound may have on a socket. All are mono."""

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
