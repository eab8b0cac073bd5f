"""Every language model that runs in the engine's own process decodes in this one loop.

`LocalChat` renders a prompt, rolls the KV cache back to what it shares with that prompt, reads the
rest in slices, and samples a reply. A `Runner` does the tensor work for one kind of network.
"""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import torch

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.llm.prefix_cache import BLOCK, PrefixCache
from antiphon_engine.backends.llm.sampler import Logits, Sampler, chance_of, masked, sampling_params
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    DecodeOptions,
    Picture,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.scheduler import Batched, JobControl, Scheduler, Steps
from antiphon_engine.util import shared_prefix
from antiphon_protocol.process.options import ModelOptions

_T = TypeVar("_T")
_WORTH_A_PASS = 8  # tokens; on a busy device, fewer wait for the pass that the reply makes anyway
Work = Generator[Batched | None, Any, _T]  # scheduler steps that return a value, and send none
Render = Callable[[Sequence[PromptMessage]], str]


@dataclass(frozen=True, eq=False, kw_only=True)
class MediaKey:
    """A media key stands for one position of a picture or a sound, and equals only itself."""

    token: int = 0  # the placeholder that the network is given there
    is_picture: bool = True  # false for a sound, and for the marks around a picture


Key = int | MediaKey  # what one position of a prompt, or of a KV cache, holds
Span = tuple[Picture, Sequence[MediaKey]]


@dataclass
class Prompt:
    """A prompt has a key for each position, by which a KV cache is matched against it."""

    text: str
    keys: list[Key]
    pictures: dict[int, Picture] = field(default_factory=dict)  # by where each one's span starts
    inputs: dict[str, Any] | None = None  # the network's arguments, if a processor made them
    instructions: int = 0  # how many positions come before the dialogue, if they have another salt

    def salts(self, control: JobControl) -> Iterator[str]:
        """Yield the salt of each block in turn."""
        yield from itertools.repeat(control.instructions_salt, self.instructions // BLOCK)
        yield from itertools.repeat(control.cache_salt)

    def add(self, tokens: Iterable[int], mark: int | None, spans: Iterable[Span]) -> None:
        """Append tokens, with the next picture's span in place of each `mark`."""
        waiting = iter(spans)
        for token in tokens:
            if token == mark and (span := next(waiting, None)):
                self.pictures[len(self.keys)], keys = span
                self.keys += keys
            else:
                self.keys.append(token)

    def tokens(self, start: int = 0, stop: int | None = None) -> list[int]:
        return [key if isinstance(key, int) else key.token for key in self.keys[start:stop]]


class Runner(Protocol):
    """A runner holds one conversation's KV cache, and runs the network over it."""

    keys: list[Key]  # of the positions in the cache
    tail: int = 0  # how many positions at a prompt's end are left for `first_logits` to read

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that a job holds for as long as it uses the cache."""
        return contextlib.nullcontext()

    def can_cut(self, prompt: Prompt, at: int) -> bool:
        """Say whether a slice, or the kept part of the cache, may end at this position."""
        return True

    def prepare(self, prompt: Prompt) -> Work[None]:
        """Do whatever must come before any of the prompt is read."""
        yield from ()

    def keep(self, count: int) -> None:
        """Roll the cache back to its first `count` positions."""

    def extend(self, prompt: Prompt, stop: int, batch: int, control: JobControl) -> Work[Any]:
        """Read the prompt up to `stop`, in a pass that `batch` sessions may share.

        It returns the state that `first_logits` takes.
        """

    def first_logits(self, prompt: Prompt, state: Any, max_tokens: int) -> Logits:
        """Return the logits of a reply's first token."""

    def decode(self, token: int) -> Work[Logits | None]:
        """Read a token in a new step, and return the next logits, or None if there are no more."""

    def decode_run(self, tokens: Sequence[int]) -> Work[Logits | None]:
        """Read tokens that are known together, and return the logits after the last."""
        logits = None
        for token in tokens:
            if (logits := (yield from self.decode(token))) is None:
                break
        return logits


class SharingRunner(Runner):
    """This runner's cache can be copied in blocks, to and from its model's `prefixes`."""

    @abstractmethod
    def export(self, start: int) -> torch.Tensor:
        """Return a copy of the block at this position."""

    @abstractmethod
    def restore(self, keys: Sequence[Key], blocks: Sequence[torch.Tensor]) -> None:
        """Append blocks that were exported, and their keys, to a cache of whole blocks."""


@dataclass(eq=False)
class LocalModel(ABC):
    """A local model holds the weights and settings that all its conversations share."""

    network: Any
    processor: Any  # None for a model that reads text only
    prompter: Prompter
    history_tokens: int
    scheduler: Scheduler
    options: ModelOptions
    is_last: bool = True  # false if another language model will load on its device

    backend = "torch"  # as start-up names it
    keeps_cache = True  # between one job and the next
    gate_batch = 1  # sessions whose choices are scored in one pass
    gpu_slice = 2_048  # tokens
    # A vision tower, or a whole prompt with pictures, is one step, and may be on a CPU.
    step_limit = 600.0

    def __post_init__(self) -> None:
        self.device: str = self.network.requires_grad_(False).device.type
        self.weight_count: int = sum(weight.numel() for weight in self.network.parameters())
        text = self.network.config.get_text_config()
        self.cache_bytes_a_token = hardware.cache_bytes_a_token(text)
        self.cache_tokens: int | None = None  # of all conversations, where that limits the calls
        if self.device == "cuda":
            self.cache_tokens = room = self._cache_tokens()
            self.history_tokens = hardware.history_in_cache(self.options, self.history_tokens, room)
        self.sees = self.processor is not None
        self.window: int | None = self.prompter.window
        self.prefill_slice = self.gate_slice = 32 if self.device == "cpu" else self.gpu_slice
        self.prefixes: PrefixCache | None = None
        self.generation, head = self._output()
        self.detokenizers = DetokenizerFactory(self.prompter, self.generation, head.weight.shape[0])
        self.call_syntax = self.detokenizers.call_syntax

    def _cache_tokens(self) -> int:
        """Caches that grow as they are used decode apart, so they count for no more than usual."""
        each = self.cache_bytes_a_token * self.network.dtype.itemsize // 4
        room: int = hardware.cache_room(self.options, self.network.device) // each
        return max(1, min(room, hardware.usual_cache_tokens(self.options)))

    def _output(self) -> tuple[Any, Any]:
        """Return the `GenerationConfig` of replies, and the layer that gives their logits."""
        return self.network.generation_config, self.network.get_output_embeddings()

    @abstractmethod
    def runner(self) -> Runner: ...

    @abstractmethod
    def prompt(
        self, messages: Sequence[PromptMessage], render: Render, *, for_gate: bool = False
    ) -> Work[Prompt]:
        """Render and tokenise a context, with a span of keys for each picture and sound."""

    def score_uncached(
        self, messages: Sequence[PromptMessage], yes: Sequence[str], no: Sequence[str]
    ) -> Steps[float] | None:
        """Return steps that score a choice without a conversation's cache, if the model has any."""
        return None

    def open(self) -> "LocalChat":
        return LocalChat(self)

    def stream(self, steps: Steps[_T], control: JobControl) -> AsyncGenerator[_T]:
        return self.scheduler.stream(steps, control, self.device, self.step_limit)


class LocalChat:
    """A local chat is one conversation's `Chat`: the decoding loop over its own runner."""

    def __init__(self, model: LocalModel) -> None:
        self._model, self.runner = model, model.runner()

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        if self._model.keeps_cache:
            steps = self._prefill(messages, control, decode_options)
            async for _ in self._model.stream(steps, control):
                pass

    def generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> AsyncGenerator[PromptRead | Token]:
        steps = self._generate(messages, max_tokens, control, decode_options)
        return self._model.stream(steps, control)

    async def score_choice(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> float:
        uncached = self._model.score_uncached(messages, yes, no)
        steps = uncached or self._score(messages, yes, no, control)
        [chance] = [each async for each in self._model.stream(steps, control)]
        return chance

    def _prefill(
        self, messages: Sequence[PromptMessage], control: JobControl, options: DecodeOptions
    ) -> Steps[None]:
        model = self._model
        prompt = yield from self._prompt(
            messages, options, control, model.prompter.render_unfinished
        )
        model.prompter.room_after(size := len(prompt.keys))
        with self.runner.in_use():
            kept = self._shared_prefix(prompt, size, control)
            is_crowded = control.deadline is None and model.scheduler.has_awaited_work
            if not (is_crowded and size - kept < _WORTH_A_PASS):
                yield from self._read(prompt, kept, size, control)

    def _generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        options: DecodeOptions,
    ) -> Steps[PromptRead | Token]:
        model, runner = self._model, self.runner
        prompt = yield from self._prompt(messages, options, control, model.prompter.render)
        max_tokens = min(max_tokens, model.prompter.room_after(size := len(prompt.keys)))

        with runner.in_use():
            # The last position must run, for its logits.
            kept = self._shared_prefix(prompt, size - 1, control)
            seen = [isinstance(key, MediaKey) and key.is_picture for key in prompt.keys]
            yield PromptRead(size, sum(seen), kept, sum(seen[:kept]))
            state = yield from self._read(prompt, kept, size - runner.tail, control)

            detokenizer = model.detokenizers.open(prompt.text, max_tokens, options)
            params = sampling_params(options.decoding, model.generation, model.options.temperature)
            sampler = Sampler(params, prompt.keys)
            logits: Logits | None = runner.first_logits(prompt, state, max_tokens)
            while logits is not None:
                if constraint := detokenizer.constraint:
                    logits = masked(logits, constraint.allowed())
                run = [sampler.sample(logits)]
                token = detokenizer.add(run[0])
                yield replace(token, chance=chance_of(run[0], logits)) if constraint else token
                # What the grammar fixes needs no choosing, so it is read in the same pass.
                for fixed in constraint.fixed() if constraint else ():
                    if not detokenizer.finished:
                        run.append(fixed)
                        yield detokenizer.add(fixed)
                if detokenizer.finished:
                    return
                logits = yield from runner.decode_run(run)

    def _score(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> Steps[float]:
        model, choice = self._model, self._model.prompter.choice_tokens(yes, no)
        prompt = yield from self._prompt(
            messages, UNCONSTRAINED, control, model.prompter.render, for_gate=True
        )
        prompt.keys += choice.shared
        model.prompter.room_after(size := len(prompt.keys))
        with self.runner.in_use():
            kept = self._shared_prefix(prompt, size - 1, control)
            state = yield from self._read(prompt, kept, size, control, for_gate=True)
            logits = self.runner.first_logits(prompt, state, 1)
            yield choice.chance(torch.as_tensor(logits).float().cpu().numpy())

    def _prompt(
        self,
        messages: Sequence[PromptMessage],
        options: DecodeOptions,
        control: JobControl,
        render: Callable[[Sequence[PromptMessage], DecodeOptions], str],
        *,
        for_gate: bool = False,
    ) -> Work[Prompt]:
        model = self._model
        prompt = yield from model.prompt(messages, lambda m: render(m, options), for_gate=for_gate)
        if control.instructions_salt and model.prefixes and messages[0].role == "system":
            alone = [messages[0], PromptMessage("user", [])]
            text = model.prompter.render_unfinished(alone, DecodeOptions(options.tools))
            prompt.instructions = shared_prefix(model.prompter.encode(text), prompt.keys)
        return prompt

    def _shared_prefix(self, prompt: Prompt, most: int, control: JobControl) -> int:
        """Return how much of the prompt is read already, by this chat or by another."""
        runner, prefixes = self.runner, self._model.prefixes
        kept = min(most, shared_prefix(runner.keys, prompt.keys))
        if prefixes and isinstance(runner, SharingRunner):
            blocks = prefixes.find(prompt.keys[:most], prompt.salts(control))
            if (found := len(blocks) * BLOCK) > kept:
                runner.keep(own := kept - kept % BLOCK)
                runner.restore(prompt.keys[own:found], blocks[own // BLOCK :])
                return found
        while not runner.can_cut(prompt, kept):
            kept -= 1
        return kept

    def _read(
        self, prompt: Prompt, kept: int, end: int, control: JobControl, *, for_gate: bool = False
    ) -> Work[Any]:
        """Make the cache hold the prompt up to `end`. It has the first `kept` positions already."""
        model, runner, state = self._model, self.runner, None
        batch = model.gate_batch if for_gate else 1
        yield from runner.prepare(prompt)
        runner.keep(kept)
        while (start := len(runner.keys)) < end:
            stop = start + (model.gate_slice if for_gate else model.prefill_slice)
            # However a prompt is sliced, its blocks are then computed in the same way.
            stop = end if stop >= end else stop if for_gate else stop - stop % BLOCK
            while not runner.can_cut(prompt, stop):
                stop += 1
            state = yield from runner.extend(prompt, stop, batch, control)
            if model.prefixes and isinstance(runner, SharingRunner):
                model.prefixes.add(runner.keys, prompt.salts(control), runner.export)
        return state
