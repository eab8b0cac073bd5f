"""The talker draws a frame of codes for each token of text, and then goes on to the text's end."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from antiphon_engine.backends.llm.local_chat import Key, Work
from antiphon_engine.backends.omni.kv_cache import CachedDecoder, MediaRow, embedded
from antiphon_engine.backends.omni.thinker import OmniModel
from antiphon_engine.backends.omni.vocoder import Vocoder
from antiphon_engine.scheduling.scheduler import Steps
from antiphon_engine.util import Floats, shared_prefix

# Speech takes three or four frames a token. A talker that goes far beyond that would never stop.
_SPARE_FRAMES, _MOST_FRAMES_A_TOKEN = 25, 12


class CodeSampler:
    """This sampler draws as transformers does, unless the checkpoint has `talker_*` settings."""

    def __init__(self, network: Any) -> None:
        given, config = network.generation_config.to_dict(), network.config.talker_config
        self._draws = given.get("talker_do_sample", True)
        size = config.text_config.vocab_size
        marks = set(range(network.config.code2wav_config.codebook_size, size))
        self._first = [
            transformers.RepetitionPenaltyLogitsProcessor(
                float(given.get("talker_repetition_penalty", 1.05))
            ),
            transformers.SuppressTokensLogitsProcessor(
                sorted(marks - {config.codec_eos_token_id}), network.device
            ),
            transformers.TemperatureLogitsWarper(float(given.get("talker_temperature", 0.9))),
            transformers.TopKLogitsWarper(given.get("talker_top_k") or 50),
            transformers.TopPLogitsWarper(given.get("talker_top_p", 1.0)),
        ]
        self._others = [transformers.TopKLogitsWarper(50), transformers.TopPLogitsWarper(0.8)]

    def first_code(self, logits: torch.Tensor, earlier: list[int]) -> torch.Tensor:
        ids = torch.tensor([earlier], dtype=torch.long, device=logits.device)
        return self._draw(logits, self._first, ids)

    def other_code(self, logits: torch.Tensor) -> torch.Tensor:
        return self._draw(logits, self._others, None)

    def _draw(
        self, logits: torch.Tensor, filters: list[Any], earlier: torch.Tensor | None
    ) -> torch.Tensor:
        scores = logits.float()[None]
        for apply in filters:
            scores = apply(earlier, scores)
        return torch.multinomial(scores.softmax(-1), 1)[0] if self._draws else scores.argmax(-1)


class TalkerState:
    """This is the state of one passage of speech, which is made in one run of the talker."""

    def __init__(
        self,
        model: OmniModel,
        sampler: CodeSampler,
        speaker: int,
        decoder: CachedDecoder,
        context: Sequence[Key],
    ) -> None:
        self._model, self._sampler, self._speaker = model, sampler, speaker
        self._decoder, self._context = decoder, context
        self._talker, self._config = model.network.talker, model.network.config
        self._vocoder = Vocoder(model.network.code2wav)
        self._first_codes: list[int] = []
        self._last_frame: torch.Tensor | None = None  # as the talker's next input
        self.tokens = 0
        self.ended = False  # by the talker's own choice

    def say(self, token: int) -> Steps[Floats]:
        self.tokens += 1
        yield from self._advance(token)

    def finish(self) -> Steps[Floats]:
        token = self._config.tts_eos_token_id
        most = _SPARE_FRAMES + _MOST_FRAMES_A_TOKEN * self.tokens
        while not self.ended and len(self._first_codes) < most:
            yield from self._advance(token)
            yield None
            token = self._config.tts_pad_token_id
        if self._vocoder.waiting:
            yield self._vocoder.decode()

    def _advance(self, token: int) -> Steps[Floats]:
        if self._last_frame is None:
            yield from self._read_context()
            vectors = self._opening(token)
        else:
            vectors = self._last_frame + self._text([token])
        state = self._read([MediaRow(each) for each in vectors], vectors)
        first = self._sampler.first_code(self._talker.codec_head(state), self._first_codes)
        if int(first) == self._config.talker_config.codec_eos_token_id:
            self.ended = True
            return
        self._first_codes.append(int(first))
        yield None
        codes, self._last_frame = self._frame(state, first)
        self._vocoder.waiting.append(codes)
        if self._vocoder.has_chunk:
            yield None
            yield self._vocoder.decode()

    def _opening(self, token: int) -> torch.Tensor:
        """Embed the reply's header and first token. The last six carry codes; one names who."""
        config, codec = self._config, self._config.talker_config
        header = [config.im_start_token_id, config.assistant_token_id]
        header += self._model.prompter.encode("\n")
        lead_in = [*[config.tts_pad_token_id] * 4, config.tts_bos_token_id]
        vectors = self._text([*header, *lead_in, token])
        codes = [codec.codec_nothink_id, codec.codec_think_bos_id, codec.codec_think_eos_id]
        codes += [self._speaker, codec.codec_pad_id, codec.codec_bos_id]
        ids = torch.tensor(codes, device=vectors.device)
        vectors[-len(codes) :] += self._talker.get_input_embeddings()(ids)
        return vectors

    def _frame(self, state: torch.Tensor, first: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw a frame's codes, each from those before it, and sum their embeddings."""
        predictor = self._talker.code_predictor
        cache = transformers.DynamicCache(config=predictor.config)
        codes, embeddings = [first], [self._talker.get_input_embeddings()(first)]
        unread = torch.cat([state[None], embeddings[0]])
        for head, embed in zip(predictor.lm_head, predictor.get_input_embeddings(), strict=True):
            output = predictor.model(inputs_embeds=unread[None], cache=cache, use_cache=True)
            codes.append(self._sampler.other_code(head(output.last_hidden_state[0, -1])))
            embeddings.append(unread := embed(codes[-1]))
        return torch.cat(codes), torch.stack(embeddings).sum(0)

    def _text(self, tokens: list[int]) -> torch.Tensor:
        vectors: torch.Tensor = self._talker.text_projection(self._model.embed(tokens))
        return vectors

    def _read_context(self) -> Work[None]:
        context, size = self._context, self._model.prefill_slice
        self._decoder.keep(kept := shared_prefix(self._decoder.keys, context))
        for start in range(kept, len(context), size):
            if start > kept:
                yield None
            keys = context[start : start + size]
            self._read(keys, embedded(keys, self._text, self._talker.hidden_projection))

    def _read(self, keys: Sequence[Key], vectors: torch.Tensor) -> torch.Tensor:
        state: torch.Tensor = self._decoder.read(keys, vectors).last_hidden_state[0, -1]
        return state
