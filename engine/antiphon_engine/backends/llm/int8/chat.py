"""The tuned language model: sliced prefill, a cache that rolls back, and batched decoding."""

import itertools
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from antiphon_engine.backends.llm.int8 import llama, vision
from antiphon_engine.backends.llm.sampler import Sampler
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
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
from antiphon_engine.util import Floats, shared_prefix

_PREFILL_SLICE = 32  # tokens
_SPARE_TIME_SLICE = 12  # a waiting user may arrive at any moment
_GATE_SLICE, _GATE_BATCH = 21, 2

_Label = int | tuple[int, int]  # a token, or a row of a picture's encoding
_serials = itertools.count()


def is_supported(config: Any) -> bool:
    text = config.get_text_config()
    return (
        llama.is_supported(text)
        and (text is config or vision.is_supported(config))
        and not getattr(config, "quantization_config", None)
    )


@dataclass
class _Encoding:
    """Kept on the picture, so that one job carries on from where a cancelled one stopped."""

    serial: int
    steps: Generator[None, Any, Floats]
    rows: Floats | None = None


class Int8Model:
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
        self.prompter, self.scheduler, self._processor = prompter, scheduler, processor
        decoder = model.model.text_model if self.sees else model.model
        self.network = llama.Int8Llama(decoder, model.lm_head, prompter.window)
        self._vision = vision.Int8Vision(model.model) if self.sees else None
        size = model.get_output_embeddings().weight.shape[0]
        self.detokenizers = DetokenizerFactory(prompter, model.generation_config, size)
        self.call_syntax = self.detokenizers.call_syntax

    def open(self) -> "Int8Chat":
        return Int8Chat(self)

    def decode(self, batch: Sequence[tuple[llama.KvCache, int]]) -> list[Floats]:
        hidden = self.network.forward([(cache, self.network.embed([t])) for cache, t in batch])
        logits = list(self.network.logits(hidden))
        for cache, token in batch:
            cache.labels.append(token)
        return logits

    def read(self, batch: Sequence[tuple[llama.KvCache, Floats, list[_Label]]]) -> list[Floats]:
        """Add a slice of a prompt to each cache. Gives each one's last hidden state."""
        hidden = self.network.forward([(cache, rows) for cache, rows, _ in batch])
        for cache, _, labels in batch:
            cache.labels += labels
        return list(hidden)

    def labels(self, prompt: str, pictures: Sequence[Picture]) -> list[_Label]:
        if self._vision is None:
            return list(self.prompter.encode(prompt))
        processor, rows = self._processor, range(self._vision.tokens)
        edge, mark = processor.fake_image_token, processor.image_token
        prompt = prompt.replace(mark, f"{edge}{processor.global_image_token}{mark}{edge}")
        labels: list[_Label] = []
        serials = (self._encoding(picture).serial for picture in pictures)
        for token in self.prompter.encode(prompt):
            if token == processor.image_token_id:
                labels += zip(itertools.repeat(next(serials)), rows)
            else:
                labels.append(token)
        return labels

    def encode(self, picture: Picture) -> Generator[None, Any, None]:
        while (encoding := self._encoding(picture)).rows is None:
            try:
                next(encoding.steps)
            except StopIteration as end:
                encoding.rows = end.value
            except Exception:
                picture.encoding = None
                raise
            yield None

    def glance(self, picture: Picture) -> None:
        """Have a picture encoded the quick way, unless that has been begun already."""
        self._encoding(picture, quick=True)

    def _encoding(self, picture: Picture, *, quick: bool = False) -> _Encoding:
        if picture.encoding is None:
            picture.encoding = _Encoding(next(_serials), self._vision_steps(picture.image, quick))
        encoding: _Encoding = picture.encoding
        return encoding

    def _vision_steps(self, image: Any, quick: bool) -> Generator[None, Any, Floats]:
        assert self._vision is not None
        # Unsplit, the processor's first resize (up to 2,048 pixels) is undone by its second.
        prepared = self._processor.image_processor(
            images=[[image]], do_image_splitting=False, do_resize=False, return_tensors="np"
        )
        pixels = prepared.pixel_values[0, 0].astype(np.float32)
        return (yield from self._vision.encode(pixels, quick=quick))


class Int8Chat:
    def __init__(self, model: Int8Model) -> None:
        self._model = model
        self._cache = llama.KvCache()

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        async for _ in self._model.scheduler.stream(
            self._prefill(messages, decode_options), control
        ):
            pass

    def generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> AsyncGenerator[PromptRead | Token]:
        return self._model.scheduler.stream(
            self._generate(messages, max_tokens, decode_options, control), control
        )

    async def score_choice(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> float:
        [chance] = [
            each
            async for each in self._model.scheduler.stream(
                self._score_choice(messages, yes, no), control
            )
        ]
        return chance

    def _score_choice(
        self, messages: Sequence[PromptMessage], yes: Sequence[str], no: Sequence[str]
    ) -> Steps[float]:
        model, pictures = self._model, pictures_in(messages)
        for picture in pictures:
            model.glance(picture)
        fork = model.prompter.fork(yes, no)
        labels = model.labels(model.prompter.render(messages), pictures) + list(fork.shared)
        model.prompter.room_after(len(labels))
        kept = shared_prefix(self._cache.labels, labels[:-1])
        hidden = yield from self._read(labels, kept, pictures, lambda: _GATE_SLICE, _GATE_BATCH)
        yield fork.chance(model.network.logits(hidden)[0])

    def _prefill(
        self, messages: Sequence[PromptMessage], decode_options: DecodeOptions
    ) -> Steps[None]:
        model, pictures = self._model, pictures_in(messages)
        labels = model.labels(model.prompter.render_unfinished(messages, decode_options), pictures)
        model.prompter.room_after(len(labels))
        kept = shared_prefix(self._cache.labels, labels)
        yield from self._read(labels, kept, pictures, lambda: _SPARE_TIME_SLICE)

    def _generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        decode_options: DecodeOptions,
        control: JobControl,
    ) -> Steps[PromptRead | Token]:
        model, pictures = self._model, pictures_in(messages)
        prompt = model.prompter.render(messages, decode_options)
        labels = model.labels(prompt, pictures)
        room = model.prompter.room_after(len(labels))
        kept = shared_prefix(self._cache.labels, labels[:-1])  # the last must run, for its logits
        seen = [not isinstance(label, int) for label in labels]
        yield PromptRead(len(labels), sum(seen), kept, sum(seen[:kept]))

        def size() -> int:
            return _SPARE_TIME_SLICE if control.takes_spare_time else _PREFILL_SLICE

        logits = model.network.logits((yield from self._read(labels, kept, pictures, size)))[0]
        detokenizer = model.detokenizers.open(prompt, min(max_tokens, room), decode_options)
        sampler = Sampler(detokenizer.settings, labels)
        while True:
            if detokenizer.constraint:
                logits = np.where(detokenizer.constraint.allowed(), logits, np.float32(-np.inf))
            token = sampler.pick(logits)
            yield detokenizer.write(token)
            if detokenizer.finished:
                return
            logits = yield Batched(model.decode, (self._cache, token))

    def _read(
        self,
        labels: list[_Label],
        kept: int,
        pictures: Sequence[Picture],
        size: Callable[[], int],
        batch: int = 1,
    ) -> Generator[Batched | None, Any, Floats]:
        """Make the cache hold `labels`, of which it has the first `kept`."""
        for picture in pictures:
            yield from self._model.encode(picture)
        encodings = {picture.encoding.serial: picture.encoding.rows for picture in pictures}
        network, cache = self._model.network, self._cache
        del cache.labels[kept:]
        hidden = np.zeros(0, np.float32)
        while piece := labels[(start := len(cache.labels)) : start + size()]:
            rows = [
                network.embed([label])[0]
                if isinstance(label, int)
                else encodings[label[0]][label[1]]
                for label in piece
            ]
            hidden = yield Batched(self._model.read, (cache, np.stack(rows), piece), batch)
        return hidden[None]
