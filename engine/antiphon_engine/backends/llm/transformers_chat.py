"""Any chat or vision-chat model, through transformers' own `generate`, a token to a step."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from typing import Any

import torch

from antiphon_engine.backends.llm.sampler import Sampler
from antiphon_engine.backends.llm.torch_decoding import (
    STEP_LIMIT_SECONDS,
    constrained,
    has_full_attention,
    rolled_back,
)
from antiphon_engine.backends.llm.vision import TransformersVision
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
from antiphon_engine.backends.prompt.template import ChoiceTokens, Prompter, pictures_in
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    DecodeOptions,
    Picture,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.scheduling.lockstep import lockstep
from antiphon_engine.scheduling.oom import is_shortage
from antiphon_engine.scheduling.scheduler import Batched, Scheduler, Steps
from antiphon_engine.util import shared_prefix


class TransformersModel:
    def __init__(
        self,
        model: Any,
        processor: Any,
        prompter: Prompter,
        history_tokens: int,
        scheduler: Scheduler,
    ) -> None:
        self.sees, self.history_tokens = processor is not None, history_tokens
        self.window: int | None = prompter.window
        self.network, self.processor = model.requires_grad_(False), processor
        self.prompter, self._scheduler = prompter, scheduler
        size = model.get_output_embeddings().weight.shape[0]
        self.detokenizers = DetokenizerFactory(prompter, model.generation_config, size)
        self.call_syntax = self.detokenizers.call_syntax
        # A vision model may keep state about its last prompt's positions outside the cache.
        self.keeps_cache = not self.sees and has_full_attention(model.config)
        self.prefill_slice = 32 if model.device.type == "cpu" else 2_048
        self.gate_batch = 1 if model.device.type == "cpu" else 8  # a CPU gains nothing by more
        self.picture_token = getattr(model.config, "image_token_id", None)
        self._vision = TransformersVision(model, processor)

    def open(self) -> "TransformersChat":
        return TransformersChat(self)

    def stream(self, steps: Steps[Any], control: JobControl) -> AsyncGenerator[Any]:
        return self._scheduler.stream(steps, control, self.network.device.type, STEP_LIMIT_SECONDS)

    def inputs(
        self, messages: Sequence[PromptMessage], decode_options: DecodeOptions
    ) -> Generator[None, Any, tuple[str, dict[str, Any]]]:
        """The prompt, and the arguments that give it to the network."""
        prompt = self.prompter.render(messages, decode_options)
        if pictures := pictures_in(messages):
            yield from self._vision.encode(pictures)
            return prompt, self._vision.inputs([prompt], [pictures])
        return prompt, self.token_inputs(self.prompter.encode(prompt))

    def token_inputs(self, tokens: list[int]) -> dict[str, Any]:
        ids = torch.tensor([tokens], device=self.network.device)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def score_choice(
        self, messages: Sequence[PromptMessage], yes: Sequence[str], no: Sequence[str]
    ) -> Steps[float]:
        fork, pictures = self.prompter.fork(yes, no), pictures_in(messages)
        prompt = self.prompter.render(messages) + self.prompter.tokenizer.decode(fork.shared)
        yield from self._vision.encode(pictures)
        yield (
            yield Batched(self._score_choice_together, (prompt, pictures, fork), self.gate_batch)
        )

    def _score_choice_together(
        self, batch: Sequence[tuple[str, list[Picture], ChoiceTokens]]
    ) -> list[float]:
        prompts, pictures, forks = zip(*batch, strict=True)
        inputs = self._vision.inputs(prompts, pictures)
        self.prompter.room_after(inputs["input_ids"].shape[1])
        # The padding comes after each prompt, where a causal model does not see it.
        ends = inputs["attention_mask"].sum(dim=1) - 1
        kept = inputs["input_ids"].shape[1] - int(ends.min())
        logits = self.network(**inputs, use_cache=False, logits_to_keep=kept).logits[:, -kept:]
        rows = logits[range(len(batch)), ends - ends.min()].float().cpu().numpy()
        return [fork.chance(row) for fork, row in zip(forks, rows, strict=True)]


class TransformersChat:
    def __init__(self, model: TransformersModel) -> None:
        self._model = model
        self._cache: Any = None
        self._tokens: list[int] = []  # those in the cache

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        if self._model.keeps_cache:
            steps = self._guarded(self._prefill(messages, decode_options))
            async for _ in self._model.stream(steps, control):
                pass

    def generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> AsyncGenerator[PromptRead | Token]:
        steps = self._generate(messages, max_tokens, decode_options)
        return self._model.stream(self._guarded(steps), control)

    async def score_choice(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> float:
        steps = self._model.score_choice(messages, yes, no)
        [chance] = [float(each) async for each in self._model.stream(steps, control)]
        return chance

    def _guarded(self, steps: Steps[Any]) -> Steps[Any]:
        """A cache that has grown until memory ran out must not go on holding it."""
        try:
            yield from steps
        except Exception as error:
            if is_shortage(error):
                self._cache, self._tokens = None, []
            raise

    def _prefill(
        self, messages: Sequence[PromptMessage], decode_options: DecodeOptions
    ) -> Steps[None]:
        prompter = self._model.prompter
        tokens = prompter.encode(prompter.render_unfinished(messages, decode_options))
        prompter.room_after(len(tokens))
        self._roll_back(tokens)
        yield from self._read(tokens)

    def _generate(
        self, messages: Sequence[PromptMessage], max_tokens: int, decode_options: DecodeOptions
    ) -> Steps[PromptRead | Token]:
        model = self._model
        prompt, inputs = yield from model.inputs(messages, decode_options)
        tokens = inputs["input_ids"][0].tolist()
        most = min(max_tokens, model.prompter.room_after(len(tokens)))
        if model.keeps_cache:
            self._roll_back(tokens[:-1])
            inputs["cache"] = self._cache
        yield PromptRead(len(tokens), tokens.count(model.picture_token), len(self._tokens))
        if model.keeps_cache:
            yield from self._read(tokens[: -model.prefill_slice])

        detokenizer = model.detokenizers.open(prompt, most, decode_options)
        sampler = Sampler(
            detokenizer.settings, (each for each in tokens if each != model.picture_token)
        )

        def only_the_pick(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """`generate` would draw from the random numbers that every session shares."""
            only = torch.full_like(scores, -torch.inf)
            only[0, sampler.pick(constrained(scores[0], detokenizer))] = 0
            return only

        def call(report: Callable[[int], None]) -> None:
            def after_token(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
                report(int(ids[0, -1]))
                return torch.zeros(1, dtype=torch.bool, device=ids.device)

            model.network.generate(
                **inputs,
                max_new_tokens=most,
                use_cache=True,
                num_beams=1,
                do_sample=False,
                repetition_penalty=1.0,
                logits_processor=[only_the_pick],
                stopping_criteria=[after_token],
            )

        with contextlib.closing(lockstep(call)) as generated:
            for token in generated:
                if model.keeps_cache:
                    self._tokens, tokens = tokens, [*tokens, token]
                yield detokenizer.write(token)
                if detokenizer.finished:
                    return
                yield None

    def _roll_back(self, tokens: list[int]) -> None:
        self._tokens = tokens[: shared_prefix(self._tokens, tokens)]
        self._cache = rolled_back(self._cache, len(self._tokens), self._model.network.config)

    def _read(self, tokens: list[int]) -> Generator[None, Any, None]:
        network = self._model.network
        while piece := tokens[len(self._tokens) :][: self._model.prefill_slice]:
            ids = torch.tensor([piece], device=network.device)
            network.base_model(input_ids=ids, cache=self._cache, use_cache=True)
            self._tokens += piece
            yield None
