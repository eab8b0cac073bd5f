"""A paged model keeps its cache between turns, pictures too, and its sessions decode together."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.cuda_graphs import GraphRecorder
from antiphon_engine.backends.llm.local_chat import Key, Prompt, Render, SharingRunner, Work
from antiphon_engine.backends.llm.paged.kv_cache import (
    PAGE,
    PagePool,
    PageTable,
    page_bytes,
    pages_for,
)
from antiphon_engine.backends.llm.paged.passes import Passes, Row, Slice
from antiphon_engine.backends.llm.prefix_cache import BLOCK, PrefixCache
from antiphon_engine.backends.llm.transformers_chat import TransformersModel, has_full_attention
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import PromptMessage
from antiphon_engine.scheduling.scheduler import Batched, JobControl, batch_size

_log = logging.getLogger(__name__)

# Those that are tested against transformers' `generate`.
TEXT_KINDS = ("granite", "llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3")
VISION_KINDS = ("llava", "qwen3_vl", "qwen3_vl_moe", "smolvlm")
_HISTORIES_A_SESSION = 4  # it also has instructions, pictures and out-of-band responses
_FIRST_MODELS_SHARE = 0.1  # of the room, for a vision model, whose contexts are short
_PICTURES_A_PASS = 8
_PASS_TOKENS, _SHORT_SLICE = 4_096, 64  # of the prompts that are read together, with padding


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


@contextlib.contextmanager
def _capturable_experts(network: Any) -> Iterator[None]:
    """Where torch has no kernel for a grouped product, it asks the card for each group's size."""
    text = network.config.get_text_config()
    has_kernel = torch.cuda.get_device_capability()[0] in (9, 10)
    if "moe" not in text.model_type or (has_kernel and network.dtype == torch.bfloat16):
        yield
        return
    usual = text._experts_implementation
    network.set_experts_implementation("batched_mm")
    try:
        yield
    finally:
        network.set_experts_implementation(usual)


class PagedModel(TransformersModel):
    def __post_init__(self) -> None:
        model, prompter, options = self.network, self.prompter, self.options
        histories = hardware.capacity(options) * _HISTORIES_A_SESSION
        wanted = pages_for(max(prompter.window, histories * self.history_tokens))
        share = 1 if self.is_last else _FIRST_MODELS_SHARE
        room = int(hardware.cache_room(options, model.device) * share) // page_bytes(model)
        if not room:
            raise ValueError("its weights leave no memory for a context")
        self.pool = PagePool(model, min(wanted, room))
        if room * PAGE < prompter.window:
            prompter.window = room * PAGE
            self.history_tokens = min(self.history_tokens, prompter.window // 2)
        super().__post_init__()
        # On a small card, copies of prompts must not take the memory that passes work in.
        spare = min(options.prefix_cache_mib * 2**20, room * page_bytes(model) // 8)
        kept = spare if self.device == "cuda" else options.prefix_cache_mib * 2**20
        self.keeps_cache, self.prefixes = True, PrefixCache(kept)
        self.passes = Passes(model, self.pool)
        self.is_parallel = hardware.is_parallel(self.device)
        self.vision.batch = _PICTURES_A_PASS if self.is_parallel else 1
        if self.device == "cuda" and not options.no_cuda_graphs:
            with _capturable_experts(model):
                self.passes.record(GraphRecorder(), prompter.window)

    def _cache_tokens(self) -> int:
        return self.pool.pages * PAGE

    def score_uncached(self, *_: Any) -> None:
        """The gate reads through the cache, so that a window of frames is read only once."""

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
        model, start = self._model, len(self.keys)
        model.pool.reserve(self._page_table, len(prompt.keys))
        part = Slice(
            self._page_table,
            prompt.keys[start:stop],
            prompt.tokens(start, stop),
            self._positions[..., start:stop],
            [picture for at, picture in prompt.pictures.items() if start <= at < stop],
        )
        most = batch_size(stop - start, _PASS_TOKENS, _SHORT_SLICE) if model.is_parallel else 1
        logits: torch.Tensor = yield Batched(model.passes.read, part, most)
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
