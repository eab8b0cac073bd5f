"""These structs are what is read of a server's answers, which may omit a field or send null."""

from typing import Any

from msgspec import Struct


class Details(Struct):
    n_ctx: int | None = None  # llama.cpp's


class ModelCard(Struct):
    id: str
    max_model_len: int | None = None  # vLLM's
    meta: Details | None = None
    owned_by: str | None = None
    shutdown_date: str | None = None  # OpenAI's

    @property
    def window(self) -> int | None:
        return self.max_model_len or (self.meta.n_ctx if self.meta else None)


class Cards(Struct):
    data: list[ModelCard] | None = None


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
    reasoning: Any = None
    reasoning_content: Any = None  # llama.cpp's name for it

    @property
    def thoughts(self) -> str:
        return str(self.reasoning or self.reasoning_content or "").strip()


class Logprob(Struct):
    token: str
    logprob: float | None = None


class Position(Struct):
    top_logprobs: list[Logprob] | None = None


class Logprobs(Struct):
    content: list[Position] | None = None


class Choice(Struct):
    delta: Said | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None
    message: Said | None = None  # in place of `delta`, in an answer that is not streamed


class Cached(Struct):
    cached_tokens: int | None = None


class Reasoned(Struct):
    reasoning_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Cached | None = None
    completion_tokens_details: Reasoned | None = None


class Completion(Struct):
    """A completion is a whole answer, or a chunk of a stream."""

    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None

    @property
    def choice(self) -> Choice:
        return self.choices[0] if self.choices else Choice()

    @property
    def first_logprobs(self) -> dict[str, float]:
        """Return the log probabilities of the likeliest first tokens, if any were sent."""
        positions = self.choice.logprobs.content if self.choice.logprobs else None
        likeliest = reversed(positions[0].top_logprobs or []) if positions else ()
        return {each.token: each.logprob for each in likeliest if each.logprob is not None}


class TranscribedWord(Struct):
    word: str = ""
    start: float | None = None
    end: float | None = None


class TranscribedSegment(Struct):
    avg_logprob: float | None = None
    no_speech_prob: float | None = None
    words: list[TranscribedWord] | None = None  # where whisper.cpp puts them


class Language(Struct):
    code: str


class Transcription(Struct):
    text: str
    language: str | None = None
    languages: list[Language] | None = None  # from a model that takes several
    segments: list[TranscribedSegment] | None = None
    words: list[TranscribedWord] | None = None


class VoiceList(Struct):
    voices: list[Any] = []
