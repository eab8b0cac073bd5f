"""A paged model keeps its cache between turns, pictures too, and its sessions decode together."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

import torch

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.hardware import capacity
from antiphon_engine.backends.llm.local_chat import Key, Prompt, Render, SharingRunner, Work
from antiphon_engine.backends.llm.paged.kv_cache import (
    PAGE,
    PagePool,
    PageTable,
    page_bytes,
    pages_for,
)
from antiphon_engine.backends.llm.paged.passes import Passes, Row
from antiphon_engine.backends.llm.prefix_cache import BLOCK, PrefixCache
from antiphon_engine.backends.llm.transformers_chat import TransformersModel, has_full_attention
from antiphon_engine.backends.llm.vision import encodings_of
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import PromptMessage
from antiphon_engine.scheduling.scheduler import Batched, JobControl

_log = logging.getLogger(__name__)

# Those that are tested against transformers' `generate`.
TEXT_KINDS = ("granite", "llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
VISION_KINDS = ("llava", "qwen3_vl", "qwen3_vl_moe", "smolvlm")
_SHARE_OF_FREE_MEMORY = 0.6  # the rest is for prompts, pictures, Whisper and the graphs
_HISTORIES_A_SESSION = 4  # it also has instructions, pictures and out-of-band responses


def suits(network: Any) -> bool:
    """Say whether a network can be paged. On a GPU, where it matters most, log why not."""
    if (cause := _obstacle(network.config)) and network.device.type == "cuda":
        _log.warning("Decoding one session at a time, without CUDA graphs: %s", cause)
    return cause is None


def _obstacle(config: Any) -> str | None:
    text = config.get_text_config()
    if config.model_type not in TEXT_KINDS + VISION_KINDS:
        return f"the architecture is {config.model_type}"
    if config.model_type == "llava" and text.model_type not in TEXT_KINDS:
        return f"the architecture is {text.model_type}"
    if not has_full_attention(config):
        return "some layers have a sliding window"
    if text.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        return "its rotary embedding changes with the context's length"
    if text._attn_implementation not in ("sdpa", "eager"):
        return f"its attention is {text._attn_implementation}"
    return None


class PagedModel(TransformersModel):
    def __post_init__(self) -> None:
        model, prompter, options = self.network, self.prompter, self.options
        histories = capacity(options) * _HISTORIES_A_SESSION
        wanted = pages_for(max(prompter.window, histories * self.history_tokens))
        room = int(hardware.free_bytes(model.device) * _SHARE_OF_FREE_MEMORY) // page_bytes(model)
        if not room:
            raise ValueError("its weights leave no memory for a context")
        self.pool = PagePool(model, min(wanted, room))
        if room * PAGE < prompter.window:
            prompter.window = room * PAGE
            self.history_tokens = min(self.history_tokens, prompter.window // 2)
        super().__post_init__()
        self.keeps_cache, self.prefixes = True, PrefixCache(options.prefix_cache_mib * 2**20)
        self.passes = Passes(model, self.pool)
        if self.device == "cuda" and not options.no_cuda_graphs:
            self.passes.record(hardware.GraphRecorder(), prompter.window)

    def runner(self) -> "PagedRunner":
        return PagedRunner(self)

    def prompt(
        self, messages: Sequence[PromptMessage], render: Render, *, for_gate: bool = False
    ) -> Work[Prompt]:
        """Make a prompt without the processor, which would resize every picture again each time."""
        prompt, pictures = Prompt(render(messages), []), pictures_in(messages)
        yield from self.vision.encode(pictures)
        spans = ((each, self.vision.layouts[each].keys) for each in pictures)
        prompt.add(self.prompter.encode(prompt.text), self.vision.picture_token, spans)
        return prompt

    def positions(self, prompt: Prompt) -> torch.Tensor:
        layouts, mark = self.vision.layouts, self.vision.picture_token
        grids = [row for each in prompt.pictures.values() for row in layouts[each].grid or ()]
        if not grids or mark is None:
            return torch.arange(len(prompt.keys))[None]
        ids = torch.tensor([prompt.tokens()])
        positions: torch.Tensor = self.network.base_model.get_rope_index(
            input_ids=ids, mm_token_type_ids=ids.eq(mark).int(), image_grid_thw=torch.tensor(grids)
        )[0]
        return positions


class PagedRunner(SharingRunner):
    def __init__(self, model: PagedModel) -> None:
        self._model, self._page_table = model, PageTable()
        self.keys = self._page_table.keys
        self._positions = torch.empty(0)  # the prompt's, for the rotary embedding
        self._position = 0  # the latest token's

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        return self._page_table.in_use()

    def can_cut(self, prompt: Prompt, at: int) -> bool:
        """Allow no cut inside a picture, since the network takes one whole."""
        return at >= len(prompt.keys) or at in prompt.pictures or isinstance(prompt.keys[at], int)

    def export(self, start: int) -> torch.Tensor:
        return self._block(start).clone()

    def restore(self, keys: Sequence[Key], blocks: Sequence[torch.Tensor]) -> None:
        self._model.pool.reserve(self._page_table, len(self.keys) + len(keys))
        for index, block in enumerate(blocks):
            self._block(len(self.keys) + index * BLOCK).copy_(block)
        self.keys += keys

    def _block(self, start: int) -> torch.Tensor:
        page, at = divmod(start, PAGE)
        return self._model.pool.stores[:, :, self._page_table.pages[page], at : at + BLOCK]

    def prepare(self, prompt: Prompt) -> Work[None]:
        self._positions = self._model.positions(prompt)
        yield from ()

    def keep(self, count: int) -> None:
        self._page_table.keep(count)

    def extend(
        self, prompt: Prompt, stop: int, batch: int, control: JobControl
    ) -> Work[torch.Tensor]:
        start = len(self.keys)
        self._model.pool.reserve(self._page_table, len(prompt.keys))
        pictures = [picture for at, picture in prompt.pictures.items() if start <= at < stop]
        logits = self._model.passes.read(
            self._page_table,
            prompt.tokens(start, stop),
            self._positions[..., start:stop],
            **(encodings_of(pictures) if pictures else {}),
        )
        self.keys += prompt.keys[start:stop]
        if stop < len(prompt.keys):
            yield None
        return logits

    def first_logits(self, prompt: Prompt, state: torch.Tensor, max_tokens: int) -> torch.Tensor:
        self._position = int(self._positions.max())
        return state

    def decode(self, token: int) -> Work[torch.Tensor]:
        self._position += 1
        self._model.pool.reserve(self._page_table, len(self.keys) + 1)
        row = Row(self._page_table, token, self._position)
        logits: torch.Tensor = yield Batched(self._model.passes.decode, row)
        return logits
