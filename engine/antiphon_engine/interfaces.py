"""These interfaces are all that the loops ask of a back end.

Every call does its work under the `JobControl` that it is given.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

from PIL.Image import Image

from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.util import Floats, Pixels
from antiphon_protocol.decoding import MODELS_OWN, Decoding
from antiphon_protocol.items import Role
from antiphon_protocol.link import (
    DiffusionInfo,
    GateFrame,
    GateInfo,
    GateRequest,
    TimedText,
    Tool,
    ToolUse,
)
from antiphon_protocol.sampling import Sampling

HEARING_RATE = 16_000
VAD_WINDOW = 512
LARGE_MODEL_WEIGHTS = 1e9
PUBLIC_SALT = "public"  # every session may use what was read under this cache salt


class VoiceDetector(Protocol):
    def open(self) -> Callable[[Floats], float]:
        """Return a scorer for the successive windows of one stream."""


@dataclass(frozen=True)
class Segment:
    audio: Floats  # at most 30 seconds
    languages: Sequence[str] = ()  # those that it may be in; empty for any
    likely_language: str = "en"
    prompt: str = ""  # words and spellings to lean towards
    opening: str = ""  # words already reported, which the text must begin with
    guess: str = ""  # the text of less of the same speech, which is quicker to check than to write
    is_glimpse: bool = False  # cut off in mid-speech, and wanted sooner rather than better
    surely_speech: bool = False  # by the voice detector
    temperature: float = 0.0
    translate: bool = False  # into English
    wants_times: bool = False  # of a segment with no opening


@dataclass(frozen=True)
class Heard:
    text: str  # empty if there are no words
    language: str | None = None
    closure: float = 1.0  # how likely it is that a sentence ends with them
    confidence: float = 0.0  # the mean log probability of its tokens
    no_speech: float = 0.0
    failure: str | None = None  # its cause, for the client
    timed: Sequence[TimedText] = ()  # its tokens or words, if times were wanted and are known
    first_words: Mapping[str, float] = field(default_factory=dict)  # the likeliest, with chances


class Transcriber(Protocol):
    languages: list[str]
    translates: bool

    async def transcribe(self, segment: Segment, control: JobControl) -> Heard: ...


class TurnModel(Protocol):
    async def chance_of_end(self, audio: Floats, control: JobControl) -> float:
        """Return the chance, by its sound, that a turn is over at the end of `audio`."""


class TurnReader(Protocol):
    """A turn reader is one session's use of a turn text model, and serves one job at a time."""

    async def chance_of_end(self, asked: str, words: str, control: JobControl) -> float:
        """Return the chance that English `words` are the whole answer to `asked`."""


class TurnTextModel(Protocol):
    def open(self) -> TurnReader: ...


@dataclass(eq=False)
class Picture:
    image: Image
    encoding: Any = None  # of the one model that sees, freed with the picture
    clip: bytes | None = None  # the file that it ends, for a model that reads clips itself
    from_camera: bool = False  # and not attached to a message
    caption: str | None = None  # for a chat model with separate eyes
    # For each of a gate's questions, the close-up by which it judged this frame, or None for the
    # whole of it. Under "" is the close-up of what moved.
    judged_by: dict[str, "Picture | None"] = field(default_factory=dict)


@dataclass(eq=False)
class Recording:
    samples: Floats  # at the hearing rate
    encoding: Any = None  # the language model's own, freed with the recording


class Spoken(str):
    """This is a transcript, with the sound that a model that hears takes in its place."""

    recording: Recording

    def __new__(cls, transcript: str, recording: Recording) -> Self:
        spoken = super().__new__(cls, transcript)
        spoken.recording = recording
        return spoken


class Marked(str):
    """In this text a gate's control tokens are meant. In any other text they are defused."""


class Note(str):
    """A note is the server's own remark to the model, which stands among the user's words."""


class SceneNote(Note):
    """This note tells a chat model what its vision model saw."""


@dataclass(frozen=True)
class PromptMessage:
    role: Role
    parts: Sequence[str | Picture | ToolUse]  # the last only for a model with a `call_syntax`


@dataclass(frozen=True)
class CallSyntax:
    """A model writes a call as opener, name, middle, JSON arguments, then closer or between."""

    opener: str
    middle: str
    closer: str
    between: str | None  # up to the next call's name; None if it makes one call at a time
    in_dialogue: bool = True  # false if its template offers tools, but cannot show an earlier call


@dataclass(frozen=True)
class DecodeOptions:
    tools: Sequence[Tool] = ()  # for the model's own template
    opening: str = ""  # the reply so far, which generation goes on from
    grammar: str | None = None  # in llguidance's Lark; the reply ends with it
    decoding: Decoding = MODELS_OWN
    is_whole: bool = False  # for a prefill: nothing will be added before the reply


UNCONSTRAINED = DecodeOptions()


class JsonGrammar(str):
    """This grammar keeps its JSON schema, for a back end that takes no other kind."""

    schema: dict[str, Any]


class GrammarError(Exception):
    """A grammar could not be compiled, or could not be followed."""


@dataclass(frozen=True)
class PromptRead:
    tokens: int
    picture_tokens: int = 0
    cached_tokens: int = 0
    cached_picture_tokens: int = 0


@dataclass(frozen=True)
class Token:
    text: str  # empty for reasoning, and for half a character
    cut_short: bool = False  # the last that there was room for
    chance: float = 1.0  # among those that a grammar allows, where the back end tells it


@dataclass(frozen=True)
class FunctionCall:
    name: str
    arguments: str


Output = PromptRead | Token | FunctionCall


class Chat(Protocol):
    """A chat holds one conversation's KV cache, and serves one job at a time."""

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        """Prepare for a context whose opening, or with none its last message, is not finished."""

    def generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> AsyncGenerator[PromptRead | Token]: ...

    async def score_choice(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> float:
        """Return the chance that the reply begins with one of `yes` rather than of `no`."""


DESCRIBE = "Describe this image in one short sentence."
YES, NO = ["Yes", " Yes", "yes", " yes"], ["No", " No", "no", " no"]


async def generate_text(
    chat: Chat,
    messages: Sequence[PromptMessage],
    max_tokens: int,
    control: JobControl,
    decode_options: DecodeOptions = UNCONSTRAINED,
    until: str | None = None,
) -> str:
    """Return a reply's text, which ends early before the first `until`."""
    text = ""
    async with aclosing(chat.generate(messages, max_tokens, control, decode_options)) as outputs:
        async for output in outputs:
            text += output.text if isinstance(output, Token) else ""
            if until and until in text.lstrip():
                return text.lstrip().partition(until)[0].strip()
    return text.strip()


class LanguageModel(Protocol):
    sees: bool
    history_tokens: int
    window: int | None  # in tokens; None if a remote server does not say
    call_syntax: CallSyntax | None  # None if its template knows nothing of tools

    def open(self) -> Chat: ...


@dataclass(frozen=True)
class ResolvedFrame:
    info: GateFrame
    pictures: Sequence[Picture]


@dataclass(frozen=True)
class Verdict:
    """A verdict is a gate's answer, with the fields of `link.GateScores`."""

    scores: list[list[float]]
    prompt: str = ""
    text: str | None = None
    delegated: str | None = None
    is_provisional: bool = False


class GateSession(Protocol):
    """A gate session is one session's use of a gate, and serves one job at a time."""

    async def judge(
        self,
        request: GateRequest,
        frames: Sequence[ResolvedFrame],
        fresh: int,
        memory: str,
        control: JobControl,
    ) -> Verdict: ...


class Gate(Protocol):
    info: GateInfo
    reads_clips: bool  # whole, and not as a few of their frames
    most_pixels: int | None  # of a frame, if it was trained on small ones

    def open(self) -> GateSession: ...


@dataclass(frozen=True)
class Sound:
    samples: Floats
    phrase_seconds: float  # about how long the whole phrase lasts


class Voice(Protocol):
    rate: int
    language: str
    region: str  # of its accent, such as "GB"; empty if it is not known

    def speak(self, phrase: str, speed: float, control: JobControl) -> AsyncGenerator[Sound]: ...


@runtime_checkable
class Talker(Voice, Protocol):
    """A talker is a language model's own voice, which takes text as it is written."""

    def follow(
        self, texts: AsyncIterator[str], chat: Chat | None, speed: float, control: JobControl
    ) -> AsyncGenerator[Floats]:
        """Speak `texts`: a script, or an entry, perhaps empty, for each token of `chat`."""


class VoiceSet(Protocol):
    all: list[Voice]  # the default is first
    names: list[str]

    def choose(self, name: str, language: str | None) -> Voice: ...


class VideoGenerator(Protocol):
    """A video generator makes one video, in which each chunk goes on from the one before."""

    size: tuple[int, int]  # as it was asked for; chunks may come in another, and need scaling

    async def chunk(self, blend: Mapping[str, float], control: JobControl) -> Pixels: ...


class Diffuser(Protocol):
    info: DiffusionInfo

    async def draw(
        self,
        prompt: str,
        sampling: Sampling,
        picture: Image | None,
        mask: Image | None,
        control: JobControl,
    ) -> Image: ...

    def film(self, sampling: Sampling, picture: Image | None) -> VideoGenerator: ...


@dataclass(frozen=True)
class Models:
    """These are the models of a conversation. A server that only draws has none."""

    detector: VoiceDetector
    transcriber: Transcriber
    language: LanguageModel
    voices: VoiceSet
    gate: Gate | None = None  # None unless a model sees
    hears: bool = False  # the language model takes the sound of a `Spoken`
    vision: LanguageModel | None = None  # if there is one, it is shown every picture instead
    hears_ahead: bool = False  # a turn is transcribed as it goes on, which a paid server is spared
    turn_model: TurnModel | None = None
    turn_text_model: TurnTextModel | None = None
    summarizer: LanguageModel | None = None  # if there is one, it writes a watch's notes

    @property
    def weight_count(self) -> int:
        """Return the chat model's, or zero if its back end does not tell it."""
        return getattr(self.language, "weight_count", 0)

    @property
    def cache_tokens(self) -> int | None:
        """Return the size of the chat model's cache, if that is what limits its calls."""
        return getattr(self.language, "cache_tokens", None)

    @property
    def has_prefix_cache(self) -> bool:
        return getattr(self.language, "prefixes", None) is not None

    @property
    def is_tiny(self) -> bool:
        """Say whether the chat model has under a billion weights, where that is known."""
        return 0 < self.weight_count < LARGE_MODEL_WEIGHTS

    @property
    def sees(self) -> bool:
        return (self.vision or self.language).sees
