"""The thinker: an omni model's language model, with its cache kept between turns."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

import torch
import transformers

from antiphon_engine.backends.llm.sampler import Picker
from antiphon_engine.backends.llm.torch_decoding import STEP_LIMIT_SECONDS, constrained
from antiphon_engine.backends.omni.reader import Reader, Row, Slot, embedded
from antiphon_engine.backends.omni.senses import Senses
from antiphon_engine.backends.prompt.detokenizer import Writers
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.interfaces import UNSTEERED, Message, PromptRead, Steering, Token
from antiphon_engine.scheduling.job_control import Ticket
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
        self.senses = Senses(network.thinker, processor, prompter)
        ends = transformers.GenerationConfig(eos_token_id=network.config.im_end_token_id)
        self.writers = Writers(prompter, ends, network.thinker.lm_head.out_features)
        self.call_syntax = self.writers.call_syntax

    def open(self) -> "OmniChat":
        return OmniChat(self)

    def stream(self, steps: Steps[Any], ticket: Ticket) -> AsyncGenerator[Any]:
        return self._scheduler.stream(steps, ticket, self.network.device.type, STEP_LIMIT_SECONDS)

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
        self, messages: Sequence[Message], ticket: Ticket, steering: Steering = UNSTEERED
    ) -> None:
        async for _ in self._model.stream(self._prefill(messages, steering), ticket):
            pass

    def generate(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        ticket: Ticket,
        steering: Steering = UNSTEERED,
    ) -> AsyncGenerator[PromptRead | Token]:
        return self._model.stream(self._generate(messages, max_tokens, steering), ticket)

    async def weigh(
        self, messages: Sequence[Message], yes: Sequence[str], no: Sequence[str], ticket: Ticket
    ) -> float:
        steps = self._weigh(messages, yes, no)
        [chance] = [float(each) async for each in self._model.stream(steps, ticket)]
        return chance

    def _prefill(self, messages: Sequence[Message], steering: Steering) -> Steps[None]:
        _, slots = yield from self._model.senses.prompt(messages, steering, finished=False)
        self._model.prompter.room_after(len(slots))
        self._roll_back(slots)
        yield from self._reader.catch_up(slots, self._read)

    def _generate(
        self, messages: Sequence[Message], max_tokens: int, steering: Steering
    ) -> Steps[PromptRead | Token]:
        model = self._model
        prompt, slots = yield from model.senses.prompt(messages, steering)
        most = min(max_tokens, model.prompter.room_after(len(slots)))
        self._roll_back(slots[:-1])
        cached = self._reader.slots
        yield PromptRead(len(slots), _picture_tokens(slots), len(cached), _picture_tokens(cached))
        writer = model.writers.open(prompt, most, steering)
        picker = Picker(writer.settings, slots)
        state = yield from self._reader.catch_up(slots, self._read)
        while True:
            token = picker.pick(constrained(model.network.thinker.lm_head(state), writer))
            yield writer.write(token)
            if writer.finished:
                return
            yield None
            state = self._read([token])

    def _weigh(
        self, messages: Sequence[Message], yes: Sequence[str], no: Sequence[str]
    ) -> Steps[float]:
        model, fork = self._model, self._model.prompter.fork(yes, no)
        _, slots = yield from model.senses.prompt(messages, UNSTEERED)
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
        rows = {at: slot for at, slot in enumerate(slots) if isinstance(slot, Row)}
        hands_over = network.has_talker and bool(rows)
        more: dict[str, Any] = {"output_hidden_states": hands_over}
        if deeper := {at: row.deeper for at, row in rows.items() if row.deeper is not None}:
            more["visual_pos_masks"] = torch.tensor([[at in deeper for at in range(len(slots))]])
            more["deepstack_visual_embeds"] = torch.stack(list(deeper.values()), dim=1).unbind()
        output, understood = self._reader.read(slots, vectors, **more), list(slots)
        if hands_over:
            states = output.hidden_states[network.config.talker_config.accept_hidden_layer][0]
            for at, row in rows.items():
                understood[at] = Row(states[at], row.cell)
        self._understood += understood
        state: torch.Tensor = output.last_hidden_state[0, -1]
        return state


def _picture_tokens(slots: Sequence[Slot]) -> int:
    return sum(isinstance(slot, Row) and slot.cell is not None for slot in slots)
