"""How a reply's tokens are picked."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

HIGHEST_TEMPERATURE = 2.0

_Share = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]


class Decoding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The sampling fields of a chat request. Null leaves a field to the model's own settings."""

    temperature: Annotated[float, Meta(ge=0, le=HIGHEST_TEMPERATURE)] | None = None
    top_p: _Share | None = None
    top_k: Annotated[int, Meta(ge=-1, le=2**31 - 1)] | None = None  # 0 and -1 set no limit
    min_p: _Share | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None  # -1 is no seed
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None

    def given(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        if self.seed == -1:
            del fields["seed"]
        return fields


MODELS_OWN = Decoding()
GREEDY = Decoding(temperature=0)
