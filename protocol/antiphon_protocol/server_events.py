"""Events that the server sends. `bytes` fields travel as base64."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from antiphon_protocol.ids import new_event_id
from antiphon_protocol.items import Item, McpError, Response
from antiphon_protocol.session import Region


class _Event(Struct, tag_field="type", kw_only=True):
    event_id: str = field(default_factory=new_event_id)


class ErrorDetail(Struct, kw_only=True):
    type: str = "invalid_request_error"
    code: str | None = None
    message: str
    param: str | None = None
    event_id: str | None = None


class Error(_Event, tag="error"):
    error: ErrorDetail


class SessionCreated(_Event, tag="session.created"):
    session: dict[str, Any]


class SessionUpdated(_Event, tag="session.updated"):
    session: dict[str, Any]


class _SessionEvent(_Event):
    session_id: str


class SessionHeartbeatAck(_SessionEvent, tag="session.heartbeat_ack"):
    client_event_count: int  # that need not be sent again, less those about the connection


class SessionResumed(_SessionEvent, tag="session.resumed"):
    session: dict[str, Any]
    resume_token: str
    attachment_generation: int
    client_event_count: int
    restored: bool | UnsetType = UNSET  # from a snapshot, so any response in flight is lost


class SessionSnapshot(_Event, tag="session.snapshot"):
    """The session's state, sealed, for its client to keep. An empty one withdraws the last."""

    data: str
    more: bool = False  # the next such event has more of it
    secret: str | None = None  # with which to resume, in the place of a client secret


class SessionReplaced(_SessionEvent, tag="session.replaced"):
    pass


class SessionClosed(_SessionEvent, tag="session.closed"):
    reason: str


class SessionExpired(_SessionEvent, tag="session.expired"):
    reason: str


class SessionResyncRequired(_SessionEvent, tag="session.resync_required"):
    reason: str


class SpeechStarted(_Event, tag="input_audio_buffer.speech_started"):
    item_id: str
    audio_start_ms: int


class SpeechStopped(_Event, tag="input_audio_buffer.speech_stopped"):
    item_id: str
    audio_end_ms: int


class AudioCommitted(_Event, tag="input_audio_buffer.committed"):
    item_id: str
    previous_item_id: str | None = None


class AudioCleared(_Event, tag="input_audio_buffer.cleared"):
    pass


class TimeoutTriggered(_Event, tag="input_audio_buffer.timeout_triggered"):
    item_id: str
    audio_start_ms: int
    audio_end_ms: int


class OutputAudioStarted(_Event, tag="output_audio_buffer.started"):
    response_id: str


class OutputAudioStopped(_Event, tag="output_audio_buffer.stopped"):
    response_id: str


class OutputAudioCleared(_Event, tag="output_audio_buffer.cleared"):
    response_id: str


class VideoCleared(_Event, tag="input_video_buffer.cleared"):
    pass


class ItemAdded(_Event, tag="conversation.item.added"):
    item: Item
    previous_item_id: str | None = None


class ItemDone(_Event, tag="conversation.item.done"):
    item: Item
    previous_item_id: str | None = None


class ItemRetrieved(_Event, tag="conversation.item.retrieved"):
    item: Item


class ItemDeleted(_Event, tag="conversation.item.deleted"):
    item_id: str


class ItemTruncated(_Event, tag="conversation.item.truncated"):
    item_id: str
    audio_end_ms: int
    content_index: int = 0


class _InputEvent(_Event, kw_only=True):
    item_id: str
    content_index: int = 0


class TranscriptionDelta(_InputEvent, tag="conversation.item.input_audio_transcription.delta"):
    delta: str


class TranscriptionCompleted(
    _InputEvent, tag="conversation.item.input_audio_transcription.completed"
):
    transcript: str
    usage: dict[str, Any]
    languages: list[dict[str, str]] | UnsetType = UNSET


class TranscriptionFailed(_InputEvent, tag="conversation.item.input_audio_transcription.failed"):
    error: dict[str, str]


class ResponseCreated(_Event, tag="response.created"):
    response: Response


class ResponseDone(_Event, tag="response.done"):
    response: Response


class OutputItemAdded(_Event, tag="response.output_item.added"):
    response_id: str
    item: Item
    output_index: int = 0


class OutputItemDone(_Event, tag="response.output_item.done"):
    response_id: str
    item: Item
    output_index: int = 0


class _PartEvent(_Event):
    response_id: str
    item_id: str


class _OutputEvent(_PartEvent, kw_only=True):
    output_index: int = 0
    content_index: int = 0


class ContentPart(Struct, omit_defaults=True):
    type: Literal["audio", "text"]
    transcript: str | None = None
    text: str | None = None


class ContentPartAdded(_OutputEvent, tag="response.content_part.added"):
    part: ContentPart


class ContentPartDone(_OutputEvent, tag="response.content_part.done"):
    part: ContentPart


class AudioDelta(_OutputEvent, tag="response.output_audio.delta"):
    delta: bytes


class AudioDone(_OutputEvent, tag="response.output_audio.done"):
    pass


class TranscriptDelta(_OutputEvent, tag="response.output_audio_transcript.delta"):
    delta: str


class TranscriptDone(_OutputEvent, tag="response.output_audio_transcript.done"):
    transcript: str


class TextDelta(_OutputEvent, tag="response.output_text.delta"):
    delta: str


class TextDone(_OutputEvent, tag="response.output_text.done"):
    text: str


class _CallEvent(_PartEvent, kw_only=True):
    output_index: int = 0
    call_id: str


class ArgumentsDelta(_CallEvent, tag="response.function_call_arguments.delta"):
    delta: str


class ArgumentsDone(_CallEvent, tag="response.function_call_arguments.done"):
    name: str
    arguments: str


class _McpEvent(_Event):
    item_id: str


class McpListingBegan(_McpEvent, tag="mcp_list_tools.in_progress"):
    pass


class McpListingCompleted(_McpEvent, tag="mcp_list_tools.completed"):
    pass


class McpListingFailed(_McpEvent, tag="mcp_list_tools.failed"):
    error: McpError  # OpenAI's event gives no cause


class McpArgumentsDelta(_PartEvent, tag="response.mcp_call_arguments.delta"):
    output_index: int
    delta: str


class McpArgumentsDone(_PartEvent, tag="response.mcp_call_arguments.done"):
    output_index: int
    arguments: str


class _McpCallEvent(_McpEvent):
    output_index: int


class McpCallBegan(_McpCallEvent, tag="response.mcp_call.in_progress"):
    pass


class McpCallCompleted(_McpCallEvent, tag="response.mcp_call.completed"):
    pass


class McpCallFailed(_McpCallEvent, tag="response.mcp_call.failed"):
    pass


class ResponseTimings(_Event, tag="response.timings"):
    """Where the wait for a response's first output went, in milliseconds, stage after stage."""

    response_id: str
    drafted: bool
    quiet_ms: int
    transcribe_ms: int
    prefill_ms: int
    phrase_ms: int
    talk_ms: int
    held_ms: int


class WatchCondition(Struct):
    question: str
    answer: Literal["yes", "no"]  # the one that is waited for


class UnderstoodRequest(Struct):
    id: str
    query: str | None
    question: str | None  # all of them as one text; None if it waits for any notable change
    conditions: list[WatchCondition]
    combine: Literal["any", "all"]
    seconds: float  # for which it must last
    threshold: float | None
    region: Region | None


class WatchRequests(_Event, tag="watch.requests"):
    """The requests that stand, as they were understood."""

    requests: list[UnderstoodRequest]


class WatchDecision(_Event, tag="watch.decision"):
    """What the gate made of a frame, for one request. A frame that is overtaken gets none."""

    action: Literal["silence", "response", "delegate"]
    score: float | None  # None if there is nothing to watch for, or the gate failed
    timestamp_ms: float
    threshold: float
    unchanged: bool = False  # the scene was still, so the last score stands
    request_id: str | None = None


class WatchDelegation(_Event, tag="watch.delegation"):
    task_id: str
    status: Literal["submitted", "ready", "error", "cancelled"]
    question: str
    digest: str | UnsetType = UNSET
    media: str | UnsetType = UNSET  # a picture, as a data URL
    reason: str | UnsetType = UNSET  # of an error


class ChunkSummary(Struct):
    chunk_index: int
    frame_range: str
    summary_text: str


class WatchMemory(_Event, tag="watch.memory"):
    long_term_memory: str
    mid_term_summaries: list[ChunkSummary]


class OutputVideoChunk(_Event, tag="output_video.chunk"):
    """The next bytes of one fragmented MP4. A large chunk goes on in events with no frames."""

    index: int
    video: bytes
    num_frames: int = 0
    started_event_ids: list[str] = []
    active_event_ids: list[str] = []
    completed_event_ids: list[str] = []
    superseded_event_ids: list[str] = []


class OutputVideoSteerQueued(_Event, tag="output_video.steer.queued"):
    """Its `event_id` is the steer's own, or the id of the user's turn."""

    prompt: str


class OutputVideoDone(_Event, tag="output_video.done"):
    status: Literal["completed", "stopped", "failed"]
    chunks: int
    superseded_event_ids: list[str] = []  # steers that the end cut off


ServerEvent = (
    Error
    | SessionCreated
    | SessionUpdated
    | SessionHeartbeatAck
    | SessionResumed
    | SessionSnapshot
    | SessionReplaced
    | SessionClosed
    | SessionExpired
    | SessionResyncRequired
    | SpeechStarted
    | SpeechStopped
    | AudioCommitted
    | AudioCleared
    | TimeoutTriggered
    | OutputAudioStarted
    | OutputAudioStopped
    | OutputAudioCleared
    | VideoCleared
    | ItemAdded
    | ItemDone
    | ItemRetrieved
    | ItemDeleted
    | ItemTruncated
    | TranscriptionDelta
    | TranscriptionCompleted
    | TranscriptionFailed
    | ResponseCreated
    | ResponseDone
    | OutputItemAdded
    | OutputItemDone
    | ContentPartAdded
    | ContentPartDone
    | AudioDelta
    | AudioDone
    | TranscriptDelta
    | TranscriptDone
    | TextDelta
    | TextDone
    | ArgumentsDelta
    | ArgumentsDone
    | McpListingBegan
    | McpListingCompleted
    | McpListingFailed
    | McpArgumentsDelta
    | McpArgumentsDone
    | McpCallBegan
    | McpCallCompleted
    | McpCallFailed
    | ResponseTimings
    | WatchRequests
    | WatchDecision
    | WatchDelegation
    | WatchMemory
    | OutputVideoChunk
    | OutputVideoSteerQueued
    | OutputVideoDone
)
