"""A checkpoint's speakers are voices that follow a reply's text as it is written."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from antiphon_engine.backends.llm.local_chat import LocalChat
from antiphon_engine.backends.omni.kv_cache import CachedDecoder
from antiphon_engine.backends.omni.talker import CodeSampler, TalkerState
from antiphon_engine.backends.omni.thinker import OmniModel, ThinkerRunner
from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.interfaces import Chat, Sound, Voice
from antiphon_engine.media.pcm import at_speed
from antiphon_engine.scheduling.scheduler import JobControl, Steps
from antiphon_engine.util import Floats

_DEFAULT = "ethan"  # as in transformers
# The talker expects a user's turn before any reply.
_BEFORE_A_SCRIPT = "<|im_start|>user\nRead this aloud.<|im_end|>\n"
# In tokens. A long reply is spoken as several passages, which bounds the talker's cache.
_LONG_PASSAGE, _LONGEST_PASSAGE = 300, 600
_SENTENCE_END = re.compile(r"[.!?]\s|[。！？\n].", re.DOTALL)
# After this many tokens with no text the model is writing a call, and speech must not wait for it.
_LULL = 8


class Speakers(Voices):
    def __init__(self, model: OmniModel) -> None:
        ids, sampler = model.network.config.talker_config.speaker_id, CodeSampler(model.network)
        if not ids:
            raise ValueError("its talker_config names no speaker")
        names = sorted(ids, key=lambda name: name != _DEFAULT)
        super().__init__({name.lower(): OmniSpeaker(model, sampler, ids[name]) for name in names})

    def choose(self, name: str, language: str | None) -> Voice:
        return super().choose(name.lower(), language)


class OmniSpeaker:
    rate = 24_000
    language = "en"  # each speaks all the checkpoint's languages; this is only the likeliest
    region = ""

    def __init__(self, model: OmniModel, sampler: CodeSampler, speaker: int) -> None:
        self._model, self._sampler, self._speaker = model, sampler, speaker

    async def speak(self, phrase: str, speed: float, control: JobControl) -> AsyncGenerator[Sound]:
        async def whole() -> AsyncIterator[str]:
            yield phrase

        chunks = [each async for each in self.follow(whole(), None, speed, control)]
        for samples in chunks:
            yield Sound(samples, sum(map(len, chunks)) / self.rate)

    def follow(
        self, texts: AsyncIterator[str], chat: Chat | None, speed: float, control: JobControl
    ) -> AsyncGenerator[Floats]:
        return at_speed(self._sounds(texts, chat, control), self.rate, speed)

    async def _sounds(
        self, texts: AsyncIterator[str], chat: Chat | None, control: JobControl
    ) -> AsyncGenerator[Floats]:
        async with aclosing(self._plan(texts, chat)) as plan:
            async for steps in plan:
                async with aclosing(self._model.stream(steps, control)) as chunks:
                    async for samples in chunks:
                        yield samples

    async def _plan(
        self, texts: AsyncIterator[str], chat: Chat | None
    ) -> AsyncGenerator[Steps[Floats]]:
        """Yield the work that each piece of text allows. Each is run before the next is made."""
        passage: TalkerState | None = None
        last, silent = "", 0
        async for text in texts:
            silent = 0 if text else silent + 1
            at_stop = _SENTENCE_END.match(last[-1:] + text)
            if passage and (silent >= _LULL or (at_stop and passage.tokens >= _LONG_PASSAGE)):
                yield passage.finish()
                passage = None
            last = text or last
            for token in self._tokens(text) if passage or text.strip() else ():
                passage = passage or self._begin(chat)
                yield passage.say(token)
                if passage.ended or passage.tokens >= _LONGEST_PASSAGE:
                    yield passage.finish()
                    passage = None
        if passage:
            yield passage.finish()

    def _tokens(self, text: str) -> list[int]:
        """Text that came as one token gives that token again. A control token's name stays text."""
        encode = self._model.prompter.tokenizer.encode
        tokens: list[int] = encode(text, add_special_tokens=False, split_special_tokens=True)
        return tokens

    def _begin(self, chat: Chat | None) -> TalkerState:
        model = self._model
        thinker = chat.runner if isinstance(chat, LocalChat) else None
        if isinstance(thinker, ThinkerRunner) and thinker.talker:
            decoder, context = thinker.talker, thinker.users_turns
        else:
            decoder = CachedDecoder(model.network.talker.model)
            context = [*model.prompter.encode(_BEFORE_A_SCRIPT)]
        return TalkerState(model, self._sampler, self._speaker, decoder, context)
