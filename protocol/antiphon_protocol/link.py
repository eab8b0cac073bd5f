"""Messages between a gateway and an engine: commands go down, reports come up."""

from typing import Literal

from msgspec import Struct

from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.decoding import MODELS_OWN, Decoding
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.items import Role
from antiphon_protocol.sampling import Encoding, Sampling
from antiphon_protocol.session import Eagerness, Persona, Region

VERSION = 2

# A frame or a clip is from a camera, and is dropped if it shows no change.
Shown = Literal["picture", "video", "mask", "frame", "clip"]
Container = Literal["mp3", "opus", "aac", "flac"]
WordTimes = Literal["none", "estimated", "exact"]
# What words ask of a watch. "unseen" is a request for what no picture shows.
Intent = Literal["watch", "stop", "past", "talk", "unseen", "unclear", "steer"]
DelegatedWork = Literal["chat", "image", "edit"]


class Ping(Struct, tag=True):
    gateway: str  # the same on each socket that one link opens
    calls: int = 0  # that this gateway has placed on the engine


class Preload(Struct, tag=True):
    """Read the server's own instructions in spare time, into a cache that every session may use."""

    instructions: str


class GateInfo(Struct):
    threshold: float
    window: int = 1  # how many of the latest moments it looks at
    trained: bool = False  # to speak up, so it needs no request
    converses: bool = False  # it reads any request itself, and the memory, and may delegate


class VideoInfo(Struct):
    chunk_frames: int
    frames: int  # of a video whose length is left to the pipeline


class DiffusionInfo(Struct):
    model: str
    most_pixels: int
    edits: bool = False
    masks: bool = False
    loras: list[str] = []
    video: VideoInfo | None = None
    negative_prompts: bool = True


class EngineInfo(Struct):
    model: str
    sees: bool
    languages: list[str]
    capacity: int
    history_tokens: int  # how much conversation it can carry without slowing down
    gate: GateInfo | None = None  # None unless it sees
    voices: list[str] = []
    diffusion: DiffusionInfo | None = None
    only_draws: bool = False
    window: int | None = None  # the longest prompt and reply, in tokens, where that is known
    translates: bool = False  # speech into English text
    adapters: list[str] = []  # LoRA adapters, which a session chooses by its model's name
    is_tiny: bool = False  # the chat model retells notes badly, and may mistake talk for a request
    has_summarizer: bool = False
    distinct_voices: list[str] = []  # one name for each


class Status(Struct, tag=True):
    """The answer to a ping. A new epoch means that the engine holds none of the old sessions."""

    version: int
    epoch: str
    info: EngineInfo
    step_seconds: float  # the age of the running step
    step_limit_seconds: float
    working_for: list[str]  # the sessions of that step
    sessions: int
    tasks: int
    other_calls: int = 0  # of other gateways
    other_sessions: int = 0
    leaves_in: float | None = None  # seconds; it wants its sessions moved, and takes no more


class Addressed(Struct, tag=True):
    session: str


class WithMedia(Addressed, kw_only=True):
    data: bytes = b""

    @property
    def credit(self) -> int:
        """What it uses of a session's input credit. An empty one takes room too."""
        return max(len(self.data), 128)


# What a job is asked


class PictureRef(Struct, frozen=True, tag=True):
    id: str


class SoundRef(Struct, frozen=True, tag=True):
    """Speech. An engine that does not hold the sound reads the transcript."""

    id: str
    transcript: str


class ToolUse(Struct, frozen=True, tag=True):
    """A call and its output are one part of an assistant's message, so nothing can part them."""

    id: str
    name: str
    arguments: str
    output: str | None  # None until the client has sent it


class Note(Struct, frozen=True, tag=True):
    """The server's own remark to the model. It stands among the user's words, but is not theirs."""

    text: str
    tells_of_scene: bool = False  # it came in a `Looked`


Part = str | PictureRef | SoundRef | ToolUse | Note


class ContextMessage(Struct, frozen=True):
    role: Role
    parts: tuple[Part, ...]


Context = tuple[ContextMessage, ...]


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: str  # a JSON schema


class Toolbox(Struct, frozen=True):
    tools: tuple[Tool, ...]
    required: bool = False
    parallel: bool = True


class Speech(Struct, frozen=True):
    format: AudioFormat
    speed: float = 1.0
    voice: str = ""
    language: str | None = None  # the user's
    needs_language: bool = False  # the job fails if no voice has that language


class Request(Struct, frozen=True):
    context: Context
    max_tokens: int
    speech: Speech | None
    toolbox: Toolbox | None = None
    script: str | None = None  # the reply's words, so that only the talker has work to do
    opening: str = ""  # words that the model goes on from, and that are not part of the reply
    stops: tuple[str, ...] = ()  # the reply ends before the first of these
    schema: str | None = None  # the reply is JSON that fits it
    decoding: Decoding = MODELS_OWN
    as_prose: bool = False  # a list in the reply is made into sentences
    by_vision_model: bool = False  # where the engine has one beside its chat model
    said: str = ""  # the start of this same reply, which was heard before a noise cut it off


class GateFrame(Struct, frozen=True):
    """A frame or a clip that was shown to a watch."""

    picture: str
    seconds: float
    told: str = ""  # a request, or a delegated answer, that came with it
    said: str = ""  # the remark on it
    delegated: str | None = None


class Question(Struct, frozen=True):
    """A yes-or-no question about one frame."""

    text: str
    wants_no: bool = False  # the user is waiting for the thing to end
    threshold: float = 0.5
    region: Region | None = None


class Rule(Struct, frozen=True):
    """A request as plain data. With no questions, it is for any notable change."""

    questions: tuple[Question, ...] = ()
    needs_all: bool = False
    seconds: float = 0.0  # for which the answers must last


class GateRequest(Struct, frozen=True):
    """What a gate is to watch for."""

    request: str
    questions: tuple[Question, ...]
    persona: Persona
    narrates: bool  # it is to speak of any notable change
    threshold: float
    max_tokens: int


# Commands. Those about input take effect in the order sent.


class MintedPrompt(Struct, frozen=True):
    """A key's holder put this in a client secret. Its user cannot choose it, so it is no probe."""

    instructions: str
    toolbox: Toolbox | None
    cache_salt: str  # the key's

    def opens(self, context: Context, toolbox: Toolbox | None) -> bool:
        system = [message.parts for message in context if message.role == "system"]
        return system == [(self.instructions,)] and toolbox == self.toolbox


class Open(Addressed):
    cache_salt: str = ""  # sessions share cached prompts only if this is the same
    minted: MintedPrompt | None = None
    adapter: str = ""


class Close(Addressed):
    pass


class Listen(Addressed):
    threshold: float = 0.5
    padding_ms: int = 300
    silence_ms: int | None = None  # None: only a commit ends a turn
    eagerness: Eagerness | None = None  # given, the words decide how much silence ends a turn
    languages: tuple[str, ...] = ()  # those that may be spoken; empty for any
    prompt: str = ""
    live: bool = False  # report words while they are spoken
    reduces_noise: bool = False
    one_speaker: bool = False  # speech far below the caller's level is not listened to


class Audio(WithMedia):
    format: AudioFormat = AudioFormat()


class Playing(Addressed, kw_only=True):
    """Sound that the client has just been sent, and that its microphone may pick up."""

    format: AudioFormat
    follows: bool  # the client's player still has earlier sound to play
    data: bytes = b""


class PlayingStopped(Addressed):
    """The client should have dropped the sound that it had not played."""


class Asked(Addressed):
    """The end of the assistant's latest words, which say what kind of answer to expect."""

    text: str


class RequestPartial(Addressed):
    """Report the words of the open turn soon, without waiting for a pause."""


class Commit(Addressed):
    pass


class Clear(Addressed):
    pass


class Recording(WithMedia):
    """Speech to transcribe apart from the stream."""

    id: str
    format: AudioFormat


class Show(WithMedia):
    id: str
    kind: Shown
    wants_still: bool = False
    is_resent: bool = False  # to a new engine, which keeps it however like the last one it is


class Forget(Addressed):
    ids: list[str]
    camera_is_off: bool = False  # and the frames that the engine keeps of its own accord go too


class Sync(Addressed):
    """Answered by `Synced`, after every report that earlier input causes at once."""


class Prefill(Addressed):
    """Read a context ahead of need. Its last message is a user's, and is not finished."""

    job: int
    context: Context
    toolbox: Toolbox | None = None
    standby: bool = False  # into a second cache, which leaves the conversation's alone


class DropStandby(Addressed):
    """Free the second cache; or, with `promote`, the one that it then replaces."""

    promote: bool


class Generate(Addressed):
    job: int
    request: Request
    due_ms: int | None = 0  # when the first output is wanted; None for work in spare time
    aside: bool = False  # leave the conversation's cache alone
    purpose: Literal["call", "request", "note"] = "call"  # the order in which spare time is given


class RunGate(Addressed):
    """Run the gate, in spare time, on the last `fresh` of these moments."""

    job: int
    request: GateRequest
    frames: tuple[GateFrame, ...]
    fresh: int = 1
    memory: str = ""


class Interpret(Addressed):
    """Have the chat model read what words ask of a watch. Answered by `Interpreted`."""

    job: int
    text: str
    # A turn is most likely ordinary talk, and a query a request. A task is a gate's, to delegate.
    # A steer is a turn that may be meant for a video that follows speech.
    kind: Literal["turn", "query", "task", "steer"]
    standing: tuple[str, ...] = ()  # the requests that a turn may end
    may_delegate: bool = False


class Transcribe(WithMedia):
    """A sound file of any common kind. Answered by a `Passage` for each stretch of speech."""

    job: int
    languages: tuple[str, ...] = ()
    prompt: str = ""
    temperature: float = 0.0
    translate: bool = False  # into English
    # Where a recogniser gives no times, "estimated" goes by the words' lengths, and "exact" fails.
    word_times: WordTimes = "none"


class Compress(WithMedia):
    """The next 16-bit PCM of a sound file. The first starts the job; each is answered by a file."""

    job: int
    container: Container
    rate: int
    last: bool
    whole: bool  # nothing is wanted before the end, so the header can give the length


class Draw(Addressed):
    """Answered by a file for each picture."""

    job: int
    prompt: str
    sampling: Sampling
    count: int = 1
    encoding: Encoding = Encoding()
    picture: str | None = None  # to edit
    mask: str | None = None


class StartVideo(Addressed):
    job: int
    sampling: Sampling
    fps: float
    lossless: bool = False
    picture: str | None = None  # to go on from


class NextChunk(Addressed):
    """Answered by `ChunkDrawn`, after which the next may be ordered, and then by a file."""

    job: int
    blend: dict[str, float]  # the weight of each prompt
    frames: int  # to keep


class EndVideo(Addressed):
    """Drop a chunk that is not drawn yet. The last file is the stream's trailer."""

    job: int


class Cancel(Addressed):
    job: int


class Credit(Addressed):
    job: int
    size: int


# Reports about input


class Consumed(Addressed):
    size: int


class Synced(Addressed):
    pass


class SessionFailed(Addressed):
    """A command raised, outside any job, and the engine has closed the session."""


class SpeechBegan(Addressed):
    start_ms: int


class SpeechResumed(Addressed):
    """The last transcript that was not final is out of date."""


class TurnEnded(Addressed):
    turn: int
    end_ms: int
    seconds: float
    committed: bool


class Transcript(Addressed):
    """The words up to a pause; or, when `final`, those of a turn that has ended."""

    turn: int
    text: str
    final: bool
    failure: str | None = None  # its cause, for the client
    quiet_ms: int = 0
    transcribe_ms: int = 0
    language: str | None = None
    is_backchannel: bool = False  # such as "mm-hm", or no words at all
    sound: str | None = None  # its id, if the engine holds it for a model that hears


class Partial(Addressed):
    """The words of a speaker who has not paused. `settled` will never change if they are `live`."""

    text: str
    settled: str
    spoken_ms: int
    is_backchannel: bool = False  # as far as it goes


class MediaRead(Addressed):
    id: str
    error: str | None = None
    unchanged: bool = False  # a frame too like the last one kept; it is dropped
    text: str = ""  # of a recording
    look: bytes = b""  # of a frame or clip: a few pixels, to tell one scene from another
    still: bytes = b""  # a small JPEG of it, if one was wanted
    sound: str | None = None  # of a recording, as in `Transcript`


# Reports about jobs


class JobReport(Addressed):
    job: int


class Prompted(JobReport):
    tokens: int
    picture_tokens: int
    cached_tokens: int
    cached_picture_tokens: int


class Looked(JobReport):
    """What the vision model saw for this reply, as the chat model was told it."""

    text: str


class Stages(JobReport):
    """Sent just before the first output."""

    prefill_ms: int
    phrase_ms: int
    talk_ms: int


class Words(JobReport):
    """Text; when spoken, its sound follows and lasts about `duration_ms`."""

    text: str
    tokens: int  # generated so far
    duration_ms: int = 0


class Sound(JobReport, kw_only=True):
    data: bytes = b""


class Called(JobReport):
    name: str
    arguments: str  # whole, and valid JSON


class GateScores(JobReport):
    # A list for each question, or one from a trained gate. A clip may have several scores.
    scores: list[list[float]]
    prompt: str = ""  # what a trained gate's model is asked, if its score calls for a remark
    text: str | None = None  # a remark that the gate has written itself
    delegated: str | None = None
    is_provisional: bool = False  # it has put a look off, so it must run even on a still scene


class Interpreted(JobReport):
    intent: Intent
    rule: Rule = Rule()
    ends: list[str] = []  # of the standing requests
    work: DelegatedWork | None = None  # if another server would do it better


class TimedText(Struct, frozen=True, array_like=True):
    text: str  # with any space before it
    start: float  # in seconds
    end: float


class Passage(JobReport):
    start: float  # in seconds
    end: float
    text: str  # empty in the last, which gives the recording's length
    language: str | None = None
    confidence: float = 0.0
    no_speech: float = 0.0
    words: list[TimedText] = []  # if they were asked for; joined, they are the text


class ChunkDrawn(JobReport):
    pass


class FilePart(JobReport, kw_only=True):
    """A file, or a stretch of a stream, may be too large for one message."""

    last: bool
    size: str = ""  # of a picture, as WxH
    data: bytes = b""


class Ended(JobReport):
    outcome: Literal["done", "cancelled", "failed"]
    tokens: int = 0
    cut_short: bool = False
    code: ErrorCode | None = None
    message: str = ""


_Stream = Listen | Audio | Playing | PlayingStopped | Asked
InputCommand = _Stream | RequestPartial | Commit | Clear | Recording | Show | Sync
DrawingCommand = Draw | StartVideo | NextChunk | EndVideo
_ModelCommand = Prefill | DropStandby | Generate | RunGate | Interpret | Transcribe
JobCommand = _ModelCommand | Compress | DrawingCommand | Cancel | Credit
SessionCommand = InputCommand | JobCommand | Open | Close | Forget
Command = SessionCommand | Ping | Preload

JobEvent = (
    Prompted
    | Looked
    | Stages
    | Words
    | Sound
    | Called
    | GateScores
    | Interpreted
    | Passage
    | ChunkDrawn
    | FilePart
    | Ended
)
TurnEvent = SpeechBegan | SpeechResumed | TurnEnded | Transcript | Partial
SessionReport = JobEvent | TurnEvent | Consumed | Synced | MediaRead | SessionFailed
Report = SessionReport | Status
