"""Refuses what the engine has no model for, and names the flag that would load one."""

from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.sampling import Sampling, sized


def require_sight(sees: bool, param: str) -> None:
    if not sees:
        message = f"{param}: The served model reads text only; serve a vision model with --model."
        raise RequestError(ErrorCode.UNSUPPORTED_CONTENT, message, param)


def require_language(engine: link.EngineInfo) -> None:
    if engine.only_draws:
        message = (
            "This server only draws. To chat, listen and speak too, give --model a chat model, "
            "and --diffusion the pipeline."
        )
        raise RequestError(ErrorCode.MODEL_NOT_LOADED, message)


def require_diffusion(engine: link.EngineInfo) -> link.DiffusionInfo:
    if engine.diffusion is None:
        message = "No diffusion model is loaded; start the server with --diffusion MODEL."
        raise RequestError(ErrorCode.MODEL_NOT_LOADED, message)
    return engine.diffusion


def drawable(
    given: Sampling, pipeline: link.DiffusionInfo, most_pixels: int | None = None
) -> Sampling:
    if given.lora and given.lora.name not in pipeline.loras:
        message = "lora.name: It is not loaded; load it with --diffusion-lora NAME=ADAPTER."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "lora.name")
    return sized(given, min(pipeline.most_pixels, most_pixels or pipeline.most_pixels))
