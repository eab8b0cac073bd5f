"""Makes video in chunks with Helios, plain or pyramid.

Each chunk is one call of diffusers' own pipeline, which is given the history so far. So the frames
are those of one long call, whose memory would grow, and no denoising loop is written twice.
"""

from collections.abc import Mapping
from typing import Any

import torch
from PIL.Image import Image

from antiphon_engine.backends.diffusion.families import Arguments, Family
from antiphon_protocol.errors import ErrorCode, RequestError

_LATENT_FRAMES = 9
_STEPS = "pyramid_num_inference_steps_list"
_DISTILLED = {_STEPS: [2, 2, 2], "guidance_scale": 1.0, "is_amplify_first_chunk": True}


def _chunk_frames(pipeline: Any) -> int:
    return (_LATENT_FRAMES - 1) * int(pipeline.vae_scale_factor_temporal) + 1


def _stages(pipeline: Any) -> int:
    return pipeline.scheduler.config.stages if "Pyramid" in type(pipeline).__name__ else 1


def _side_multiple(pipeline: Any) -> int:
    patch: int = pipeline.vae_scale_factor_spatial * pipeline.transformer.config.patch_size[1]
    return max(16, patch << (_stages(pipeline) - 1))


def _mend_block_noise(pipeline: Any) -> None:
    """Nudges gamma off 1/3, where the covariance is singular and some CPUs cannot factor it."""
    try:
        pipeline.sample_block_noise(1, 1, 1, 2, 2, device=pipeline._execution_device)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        pipeline.scheduler.register_to_config(gamma=pipeline.scheduler.config.gamma - 1e-6)


class _Video:
    def __init__(self, pipeline: Any, arguments: Arguments, picture: Image | None) -> None:
        self._pipeline, self._picture = pipeline, picture
        self._arguments = dict(arguments)
        self._negative = self._arguments.pop("negative_prompt", "")
        self._embeddings: dict[str, torch.Tensor] = {}
        self._history: Arguments = {}
        if (stages := _stages(pipeline)) > 1:
            self._fit_steps(stages)

    def chunk(self, blend: Mapping[str, float]) -> torch.Tensor:
        pipeline, seen = self._pipeline, {}
        if _stages(pipeline) > 1:
            _mend_block_noise(pipeline)
        is_guided = self._arguments.get("guidance_scale", 2) > 1
        texts = [*blend, self._negative] if is_guided else blend
        self._embeddings = {text: self._embedding(text) for text in texts}
        weighted = [self._embeddings[text] * weight for text, weight in blend.items()]

        def keep_latents(_: Any, step: int, time: Any, tensors: Arguments) -> Arguments:
            seen.update(tensors)
            return {}

        arguments = self._arguments | (self._history or {"image": self._picture})
        with pipeline.transformer.register_forward_pre_hook(
            lambda _, __, given: seen.update(given), with_kwargs=True
        ):
            frames: torch.Tensor = pipeline(
                **arguments | {"num_frames": _chunk_frames(pipeline), "output_type": "pt"},
                prompt_embeds=sum(weighted[1:], weighted[0]),
                negative_prompt_embeds=self._embeddings[self._negative] if is_guided else None,
                callback_on_step_end=keep_latents,
            ).frames[0]
        self._remember(seen)
        return frames

    def _remember(self, seen: Arguments) -> None:
        """Keeps the history for the next chunk. The short one begins with the first frame."""
        long, mid, short = (seen[f"latents_history_{span}"] for span in ("long", "mid", "short"))
        latents, past = seen["latents"], [long, mid, short[:, :, 1:]]
        length = sum(each.shape[2] for each in past)
        self._history = {
            "image_latents": (short if self._history or self._picture else latents)[:, :, :1],
            "video_latents": torch.cat([*past, latents], dim=2)[:, :, -length:],
            "add_noise_to_image_latents": False,
            "add_noise_to_video_latents": False,
        }
        self._arguments.pop("is_amplify_first_chunk", None)

    def _embedding(self, text: str) -> torch.Tensor:
        if text in self._embeddings:
            return self._embeddings[text]
        length = self._arguments.get("max_sequence_length", 512)
        embedding: torch.Tensor = self._pipeline.encode_prompt(
            text, do_classifier_free_guidance=False, max_sequence_length=length
        )[0]
        return embedding

    def _fit_steps(self, stages: int) -> None:
        if steps := self._arguments.pop("num_inference_steps", None):
            self._arguments.setdefault(_STEPS, [max(1, steps // stages)] * stages)
        if self._pipeline.config.is_distilled:
            self._arguments = _DISTILLED | self._arguments
        if len(self._arguments.get(_STEPS) or range(stages)) != stages:
            message = f"{_STEPS}: The pipeline has {stages} stages, so give as many counts."
            raise RequestError(ErrorCode.INVALID_VALUE, message)


FAMILY = Family(("HeliosPipeline", "HeliosPyramidPipeline"), _chunk_frames, _side_multiple, _Video)
