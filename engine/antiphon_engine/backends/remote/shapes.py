"""What is read of a server's answers. Servers differ in what they leave out, or send as null."""

from typing import Any

from msgspec import Struct


class Details(Struct):
    n_ctx: int | None = None  # llama.cpp's


class Card(Struct):
    id: str
    max_model_len: int | None = None  # vLLM's
    meta: Details | None = None

    @property
    def window(self) -> int | None:
        return self.max_model_len or (self.meta.n_ctx if self.meta else None)


class Cards(Struct):
    data: list[Card] | None = None


class Function(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CallPiece(Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None


class Said(Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[CallPiece] | None = None


class Score(Struct):
    token: str
    logprob: float | None = None


class Position(Struct):
    top_logprobs: list[Score] | None = None


class Scores(Struct):
    content: list[Position] | None = None


class Choice(Struct):
    delta: Said | None = None
    logprobs: Scores | None = None
    finish_reason: str | None = None


class Cached(Struct):
    cached_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Cached | None = None


class Completion(Struct):
    """A whole one, or a chunk of a stream."""

    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None

    @property
    def choice(self) -> Choice:
        return self.choices[0] if self.choices else Choice()

    @property
    def first_scores(self) -> dict[str, float]:
        """The log probabilities of the likeliest first tokens; empty if none were sent."""
        positions = self.choice.logprobs.content if self.choice.logprobs else None
        scores = reversed(positions[0].top_logprobs or []) if positions else ()
        return {each.token: each.logprob for each in scores if each.logprob is not None}


class TranscribedSegment(Struct):
    avg_logprob: float | None = None
    no_speech_prob: float | None = None


class Transcription(Struct):
    text: str
    language: str | None = None
    segments: list[TranscribedSegment] | None = None


class VoiceList(Struct):
    voices: list[Any] = []
