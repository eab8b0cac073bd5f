"""Transcribes with Whisper on a short window, and on the full one when that goes wrong.

Whisper was trained on speech padded to 30 seconds, and its attention leans on that padding: cut
it off, and the model mishears and repeats itself. But the padding is all the same silence, so a
short window has an even sample of it, each frame weighted in attention by the number it replaces.
"""

import abc
import math
import re
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from antiphon_engine.backends.asr.alignment import timed_tokens, token_edges
from antiphon_engine.interfaces import HEARING_RATE, Heard, Segment
from antiphon_engine.scheduling.scheduler import Batched, JobControl, Scheduler, Steps
from antiphon_engine.text.signs import SENTENCE_STOPS
from antiphon_engine.util import Floats, is_looping
from antiphon_protocol.link import TimedText

_FRAME_SAMPLES = 320
FULL_FRAMES = 1_500
_TAIL_FRAMES = 50  # silence after the speech that is encoded whole
_PADDING_FRAMES = 128
_UNSURE = -1.0  # mean log probability, as in Whisper's own decoding
_LIKELY_NO_SPEECH = 0.6
_SURELY_NO_SPEECH = 0.85  # silence is written down, with confidence, as "you"
# Whisper was trained to write "(coughs)" or "[door]", and its decoding forbids those brackets, so
# it writes "Oh!" instead. The chance that it gave them tells such a sound from a word.
_NOTE_MARKS = ("(", "[", "*", "♪", "♫")
_POSSIBLE_NOTE, _NOTE_IN_GLIMPSE, _LIKELY_NOTE = 0.15, 0.25, 0.5
_NOTE_OVER_WORD = 1.5
_FIRST_WORDS = 12
_TOKENS_A_SECOND = 15
_POSITIONS = 447
_PROMPT_TOKENS = 160
# Log odds added to the language last heard, for a second of speech. Whisper leans to English.
_STAYS_ENGLISH, _STAYS_OTHER = 2.0, 5.0
# What it takes a strong accent for.
_SUSPECT_LANGUAGES, _SUSPICION = {"la", "cy", "nn", "mi", "haw", "jw"}, 3.0
_SOUND_EFFECT = re.compile(r"\[[^\]]*\]|(?<![\w)])\([^)\d]*\)|\*[^*]*\*|[♪♫]")


class Decoder(Protocol):
    def __call__(self, tokens: list[int]) -> Floats:
        """Reads the next tokens, and returns the logits after each."""

    def drop(self, count: int) -> None:
        """Forgets the last so many tokens."""

    def cross_attention(self, tokens: list[int]) -> Floats:
        """Reads the next tokens, and returns the weights: [alignment heads, tokens, frames]."""


@dataclass(frozen=True)
class Window:
    """A window says which of Whisper's 1,500 frames are encoded."""

    samples: int  # audio and silence to make features from
    rows: NDArray[np.int64]  # for each encoded frame: the frame of features that it takes,
    positions: NDArray[np.int64]  # its place in the 30 seconds,
    bias: Floats  # and the logarithm of its weight


def full_window() -> Window:
    frames = np.arange(FULL_FRAMES, dtype=np.int64)
    return Window(FULL_FRAMES * _FRAME_SAMPLES, frames, frames, np.zeros(FULL_FRAMES, np.float32))


def short_window(samples: int) -> Window:
    whole = samples // _FRAME_SAMPLES + _TAIL_FRAMES
    if whole + _PADDING_FRAMES >= FULL_FRAMES:
        return full_window()
    padding = np.linspace(whole, FULL_FRAMES - 1, _PADDING_FRAMES).round()
    positions = np.concatenate([np.arange(whole), padding]).astype(np.int64)
    bias = np.zeros(len(positions), np.float32)
    bias[whole:] = math.log((FULL_FRAMES - whole) / _PADDING_FRAMES)
    # Two frames more, so that the one that stands for silence is clear of the convolutions' edge.
    return Window((whole + 2) * _FRAME_SAMPLES, np.minimum(positions, whole), positions, bias)


class SharedDecoder(abc.ABC):
    """This decoder's steps may run together with those of other sessions."""

    @abc.abstractmethod
    def step(self, *tokens: int) -> Batched: ...


class WhisperNetwork(Protocol):
    def listen(self, mel: Floats, window: Window) -> Generator[Batched | None, Any, Decoder]:
        """Encodes the window in steps, and returns a decoder for it."""


@dataclass(frozen=True)
class Attempt:
    text: str  # after the segment's opening
    language: str
    confidence: float
    no_speech: float
    closure: float
    looped: bool
    timed: Sequence[TimedText]
    note: float  # the chance that it would have begun with a note on a sound
    first_words: dict[str, float]

    @property
    def is_doubtful(self) -> bool:
        return self.looped or self.confidence < _UNSURE

    @property
    def is_short(self) -> bool:
        return len(set(re.findall(r"\w+", self.text.lower()))) <= 2

    @property
    def is_other_sound(self) -> bool:
        if self.note < max(_POSSIBLE_NOTE, _NOTE_OVER_WORD * max(self.first_words.values())):
            return False
        return self.is_short or (self.is_doubtful and self.note >= _LIKELY_NOTE)


class Whisper:
    def __init__(
        self,
        network: WhisperNetwork,
        processor: Any,
        generation: Any,
        scheduler: Scheduler,
        device: str,
        *,
        translates: bool = True,
    ) -> None:
        self._network, self._scheduler, self._device = network, scheduler, device
        self._features, self._tokenizer = processor.feature_extractor, processor.tokenizer
        self._generation = generation
        known = getattr(generation, "lang_to_id", None) or {}
        self._language_tokens = {name.strip("<|>"): token for name, token in known.items()}
        self.languages = list(self._language_tokens) or ["en"]
        self.translates = translates and bool(known) and "translate" in generation.task_to_id
        self._stops = [ids[0] for stop in SENTENCE_STOPS if len(ids := self._encode(stop)) == 1]
        self._note_marks = [
            token
            for token in generation.suppress_tokens or ()
            if self._decode([token]).lstrip().startswith(_NOTE_MARKS)
        ]

    async def transcribe(self, segment: Segment, control: JobControl) -> Heard:
        steps = self._transcribe(segment)
        (heard,) = [each async for each in self._scheduler.stream(steps, control, self._device)]
        return heard

    def _transcribe(self, segment: Segment) -> Steps[Heard]:
        window = short_window(len(segment.audio))
        attempt = yield from self.attempt(segment, window)
        unsure = segment.is_glimpse and attempt.note >= _NOTE_IN_GLIMPSE and attempt.is_short
        if not segment.opening and (attempt.is_other_sound or unsure):
            yield Heard("")
            return
        may_retry = not segment.is_glimpse and len(window.rows) < FULL_FRAMES
        suspect = not segment.surely_speech  # Whisper often doubts a lone word that is really there
        if may_retry and attempt.is_doubtful and not _is_noise(attempt.no_speech, suspect):
            attempt = yield from self.attempt(segment, full_window())
        suspect = suspect and attempt.is_doubtful
        text = cleaned(attempt.text, _SOUND_EFFECT, attempt.no_speech, suspect, segment.opening)
        facts = attempt.language, attempt.closure, attempt.confidence, attempt.no_speech
        heard = Heard(text, *facts, timed=attempt.timed, first_words=attempt.first_words)
        yield heard if text else Heard(segment.opening)

    def attempt(self, segment: Segment, window: Window) -> Generator[Batched | None, Any, Attempt]:
        mel = self._features(segment.audio, sampling_rate=HEARING_RATE, max_length=window.samples)
        decode = yield from self._network.listen(mel.input_features[0], window)
        generation, end = self._generation, self._tokenizer.eos_token_id
        lead = [generation.decoder_start_token_id]
        if segment.prompt and segment.surely_speech:  # or noise is written down as the prompt
            hints = self._encode(f" {segment.prompt}")[-_PROMPT_TOKENS:]
            lead = [self._tokenizer.convert_tokens_to_ids("<|startofprev|>"), *hints, *lead]
        first = (yield from _read(decode, lead))[-1]
        # <|nospeech|> is the token before <|notimestamps|> in every Whisper vocabulary.
        no_speech = math.exp(_log_probability(first, generation.no_timestamps_token_id - 1))
        language, task = "en", []
        if self._language_tokens:
            language = self._language(first, segment)
            verb = "translate" if segment.translate else "transcribe"
            task = [self._language_tokens[language], generation.task_to_id[verb]]
        opening = self._encode(f" {segment.opening}") if segment.opening else []
        given = [*task, generation.no_timestamps_token_id, *opening]
        expected = 16 + round(len(segment.audio) / HEARING_RATE * _TOKENS_A_SECOND)
        most = min(expected, _POSITIONS - len(lead) - len(given))
        guess = self._encode(f" {segment.guess}")[len(opening) :] if segment.guess else []
        guess = guess[: max(0, most)]
        logits, *later = (yield from _read(decode, given + guess))[len(given) - 1 :]
        ahead = deque(
            zip(guess, later, strict=True)
        )  # read already, and good while they are picked
        note, first_words = self._first_token(logits[: end + 1])
        if not opening:
            logits[generation.begin_suppress_tokens or []] = -np.inf

        tokens: list[int] = []
        total, closure = 0.0, 0.0
        loop_end: int | None = None
        # People repeat themselves too, so on the last try a loop is given the chance to end.
        is_last_try = len(window.rows) == FULL_FRAMES
        while not (looped := len(tokens) >= most or (loop_end is not None and not is_last_try)):
            logits[generation.suppress_tokens or []] = -np.inf
            token = _pick(logits[: end + 1], segment.temperature)
            total += (likelihood := _log_probability(logits, token))
            if not tokens or tokens[-1] not in self._stops or token != end:
                closure = float(np.exp(logits[self._stops] - logits[token] + likelihood).sum())
            if token == end:
                break
            tokens.append(token)
            if loop_end is None and is_looping(tokens, repeats=4, span=16):
                loop_end = len(tokens)
            if ahead and ahead[0][0] == token:
                logits = ahead.popleft()[1]
                continue
            decode.drop(len(ahead))
            ahead.clear()
            if isinstance(decode, SharedDecoder):
                (logits,) = yield decode.step(token)
            else:
                yield None
                (logits,) = decode([token])
        kept = tokens[:loop_end] if looped else tokens
        text = self._decode(kept)
        timed: list[TimedText] = []
        if segment.wants_times and kept:
            # A token is timed by the attention that chose it, so the one before is read again too.
            decode.drop(1 + len(tokens) + len(ahead))
            again = [given[-1], *kept]
            edges = yield from token_edges(decode.cross_attention, again, len(segment.audio))
            timed = timed_tokens(self._tokenizer, kept, edges, segment.audio)
        facts = total / (len(tokens) + 1), no_speech, closure, looped, timed
        return Attempt(text, language, *facts, note, first_words)

    def _first_token(self, logits: Floats) -> tuple[float, dict[str, float]]:
        """Returns the chance of a note on a sound, and those of the likeliest words."""
        chances = np.exp(logits - logits.max())
        chances /= chances.sum()
        note = float(chances[self._note_marks].sum())
        chances[self._note_marks], chances[-1] = 0, 0
        likeliest = np.argpartition(chances, -_FIRST_WORDS)[-_FIRST_WORDS:]
        return note, {self._decode([each]): float(chances[each]) for each in likeliest}

    def _language(self, logits: Floats, segment: Segment) -> str:
        """Picks the language. The shorter the speech, the more it takes to change it."""
        seconds = max(len(segment.audio) / HEARING_RATE, 1.0)
        allowed = [each for each in segment.languages if each in self.languages] or self.languages
        scores = {each: float(logits[self._language_tokens[each]]) for each in allowed}
        for each in () if segment.languages else scores.keys() & _SUSPECT_LANGUAGES:
            scores[each] -= _SUSPICION
        if segment.likely_language in scores:
            odds = _STAYS_ENGLISH if segment.likely_language == "en" else _STAYS_OTHER
            scores[segment.likely_language] += odds / seconds
        return max(scores, key=scores.__getitem__)

    def _decode(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return text

    def _encode(self, text: str) -> list[int]:
        # A timestamp or a control token in a prompt would steer the decoder.
        plain = text.replace("<|", "< |")
        tokens: list[int] = self._tokenizer.encode(plain, add_special_tokens=False, verbose=False)
        return tokens


def _read(decode: Decoder, tokens: list[int]) -> Generator[Batched, Any, Floats]:
    """Reads tokens at once, or in a pass with other sessions' where the network allows that."""
    logits: Floats = (
        (yield decode.step(*tokens)) if isinstance(decode, SharedDecoder) else decode(tokens)
    )
    return logits


def cleaned(
    text: str, not_words: re.Pattern[str], no_speech: float, suspect: bool, opening: str = ""
) -> str:
    """Returns Whisper's words without its notes on other sounds, or "" if it heard only noise."""
    words = " ".join((opening + not_words.sub(" ", text)).split())
    return words if any(map(str.isalnum, words)) and not _is_noise(no_speech, suspect) else ""


def _is_noise(no_speech: float, suspect: bool) -> bool:
    return no_speech > (_LIKELY_NO_SPEECH if suspect else _SURELY_NO_SPEECH)


def _pick(logits: Floats, temperature: float) -> int:
    if temperature:  # the likeliest under Gumbel noise is a draw from the softmax
        noise = np.random.default_rng().gumbel(size=len(logits))
        return int((logits + temperature * noise).argmax())
    return int(logits.argmax())


def _log_probability(logits: Floats, token: int) -> float:
    top = logits.max()
    return float(logits[token] - top - np.log(np.exp(logits - top).sum()))
