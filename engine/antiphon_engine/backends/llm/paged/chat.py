"""Chat on the pool: the cache is kept between turns, pictures too, and sessions decode together."""

import logging
import weakref
from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.hardware import capacity
from antiphon_engine.backends.llm.paged.kv_cache import (
    PAGE,
    PagePool,
    PageTable,
    page_bytes,
    pages_for,
)
from antiphon_engine.backends.llm.paged.passes import Passes, Row
from antiphon_engine.backends.llm.sampler import Sampler
from antiphon_engine.backends.llm.torch_decoding import constrained, has_full_attention
from antiphon_engine.backends.llm.transformers_chat import TransformersChat, TransformersModel
from antiphon_engine.backends.llm.vision import encodings_of
from antiphon_engine.backends.prompt.template import Prompter, pictures_in
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    DecodeOptions,
    Picture,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.scheduling.scheduler import Batched, Scheduler, Steps
from antiphon_engine.util import shared_prefix
from antiphon_protocol.process.options import ModelOptions

_log = logging.getLogger(__name__)

# Those that are tested against transformers' `generate`.
TEXT_KINDS = ("granite", "llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
VISION_KINDS = ("llava", "qwen3_vl", "qwen3_vl_moe", "smolvlm")
_SHARE_OF_FREE_MEMORY = 0.6  # the rest is for prompts, pictures, Whisper and the graphs
_HISTORIES_A_SESSION = 4  # it also has instructions, pictures and out-of-band responses


def suits(network: Any) -> bool:
    """On a GPU, where it matters most, this logs why not."""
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


@dataclass(frozen=True)
class _Prompt:
    tokens: list[int]
    positions: torch.Tensor
    labels: list[Hashable]  # a token, or a picture and a place in it
    pictures: dict[int, Picture]  # by the place where each starts

    def can_cut(self, at: int) -> bool:
        """The network takes a picture whole."""
        return at >= len(self.labels) or at in self.pictures or isinstance(self.labels[at], int)


class PagedModel(TransformersModel):
    def __init__(
        self,
        model: Any,
        processor: Any,
        prompter: Prompter,
        history_tokens: int,
        scheduler: Scheduler,
        options: ModelOptions,
    ) -> None:
        histories = capacity(options) * _HISTORIES_A_SESSION
        wanted = pages_for(max(prompter.window, histories * history_tokens))
        room = int(hardware.free_bytes(model.device) * _SHARE_OF_FREE_MEMORY) // page_bytes(model)
        if not room:
            raise ValueError("its weights leave no memory for a context")
        self.pool = PagePool(model, min(wanted, room))
        if room * PAGE < prompter.window:
            prompter.window = room * PAGE
            history_tokens = min(history_tokens, prompter.window // 2)
        super().__init__(model, processor, prompter, history_tokens, scheduler)
        self.passes = Passes(model, self.pool)
        if model.device.type == "cuda" and not options.no_cuda_graphs:
            self.passes.record(hardware.GraphRecorder(), prompter.window)

    def open(self) -> "PagedChat":
        return PagedChat(self)

    def prompt(self, text: str, pictures: Sequence[Picture]) -> Generator[None, Any, _Prompt]:
        """The processor is not called: it would resize every picture again, for every prompt."""
        yield from self._vision.encode(pictures)
        mark, waiting = self.picture_token, list(pictures)
        tokens: list[int] = []
        labels: list[Hashable] = []
        starts: dict[int, Picture] = {}
        for token in self.prompter.encode(text):
            if token == mark and waiting:
                starts[len(tokens)] = picture = waiting.pop(0)
                tokens += (own := self._vision.layouts[picture].tokens)
                labels += [(weakref.ref(picture), at) for at in range(len(own))]
            else:
                tokens.append(token)
                labels.append(token)
        self.prompter.room_after(len(tokens))
        return _Prompt(tokens, self._positions(tokens, pictures), labels, starts)

    def _positions(self, tokens: list[int], pictures: Sequence[Picture]) -> torch.Tensor:
        grids = [row for each in pictures for row in self._vision.layouts[each].grid or ()]
        if not grids or self.picture_token is None:
            return torch.arange(len(tokens))[None]
        ids = torch.tensor([tokens])
        positions: torch.Tensor = self.network.base_model.get_rope_index(
            input_ids=ids,
            mm_token_type_ids=ids.eq(self.picture_token).int(),
            image_grid_thw=torch.tensor(grids),
        )[0]
        return positions


class PagedChat(TransformersChat):
    _model: PagedModel

    def __init__(self, model: PagedModel) -> None:
        super().__init__(model)
        self._page_table = PageTable()

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        async for _ in self._model.stream(self._prefill(messages, decode_options), control):
            pass

    def _prefill(
        self, messages: Sequence[PromptMessage], decode_options: DecodeOptions
    ) -> Steps[None]:
        text = self._model.prompter.render_unfinished(messages, decode_options)
        prompt = yield from self._model.prompt(text, pictures_in(messages))
        with self._page_table.in_use():
            self._keep_shared(prompt, len(prompt.labels))
            yield from self._fill(prompt)

    def _generate(
        self, messages: Sequence[PromptMessage], max_tokens: int, decode_options: DecodeOptions
    ) -> Steps[PromptRead | Token]:
        model, page_table = self._model, self._page_table
        text = model.prompter.render(messages, decode_options)
        prompt = yield from model.prompt(text, pictures_in(messages))
        size, position = len(prompt.labels), int(prompt.positions.max())
        with page_table.in_use():
            kept = self._keep_shared(prompt, size - 1)  # the last must run, for its logits
            seen = [token == model.picture_token for token in prompt.tokens]
            yield PromptRead(size, sum(seen), kept, sum(seen[:kept]))

            logits = yield from self._fill(prompt)
            most = min(max_tokens, model.prompter.room_after(size))
            detokenizer = model.detokenizers.open(text, most, decode_options)
            sampler = Sampler(detokenizer.settings, prompt.labels)
            while True:
                token = sampler.pick(constrained(logits, detokenizer))
                yield detokenizer.write(token)
                if detokenizer.finished:
                    return
                position += 1
                model.pool.reserve(page_table, len(page_table.labels) + 1)
                logits = yield Batched(model.passes.decode, Row(page_table, token, position))

    def _keep_shared(self, prompt: _Prompt, most: int) -> int:
        kept = min(most, shared_prefix(self._page_table.labels, prompt.labels))
        while not prompt.can_cut(kept):
            kept -= 1
        self._page_table.keep(kept)
        return kept

    def _fill(self, prompt: _Prompt) -> Generator[None, Any, torch.Tensor]:
        """Read the rest of the prompt, in slices. Gives the logits of its last token."""
        model, page_table, logits = self._model, self._page_table, torch.empty(0)
        model.pool.reserve(page_table, len(prompt.labels))
        while (start := len(page_table.labels)) < len(prompt.labels):
            if len(logits):
                yield None
            end = start + model.prefill_slice
            while not prompt.can_cut(end):
                end += 1
            pictures = [picture for at, picture in prompt.pictures.items() if start <= at < end]
            logits = model.passes.read(
                page_table,
                prompt.tokens[start:end],
                prompt.positions[..., start:end],
                **(encodings_of(pictures) if pictures else {}),
            )
            page_table.labels += prompt.labels[start:end]
        return logits
