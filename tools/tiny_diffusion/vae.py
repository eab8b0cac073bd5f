"""Trains the VAE, and encodes video with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import clips
from .optimise import minimise

PICTURE_STEPS = 1000
PICTURE_BATCH = 16
CLIP_STEPS = 400
CLIP_BATCH = 8
LATENT_NOISE = 0.1


class _ShortConvolution(nn.Module):
    """Stands in for a causal convolution, without the weights that look at earlier frames."""

    def __init__(self, full: nn.Conv3d) -> None:
        super().__init__()
        self.frames = full.stride[0]
        self.weight = nn.Parameter(full.weight[:, :, -self.frames :].detach().clone())
        self.bias = full.bias

    def forward(self, video: Tensor, _earlier: Tensor | None = None) -> Tensor:
        if self.frames > 1:  # it halves time, and is handed one earlier frame before its own
            return functional.conv3d(video[:, :, 1:], self.weight, self.bias, (self.frames, 1, 1))
        pictures = video.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        margin = self.weight.shape[-1] // 2
        pictures = functional.conv2d(pictures, self.weight[:, :, 0], self.bias, padding=margin)
        return torch.unflatten(pictures, 0, (len(video), -1)).transpose(1, 2)


@contextmanager
def without_memory(vae: Any) -> Iterator[None]:
    """Makes each latent frame depend on its own pictures alone; on exit, the weights say the same.

    That takes a third of the work, and what is learnt on five frames then holds for any number.
    """
    swaps = [
        (name, module, _ShortConvolution(module))
        for name, module in vae.named_modules()
        if isinstance(module, nn.Conv3d) and module.kernel_size[0] > 1
    ]
    for name, _, short in swaps:
        vae.set_submodule(name, short)
    try:
        yield
    finally:
        for name, full, short in swaps:
            full.weight.data.zero_()
            full.weight.data[:, :, -short.frames :] = short.weight.data
            vae.set_submodule(name, full)


def train_vae(vae: Any) -> None:
    """Trains the VAE, and records the mean and spread of its latents in its configuration."""
    with without_memory(vae):
        _initialise(vae)
        # Separate pictures teach shapes faster than a clip's frames, which are much alike.
        minimise(
            "VAE, pictures",
            vae,
            lambda: _loss(vae, _random_frames(PICTURE_BATCH, 1)),
            PICTURE_STEPS,
            rate=8e-3,
        )
        minimise(
            "VAE, clips", vae, lambda: _loss(vae, _random_clips(CLIP_BATCH)), CLIP_STEPS, rate=4e-3
        )
        with torch.no_grad():
            latents = vae.encode(_random_clips(128)).latent_dist.mean
    # The mean picture is mostly background, so the spread is taken around each place's own mean.
    vae.register_to_config(
        latents_mean=latents.mean((0, 2, 3, 4)).tolist(),
        latents_std=latents.var((0, 2)).mean((1, 2)).sqrt().tolist(),
    )


@torch.no_grad()
def encode(vae: Any, video: Tensor) -> Tensor:
    """The latents of a video, scaled as the transformer sees them."""
    mean, spread = torch.tensor([vae.config.latents_mean, vae.config.latents_std])
    latents: Tensor = vae.encode(video).latent_dist.mean
    return torch.div(latents - mean.view(-1, 1, 1, 1), spread.view(-1, 1, 1, 1))


@torch.no_grad()
def _initialise(vae: Any) -> None:
    """Starts from the background, and from averaging and repeating frames in time."""
    vae.decoder.conv_out.weight.mul_(0.1)
    vae.decoder.conv_out.bias.fill_(2 * clips.BACKGROUND - 1)
    for name, module in vae.named_modules():
        if name.endswith("time_conv"):
            outputs, inputs = module.weight.shape[:2]
            identity = torch.eye(inputs).repeat(outputs // inputs, 1)
            module.weight.copy_(identity[..., None, None, None] / module.frames)
            module.bias.zero_()


def _random_frames(count: int, length: int) -> Tensor:
    looks = clips.random_looks(count), clips.random_looks(count)
    scenes = clips.random_scenes(*looks, stray=torch.rand(count) < 0.25)
    start = torch.randint(clips.CHUNK_FRAMES - length + 1, (count, 1))
    return clips.draw(scenes, start + torch.arange(length))


def _random_clips(count: int) -> Tensor:
    """Five frames each: one that is coded alone, then four in a row from another scene."""
    return torch.cat([_random_frames(count, 1), _random_frames(count, 4)], dim=2)


def _loss(vae: Any, video: Tensor) -> Tensor:
    posterior = vae.encode(video).latent_dist
    # Noise teaches the decoder to forgive the transformer's errors. It is added here, so the
    # posterior's own is trained to be slight.
    latents = posterior.mean + LATENT_NOISE * torch.randn_like(posterior.mean)
    error = vae.decode(latents).sample - video
    loss: Tensor = (
        error.square().mean()
        + 0.05 * error.mean((3, 4)).abs().mean()  # a tint would flicker at each chunk's edge
        + 0.001 * posterior.mean.square().mean()
        + 0.0002 * (posterior.logvar + 8).abs().mean()
    )
    if video.shape[2] > 1:
        # Without this, the four frames of a latent come out alike and the motion is jerky.
        loss = loss + 6 * error[:, :, 1:].diff(dim=2).square().mean()
    return loss
