"""Generates one reply from a context, and streams its words and their sound."""

import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing

from antiphon_engine.interfaces import (
    Chat,
    DecodeOptions,
    FunctionCall,
    Note,
    Output,
    PromptMessage,
    PromptRead,
    Talker,
    Token,
    Voice,
    VoiceSet,
)
from antiphon_engine.media.pcm import Resampler, to_bytes
from antiphon_engine.scheduling.scheduler import JobControl, SessionTasks
from antiphon_engine.speak.captions import Captions
from antiphon_engine.speak.fences import FenceSplitter, Passage
from antiphon_engine.speak.narration import Narrator, ReadPhrase
from antiphon_engine.speak.phrases import PhraseSplitter
from antiphon_engine.speak.prose import ListFilter
from antiphon_engine.tools.caller import ToolCaller
from antiphon_engine.tools.resuming import rest_of_reply
from antiphon_engine.tools.writing import ReplyBudget
from antiphon_engine.util import Floats, partial_mark
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError

_NEXT_PHRASE_SECONDS = 0.6  # allowed for writing and speaking it
_HURRY_SECONDS = 0.4  # with no more than this left to play, the words so far are spoken
_GRACE_SECONDS = 1.0  # a gap in a reply is worse than a longer wait for another
_READING_SECONDS = 0.02  # for each character of a text reply


class ReplyStream:
    def __init__(
        self,
        command: link.Generate,
        voices: VoiceSet,
        tasks: SessionTasks,
        report: Callable[[link.JobEvent], None],
    ) -> None:
        self._request, self._address = command.request, (command.session, command.job)
        speech = command.request.speech
        self._voice = voices.choose(speech.voice, speech.language) if speech else voices.all[0]
        self._voices, self._tasks, self._report = voices, tasks, report
        # A call's scripted words, such as an alert, still reach its transcript if none is said.
        self._must_be_read = command.request.script if command.purpose == "request" else None
        self._credit = limits.OUTPUT_CREDIT_BYTES
        self._milestones = [time.monotonic()]  # start, first token, first phrase
        self._runs_dry: float | None = None  # when the listener will have played all there is
        self.tokens = 0
        self.cut_short = False

    async def run(
        self, caller: ToolCaller, messages: Sequence[PromptMessage], control: JobControl
    ) -> None:
        request, voice = self._request, self._voice
        _check_language(request.speech, voice)
        outputs = _outputs(caller, messages, request, control)
        outputs = _until_stop(outputs, request.stops) if request.stops else outputs
        outputs = _as_prose(outputs) if request.as_prose and request.script is None else outputs
        async with aclosing(outputs), aclosing(self._texts(outputs)) as texts:
            if (speech := request.speech) is None:
                await self._write(texts, control)
                return
            resampler = Resampler(voice.rate, speech.format.hertz)
            if isinstance(voice, Talker):
                chat = caller.chat if request.script is None else None
                await self._follow(voice, texts, chat, speech, resampler, control)
            else:
                narrator = Narrator(voice, self._voices.all, _question(messages))
                await self._speak_phrases(narrator, texts, speech, resampler, control)
        self._sound(resampler.flush(), speech, control)

    def add_credit(self, size: int, control: JobControl) -> None:
        self._credit += size
        self._tasks.set_paused(control, self._credit <= 0)

    async def _texts(self, outputs: AsyncIterator[Output]) -> AsyncGenerator[str]:
        """Yields the text of each token. Any other output is reported on the way."""
        begun = False
        async for output in outputs:
            if isinstance(output, PromptRead):
                self._prompted(output)
            elif not isinstance(output, Token):
                self._report(link.Called(*self._address, output.name, output.arguments))
            else:
                self._reach(1)
                self.tokens, self.cut_short = self.tokens + 1, output.cut_short
                text = output.text if begun else output.text.lstrip()
                if self._request.opening and not begun:
                    text = text[:1].upper() + text[1:]
                begun = begun or bool(text)
                yield text

    async def _write(self, texts: AsyncIterator[str], control: JobControl) -> None:
        async for text in texts:
            if text:
                self._words(text, 0)
                self._sent(len(text.encode()), len(text) * _READING_SECONDS, control)

    async def _follow(
        self,
        talker: Talker,
        texts: AsyncIterator[str],
        chat: Chat | None,
        speech: link.Speech,
        resampler: Resampler,
        control: JobControl,
    ) -> None:
        captions = Captions(speech.speed)

        async def noted() -> AsyncGenerator[str]:
            async with aclosing(_passages(texts)) as tokens:
                async for passages in tokens:
                    for text, is_code in passages:
                        self._reach(2)
                        captions.feed(text, is_spoken=not is_code)
                    yield "".join(text for text, is_code in passages if not is_code)
            captions.end()

        async with (
            aclosing(noted()) as read,
            aclosing(talker.follow(read, chat, speech.speed, control)) as chunks,
        ):
            async for samples in chunks:
                words, seconds = captions.during(len(samples) / talker.rate)
                if words:
                    self._words(words, round(seconds * 1000))
                self._sound(resampler.convert(samples), speech, control)
        if rest := captions.flush():
            self._words(rest, 0)

    async def _speak_phrases(
        self,
        narrator: Narrator,
        texts: AsyncIterator[str],
        speech: link.Speech,
        resampler: Resampler,
        control: JobControl,
    ) -> None:
        if self._must_be_read and not narrator.can_read(self._must_be_read):
            message = "input: No voice reads this writing system; load one with --voice."
            raise RequestError(ErrorCode.UNSUPPORTED_LANGUAGE, message)
        splitter = PhraseSplitter(is_written=self._request.script is not None)

        async def speak(phrases: list[str]) -> None:
            for phrase in phrases:
                for utterance in narrator.read(phrase):
                    await self._speak(utterance, speech, resampler, control)

        async with aclosing(_passages(texts)) as tokens:
            async for passages in tokens:
                # A token with no text is fed too, since the words so far may be due.
                for text, is_code in passages or [Passage("", is_code=False)]:
                    if is_code:
                        await speak(splitter.flush())
                        self._words(text, 0)
                    else:
                        await speak(splitter.feed(text, hurry=self._is_running_dry()))
        await speak(splitter.flush())

    def _is_running_dry(self) -> bool:
        return self._runs_dry is not None and self._runs_dry - time.monotonic() < _HURRY_SECONDS

    async def _speak(
        self, utterance: ReadPhrase, speech: link.Speech, resampler: Resampler, control: JobControl
    ) -> None:
        self._reach(2)
        unannounced, words, voice = utterance
        # Another voice's sound is brought to the rate of the reply's own.
        bridge = Resampler(voice.rate, self._voice.rate) if voice.rate != self._voice.rate else None
        if words:
            async with aclosing(voice.speak(words, speech.speed, control)) as sounds:
                async for sound in sounds:
                    if unannounced:
                        self._words(unannounced, round(sound.phrase_seconds * 1000))
                        unannounced = ""
                    samples = bridge.convert(sound.samples) if bridge else sound.samples
                    self._sound(resampler.convert(samples), speech, control)
        if bridge:
            self._sound(resampler.convert(bridge.flush()), speech, control)
        if unannounced:
            self._words(unannounced, 0)

    def _prompted(self, read: PromptRead) -> None:
        counts = read.tokens, read.picture_tokens, read.cached_tokens, read.cached_picture_tokens
        self._report(link.Prompted(*self._address, *counts))

    def _words(self, text: str, duration_ms: int) -> None:
        if len(self._milestones) < 4:
            self._reach(2)
            self._reach(3)
            spans = zip(self._milestones, self._milestones[1:], strict=False)
            self._report(link.Stages(*self._address, *(round((b - a) * 1000) for a, b in spans)))
        self._report(link.Words(*self._address, text, self.tokens, duration_ms))

    def _sound(self, samples: Floats, speech: link.Speech, control: JobControl) -> None:
        format = speech.format
        for start in range(0, len(samples), format.hertz):  # a second at most in one event
            data = to_bytes(samples[start : start + format.hertz], format.type)
            self._report(link.Sound(*self._address, data=data))
            control.grace = _GRACE_SECONDS
            self._sent(len(data), format.seconds(len(data)), control)

    def _sent(self, size: int, seconds: float, control: JobControl) -> None:
        self._runs_dry = max(self._runs_dry or 0.0, time.monotonic()) + seconds
        if control.deadline is not None:
            control.deadline = self._runs_dry - _NEXT_PHRASE_SECONDS
        self.add_credit(-size, control)

    def _reach(self, milestone: int) -> None:
        if len(self._milestones) == milestone:
            self._milestones.append(time.monotonic())


async def _passages(texts: AsyncIterator[str]) -> AsyncGenerator[list[Passage]]:
    """Yields the prose and the code of each token."""
    fences = FenceSplitter()
    async for text in texts:
        yield fences.feed(text)
    if rest := fences.flush():
        yield rest


def _question(messages: Sequence[PromptMessage]) -> str:
    """Returns the user's last words."""
    parts = [part for message in messages if message.role == "user" for part in message.parts]
    said = [part for part in parts if isinstance(part, str) and not isinstance(part, Note)]
    return said[-1] if said else ""


async def _until_stop(
    outputs: AsyncGenerator[Output], stops: Sequence[str]
) -> AsyncGenerator[Output]:
    """Ends a reply before its first stop sequence. A token that may begin one is held back."""
    held: Token | None = None
    async with aclosing(outputs):
        async for output in outputs:
            if not isinstance(output, Token):
                yield output
                continue
            if held:
                yield Token("")  # so that the count of tokens stays right
            text, held = (held.text if held else "") + output.text, None
            if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
                yield Token(text[: min(found)])
                return
            if partial_mark(text, stops):
                held = Token(text, output.cut_short)
            else:
                yield Token(text, output.cut_short)
    if held:
        yield held


async def _as_prose(outputs: AsyncGenerator[Output]) -> AsyncGenerator[Output]:
    lists = ListFilter()
    async with aclosing(outputs):
        async for output in outputs:
            if isinstance(output, Token):
                was_cut = output.cut_short
                output = Token(
                    lists.feed(output.text) + (lists.flush() if was_cut else ""), was_cut
                )
            yield output
    if rest := lists.flush():
        yield Token(rest)


def _outputs(
    caller: ToolCaller,
    messages: Sequence[PromptMessage],
    request: link.Request,
    control: JobControl,
) -> AsyncGenerator[Output]:
    if request.script is not None:
        return _recite(request.script)
    if request.said:
        return rest_of_reply(caller, messages, request, control)
    toolbox, most, decoding = request.toolbox, request.max_tokens, request.decoding
    if request.schema and not (toolbox and toolbox.required):
        answer = ReplyBudget(caller.chat, messages, most, control, decoding).json(request.schema)
        if toolbox:
            return _calls_or(answer, caller.generate(messages, toolbox, most, control, decoding))
        return answer
    if request.opening:
        decode_options = DecodeOptions(opening=request.opening, decoding=decoding)
        return caller.chat.generate(messages, most, control, decode_options)
    return caller.generate(messages, toolbox, most, control, decoding)


async def _calls_or(
    answer: AsyncGenerator[Output], attempt: AsyncGenerator[Output]
) -> AsyncGenerator[Output]:
    """Yields the calls of `attempt`, whose words fit no schema, or `answer` if it makes none."""
    async with aclosing(attempt), aclosing(answer):
        outputs = [output async for output in attempt]
        if any(isinstance(output, FunctionCall) for output in outputs):
            for output in outputs:
                yield Token("", output.cut_short) if isinstance(output, Token) else output
        else:
            async for output in answer:
                yield output


def _check_language(speech: link.Speech | None, voice: Voice) -> None:
    # A talker, and a speech server's voice, go by the language of the text.
    if not (speech and speech.needs_language) or isinstance(voice, Talker):
        return
    if voice.language not in ("", speech.language):
        message = f"language: No voice speaks {speech.language!r}; load one with --voice."
        raise RequestError(ErrorCode.UNSUPPORTED_LANGUAGE, message)


async def _recite(script: str) -> AsyncGenerator[Output]:
    for word in re.findall(r"\s*\S+", script):
        yield Token(word)
