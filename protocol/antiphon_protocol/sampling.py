"""How a picture or a video is to be drawn. Every surface that draws reads these same fields."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError, form

Prompt = Annotated[str, Meta(max_length=limits.PROMPT_CHARS)]
Side = Annotated[int, Meta(ge=limits.SHORTEST_SIDE, le=limits.LONGEST_SIDE)]
Steps = Annotated[int, Meta(ge=1, le=limits.DENOISING_STEPS)]
Fps = Annotated[float, Meta(ge=1, le=limits.VIDEO_FPS)]
Transition = Annotated[int, Meta(ge=0, le=limits.TRANSITION_CHUNKS)]
_Scale = Annotated[float, Meta(ge=0, le=20)]


class Lora(Struct):
    """One that the operator has loaded. No path from a client is ever opened."""

    name: Annotated[str, Meta(max_length=limits.NAME_CHARS)]
    scale: Annotated[float, Meta(ge=-10, le=10)] = 1.0


class Sampling(Struct, kw_only=True, omit_defaults=True):
    """Null leaves a field to the pipeline. One that a pipeline does not take has no effect."""

    size: (
        Annotated[
            str, form(r"\A(auto|[0-9]{1,6}[xX][0-9]{1,6})\Z", "auto, or a size such as 640x384")
        ]
        | None
    ) = None
    width: Side | None = None
    height: Side | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    negative_prompt: Prompt | None = None
    num_inference_steps: Steps | None = None
    guidance_scale: _Scale | None = None
    guidance_scale_2: _Scale | None = None
    true_cfg_scale: _Scale | None = None
    strength: Annotated[float, Meta(gt=0, le=1)] | None = None
    flow_shift: Annotated[float, Meta(gt=0, le=100)] | None = None
    lora: Lora | None = None
    pyramid_num_inference_steps_list: (
        Annotated[list[Steps], Meta(min_length=1, max_length=4)] | None
    ) = None
    is_amplify_first_chunk: bool | None = None
    use_zero_init: bool | None = None
    zero_steps: Annotated[int, Meta(ge=0, le=limits.DENOISING_STEPS)] | None = None

    def given(self) -> dict[str, Any]:
        """These fields alone, of a body that has others too."""
        values = ((name, getattr(self, name)) for name in Sampling.__struct_fields__)
        return {name: value for name, value in values if value is not None}


class Encoding(Struct, frozen=True):
    format: Literal["png", "jpeg", "webp"] = "png"
    quality: int = 100


def require_words(prompt: str, param: str = "prompt") -> None:
    if not prompt.strip():
        raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: It is blank.", param)


def filled(fields: dict[str, Any], *fallbacks: dict[str, Any] | None) -> dict[str, Any]:
    """vLLM-Omni's clients may put a field in one of several objects. The first to have it wins."""
    sources = reversed([fields, *filter(None, fallbacks)])
    return {name: value for each in sources for name, value in each.items() if value is not None}


def sized(given: Sampling, most_pixels: int) -> Sampling:
    """With `size` as a width and a height, or with neither if the size is left open."""
    sampling = msgspec.structs.replace(Sampling(**given.given()), size=None)
    param, width, height = "width", given.width, given.height
    if given.size not in (None, "auto"):
        param, (width, height) = "size", map(int, str(given.size).lower().split("x"))
    if width is None and height is None:
        return sampling
    if width is None or height is None:
        param = "width" if width is None else "height"
        raise RequestError(ErrorCode.MISSING_PARAMETER, f"{param}: Give both sides.", param)
    least, most = limits.SHORTEST_SIDE, limits.LONGEST_SIDE
    if min(width, height) < least or max(width, height) > most or width * height > most_pixels:
        limit = f"{least} to {most} pixels a side, and {most_pixels} in all"
        message = f"{param}: It is {width} by {height}, and the limit is {limit}."
        raise RequestError(ErrorCode.INVALID_VALUE, message, param)
    return msgspec.structs.replace(sampling, width=width, height=height)
