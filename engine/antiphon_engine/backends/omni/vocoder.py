"""The vocoder turns codes into sound in chunks, which join into what one pass would give."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from antiphon_engine.util import Floats

# In frames of 80 ms. A chunk is as long as all before it, so those have not played out meanwhile.
_FIRST_CHUNK, _LONGEST_CHUNK = 2, 8


class Vocoder:
    """A vocoder serves one passage. Its transformer has a cache; its convolutions reread frames."""

    def __init__(self, network: Any) -> None:
        self._network, self._reach = network, _reach(network)
        self._cache = transformers.DynamicCache(config=network.config)
        self._recent = network.code_embedding.weight[None, :0]  # the transformer's last outputs
        self._frames_done = self._samples_sent = 0
        self.waiting: list[torch.Tensor] = []  # the codes of each frame

    @property
    def has_chunk(self) -> bool:
        return len(self.waiting) >= min(max(self._frames_done, _FIRST_CHUNK), _LONGEST_CHUNK)

    def decode(self) -> Floats:
        network, codes = self._network, torch.stack(self.waiting, dim=1)[None]
        new = network.pre_transformer(
            inputs_embeds=network.code_embedding(codes + network.code_offset).mean(1),
            cache=self._cache,
            use_cache=True,
        ).last_hidden_state
        start = (self._frames_done - self._recent.shape[1]) * int(network.total_upsample)
        frames = torch.cat([self._recent, new], dim=1)
        wave = frames.transpose(1, 2)
        for block in _blocks(network):
            wave = block(wave)
        # The end of the last frame is missing, since it depends on the next. Counting in samples
        # lets the next chunk supply it.
        samples: Floats = (
            wave[0, 0, self._samples_sent - start :].clamp(-1, 1).float().cpu().numpy()
        )
        self._frames_done += len(self.waiting)
        self._samples_sent += len(samples)
        self._recent, self.waiting = frames[:, -self._reach :], []
        return samples


def _blocks(network: Any) -> Iterator[torch.nn.Module]:
    return itertools.chain(*network.upsample, network.decoder)


def _reach(network: Any) -> int:
    """Return how many earlier frames the samples of a chunk depend on."""
    frames, steps_in_a_frame = 1.0, 1  # it begins within the frame before
    for module in (each for block in _blocks(network) for each in block.modules()):
        if isinstance(module, torch.nn.ConvTranspose1d):
            steps_in_a_frame *= module.stride[0]
        elif isinstance(module, torch.nn.Conv1d):
            frames += (module.kernel_size[0] - 1) * module.dilation[0] / steps_in_a_frame
    return math.ceil(frames)
