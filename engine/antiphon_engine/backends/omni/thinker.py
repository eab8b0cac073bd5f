"""The thinker is an omni model's language model, and keeps its cache between turns."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from antiphon_engine.backends.llm.local_chat import Key, LocalModel, Prompt, Render, Runner, Work
from antiphon_engine.backends.omni.kv_cache import CachedDecoder, MediaRow, embedded
from antiphon_engine.backends.omni.media_encoder import MediaEncoder
from antiphon_engine.interfaces import PromptMessage
from antiphon_engine.scheduling.scheduler import JobControl


class OmniModel(LocalModel):
    gpu_slice = 512

    def __post_init__(self) -> None:
        super().__post_init__()
        self._media = MediaEncoder(self.network.thinker, self.processor, self.prompter)

    def _output(self) -> tuple[Any, Any]:
        ends = transformers.GenerationConfig(eos_token_id=self.network.config.im_end_token_id)
        return ends, self.network.thinker.lm_head

    def runner(self) -> "ThinkerRunner":
        return ThinkerRunner(self)

    def prompt(
        self, messages: Sequence[PromptMessage], render: Render, *, for_gate: bool = False
    ) -> Work[Prompt]:
        return self._media.prompt(messages, render)

    def embed(self, tokens: list[int]) -> torch.Tensor:
        ids = torch.tensor(tokens, device=self.network.device)
        vectors: torch.Tensor = self.network.thinker.get_input_embeddings()(ids)
        return vectors


class ThinkerRunner(Runner):
    def __init__(self, model: OmniModel) -> None:
        self._model, network = model, model.network
        self._decoder = CachedDecoder(network.thinker.model.language_model)
        self.keys = self._decoder.keys
        self._for_talker: list[Key] = []  # the same keys, with media as the talker takes it
        self.talker = CachedDecoder(network.talker.model) if network.has_talker else None

    @property
    def users_turns(self) -> list[Key]:
        """Return the keys of the user's turns, which are all that the talker is given."""
        config, keys = self._model.network.config, self._for_talker
        turns, is_users = [], False
        for key, following in zip(keys, [*keys[1:], None], strict=False):
            if key == config.im_start_token_id:
                is_users = following == config.user_token_id
            if is_users:
                turns.append(key)
        return turns

    def keep(self, count: int) -> None:
        self._decoder.keep(count)
        del self._for_talker[count:]

    def extend(
        self, prompt: Prompt, stop: int, batch: int, control: JobControl
    ) -> Work[torch.Tensor]:
        state = self._read(prompt.keys[len(self.keys) : stop])
        if stop < len(prompt.keys):
            yield None
        return state

    def first_logits(self, prompt: Prompt, state: torch.Tensor, max_tokens: int) -> torch.Tensor:
        logits: torch.Tensor = self._model.network.thinker.lm_head(state)
        return logits

    def decode(self, token: int) -> Work[torch.Tensor]:
        yield None
        logits: torch.Tensor = self._model.network.thinker.lm_head(self._read([token]))
        return logits

    def _read(self, keys: Sequence[Key]) -> torch.Tensor:
        """Add to the cache, and return the last hidden state."""
        network, vectors = self._model.network, embedded(keys, self._model.embed)
        rows = {at: key for at, key in enumerate(keys) if isinstance(key, MediaRow)}
        hands_over = network.has_talker and bool(rows)
        more: dict[str, Any] = {"output_hidden_states": hands_over}
        if deeper := {at: row.deeper for at, row in rows.items() if row.deeper is not None}:
            more["visual_pos_masks"] = torch.tensor([[at in deeper for at in range(len(keys))]])
            more["deepstack_visual_embeds"] = torch.stack(list(deeper.values()), dim=1).unbind()
        output, for_talker = self._decoder.read(keys, vectors, **more), list(keys)
        if hands_over:
            states = output.hidden_states[network.config.talker_config.accept_hidden_layer][0]
            for at, row in rows.items():
                for_talker[at] = MediaRow(states[at], row.cell)
        self._for_talker += for_talker
        state: torch.Tensor = output.last_hidden_state[0, -1]
        return state
