"""The thinker: an omni model's language model, with its cache kept between turns."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

import torch
import transformers

from antiphon_engine.backends.llm.sampler import Sampler
from antiphon_engine.backends.llm.torch_decoding import STEP_LIMIT_SECONDS, constrained
from antiphon_engine.backends.omni.reader import MediaRow, Reader, Slot, embedded
from antiphon_engine.backends.omni.senses import MediaEncoder
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    DecodeOptions,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.scheduling.scheduler import Scheduler, Steps


class OmniModel:
    sees = True

    def __init__(
        self,
        network: Any,
        processor: Any,
        prompter: Prompter,
        history_tokens: int,
        scheduler: Scheduler,
    ) -> None:
        self.network, self.prompter = network.requires_grad_(False), prompter
        self.history_tokens, self._scheduler = history_tokens, scheduler
        self.window: int | None = prompter.window
        self.senses = MediaEncoder(network.thinker, processor, prompter)
        ends = transformers.GenerationConfig(eos_token_id=network.config.im_end_token_id)
        self.detokenizers = DetokenizerFactory(prompter, ends, network.thinker.lm_head.out_features)
        self.call_syntax = self.detokenizers.call_syntax

    def open(self) -> "OmniChat":
        return OmniChat(self)

    def stream(self, steps: Steps[Any], control: JobControl) -> AsyncGenerator[Any]:
        return self._scheduler.stream(steps, control, self.network.device.type, STEP_LIMIT_SECONDS)

    def embed(self, tokens: list[int]) -> torch.Tensor:
        ids = torch.tensor(tokens, device=self.network.device)
        vectors: torch.Tensor = self.network.thinker.get_input_embeddings()(ids)
        return vectors


class OmniChat:
    def __init__(self, model: OmniModel) -> None:
        self._model, network = model, model.network
        self._reader = Reader(network.thinker.model.language_model)
        self._understood: list[Slot] = []  # the reader's slots, with media as the talker takes it
        self.talker = Reader(network.talker.model) if network.has_talker else None

    @property
    def users_turns(self) -> list[Slot]:
        """All that the talker is given of the context."""
        config, slots = self._model.network.config, self._understood
        turns, is_users = [], False
        for slot, following in zip(slots, [*slots[1:], None], strict=False):
            if slot == config.im_start_token_id:
                is_users = following == config.user_token_id
            if is_users:
                turns.append(slot)
        return turns

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        async for _ in self._model.stream(self._prefill(messages, decode_options), control):
            pass

    def generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> AsyncGenerator[PromptRead | Token]:
        return self._model.stream(self._generate(messages, max_tokens, decode_options), control)

    async def score_choice(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> float:
        steps = self._score_choice(messages, yes, no)
        [chance] = [float(each) async for each in self._model.stream(steps, control)]
        return chance

    def _prefill(
        self, messages: Sequence[PromptMessage], decode_options: DecodeOptions
    ) -> Steps[None]:
        _, slots = yield from self._model.senses.prompt(messages, decode_options, finished=False)
        self._model.prompter.room_after(len(slots))
        self._roll_back(slots)
        yield from self._reader.catch_up(slots, self._read)

    def _generate(
        self, messages: Sequence[PromptMessage], max_tokens: int, decode_options: DecodeOptions
    ) -> Steps[PromptRead | Token]:
        model = self._model
        prompt, slots = yield from model.senses.prompt(messages, decode_options)
        most = min(max_tokens, model.prompter.room_after(len(slots)))
        self._roll_back(slots[:-1])
        cached = self._reader.slots
        yield PromptRead(len(slots), _picture_tokens(slots), len(cached), _picture_tokens(cached))
        detokenizer = model.detokenizers.open(prompt, most, decode_options)
        sampler = Sampler(detokenizer.settings, slots)
        state = yield from self._reader.catch_up(slots, self._read)
        while True:
            token = sampler.pick(constrained(model.network.thinker.lm_head(state), detokenizer))
            yield detokenizer.write(token)
            if detokenizer.finished:
                return
            yield None
            state = self._read([token])

    def _score_choice(
        self, messages: Sequence[PromptMessage], yes: Sequence[str], no: Sequence[str]
    ) -> Steps[float]:
        model, fork = self._model, self._model.prompter.fork(yes, no)
        _, slots = yield from model.senses.prompt(messages, UNCONSTRAINED)
        slots += fork.shared
        model.prompter.room_after(len(slots))
        self._roll_back(slots[:-1])
        state = yield from self._reader.catch_up(slots, self._read)
        yield fork.chance(model.network.thinker.lm_head(state).float().cpu().numpy())

    def _roll_back(self, slots: Sequence[Slot]) -> None:
        self._reader.roll_back(slots)
        del self._understood[len(self._reader.slots) :]

    def _read(self, slots: Sequence[Slot]) -> torch.Tensor:
        """Returns the last state."""
        network, vectors = self._model.network, embedded(slots, self._model.embed)
        rows = {at: slot for at, slot in enumerate(slots) if isinstance(slot, MediaRow)}
        hands_over = network.has_talker and bool(rows)
        more: dict[str, Any] = {"output_hidden_states": hands_over}
        if deeper := {at: row.deeper for at, row in rows.items() if row.deeper is not None}:
            more["visual_pos_masks"] = torch.tensor([[at in deeper for at in range(len(slots))]])
            more["deepstack_visual_embeds"] = torch.stack(list(deeper.values()), dim=1).unbind()
        output, understood = self._reader.read(slots, vectors, **more), list(slots)
        if hands_over:
            states = output.hidden_states[network.config.talker_config.accept_hidden_layer][0]
            for at, row in rows.items():
                understood[at] = MediaRow(states[at], row.cell)
        self._understood += understood
        state: torch.Tensor = output.last_hidden_state[0, -1]
        return state


def _picture_tokens(slots: Sequence[Slot]) -> int:
    return sum(isinstance(slot, MediaRow) and slot.cell is not None for slot in slots)
