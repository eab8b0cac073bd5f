"""Draws pictures and videos with a loaded pipeline, for the diffuse loop."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import diffusers
import torch
from PIL import Image

from antiphon_engine.backends.diffusion.families import Arguments, ChunkGenerator, Family, family_of
from antiphon_engine.backends.diffusion.setup import Setup, parameters
from antiphon_engine.backends.diffusion.stepping import Stepper
from antiphon_engine.media.pictures import shrunk
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler
from antiphon_engine.util import Pixels
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.sampling import Sampling

_T = TypeVar("_T")
_Size = tuple[int, int]
_STEPS = "num_inference_steps"


class Pipeline:
    def __init__(self, setup: Setup, scheduler: Scheduler) -> None:
        self._setup, self._pipeline = setup, (pipeline := setup.pipeline)
        self._family, self._noise_schedule = family_of(pipeline), pipeline.scheduler
        self._stepper = Stepper(pipeline, scheduler, setup.device)
        # Pictures queue here first, so that a video's chunk waits behind one of them at most.
        self._picture_lock = asyncio.Lock()
        self.info = link.DiffusionInfo(setup.name, setup.most_pixels, loras=setup.named_loras)
        accepted = parameters(pipeline)
        self.info.negative_prompts = "negative_prompt" in accepted
        if self._family:
            frames = self._family.chunk_frames(pipeline), accepted["num_frames"]
            self.info.video, self.info.edits = link.VideoInfo(*frames), "image" in accepted
            return
        if "num_frames" in accepted or "prompt" not in accepted:
            kind = type(pipeline).__name__
            raise ValueError(f"a {kind} is neither a text-to-image pipeline nor a Helios")
        self._editor = self._variant("image", diffusers.AutoPipelineForImage2Image)
        self._inpainter = self._variant("mask_image", diffusers.AutoPipelineForInpainting)
        self.info.edits, self.info.masks = bool(self._editor), bool(self._inpainter)

    async def draw(
        self,
        prompt: str,
        sampling: Sampling,
        picture: Image.Image | None,
        mask: Image.Image | None,
        control: JobControl,
    ) -> Image.Image:
        size = self._size(sampling, picture)

        def call() -> Image.Image:
            if self._family:
                chunks = self._chunk_generator(self._family, sampling, size, picture)
                image = Image.fromarray(_pixels(chunks.chunk({prompt: 1.0})[-1:])[0])
            else:
                image = self._picture(prompt, self._arguments(sampling, size), picture, mask)
            image = image.resize(size or image.size, Image.Resampling.LANCZOS)
            if picture and mask:  # the autoencoder alters the rest a little too
                fitted = picture.resize(image.size), mask.convert("L").resize(image.size)
                return Image.composite(image, *fitted)
            return image

        async with self._picture_lock:
            return await self._run(call, sampling, control)

    def film(self, sampling: Sampling, picture: Image.Image | None) -> "_Video":
        size = self._size(sampling, None)
        assert self._family and size
        begin = partial(self._chunk_generator, self._family, sampling, size, picture)
        return _Video(size, begin, lambda call, control: self._run(call, sampling, control))

    def _chunk_generator(
        self, family: Family, sampling: Sampling, size: _Size | None, picture: Image.Image | None
    ) -> ChunkGenerator:
        pipeline = self._pipeline
        arguments = _rounded(self._arguments(sampling, size), family.side_multiple(pipeline))
        return family.chunk_generator(pipeline, _accepted(pipeline, arguments, _STEPS), picture)

    def _picture(
        self,
        prompt: str,
        arguments: Arguments,
        picture: Image.Image | None,
        mask: Image.Image | None,
    ) -> Image.Image:
        pipeline = self._inpainter if mask else self._editor if picture else self._pipeline
        pipeline.scheduler = self._pipeline.scheduler
        arguments = _rounded(arguments, max(8, 2 * getattr(pipeline, "vae_scale_factor", 8)))
        for name, given in (("image", picture), ("mask_image", mask)):
            if given:
                arguments[name] = given.resize((arguments["width"], arguments["height"]))
        if "width" in arguments:  # or Flux Kontext would draw a megapixel
            arguments.setdefault("max_area", arguments["width"] * arguments["height"])
        arguments = _with_a_step(pipeline, _accepted(pipeline, arguments))
        # A sibling does not tell the cache which pass is which.
        with contextlib.nullcontext() if pipeline is self._pipeline else self._setup.uncached():
            image: Image.Image = pipeline(prompt=prompt, **arguments).images[0]
        return image

    async def _run(self, call: Callable[[], _T], sampling: Sampling, control: JobControl) -> _T:
        def adapted() -> _T:
            self._setup.use_lora(sampling.lora)
            schedule = self._noise_schedule
            names = [name for name in ("flow_shift", "shift") if name in schedule.config]
            shift = sampling.flow_shift or self._setup.defaults.get("flow_shift")
            if shift and names and not schedule.config.get("use_dynamic_shifting"):
                schedule = schedule.from_config(schedule.config, **{names[0]: shift})
            self._pipeline.scheduler = schedule
            try:
                return call()
            except ValueError as error:  # how diffusers refuses an argument
                message = f"The pipeline refuses these settings: {str(error)[:300]}"
                raise RequestError(ErrorCode.INVALID_VALUE, message) from None

        return await self._stepper.run(adapted, control)

    def _size(self, sampling: Sampling, picture: Image.Image | None) -> _Size | None:
        """Returns the size of the result, or None if only the pipeline knows."""
        if sampling.width and sampling.height:
            return sampling.width, sampling.height
        if picture:
            (fitted,) = shrunk([picture.copy()], self._setup.most_pixels)
            return fitted.size
        known = parameters(self._pipeline)
        width, height = map((known | self._setup.defaults).get, ("width", "height"))
        return (width, height) if width and height else None

    def _arguments(self, sampling: Sampling, size: _Size | None) -> Arguments:
        generator = torch.Generator(self._setup.device).manual_seed((sampling.seed or 0) % 2**64)
        defaults = dict(self._setup.defaults)
        if sampling.num_inference_steps:
            defaults.pop("pyramid_num_inference_steps_list", None)
        arguments = defaults | sampling.given() | {"generator": generator}
        if self._setup.one_size:
            size = self._setup.defaults["width"], self._setup.defaults["height"]
        return arguments | ({"width": size[0], "height": size[1]} if size else {})

    def _variant(self, argument: str, auto: Any) -> Any:
        """Returns a pipeline with the same weights that takes this argument, if there is one."""
        if argument in parameters(self._pipeline):
            return self._pipeline
        with contextlib.suppress(ValueError):
            variant = auto.from_pipe(self._pipeline)
            variant.set_progress_bar_config(disable=True)
            return variant
        return None


class _Video:
    def __init__(
        self, size: _Size, begin: Callable[[], ChunkGenerator], run: Callable[..., Any]
    ) -> None:
        self.size, self._begin, self._run = size, begin, run
        self._chunks: ChunkGenerator | None = None

    async def chunk(self, blend: Mapping[str, float], control: JobControl) -> Pixels:
        def call() -> Pixels:
            self._chunks = self._chunks or self._begin()
            return _pixels(self._chunks.chunk(blend))

        pixels: Pixels = await self._run(call, control)
        return pixels


def _with_a_step(pipeline: Any, arguments: Arguments) -> Arguments:
    """Adds steps if an edit's share of them, which is `strength`, would round down to none."""
    strength, steps = map((parameters(pipeline) | arguments).get, ("strength", _STEPS))
    if strength and steps and steps * strength < 1:
        return arguments | {_STEPS: min(math.ceil(1 / strength), limits.DENOISING_STEPS)}
    return arguments


def _accepted(pipeline: Any, arguments: Arguments, *also: str) -> Arguments:
    names = {*parameters(pipeline), *also}
    return {name: value for name, value in arguments.items() if name in names}


def _rounded(arguments: Arguments, multiple: int) -> Arguments:
    """Rounds up to a size that the model can draw. The result is scaled back."""
    sides = arguments.keys() & {"width", "height"}
    return arguments | {side: -(-arguments[side] // multiple) * multiple for side in sides}


def _pixels(frames: torch.Tensor) -> Pixels:
    levels = (frames.float() * 255).round().to(torch.uint8)
    pixels: Pixels = levels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    return pixels
