"""Events that a client sends. `bytes` fields travel as base64."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from antiphon_protocol import limits
from antiphon_protocol.items import Id, Item, ItemReference
from antiphon_protocol.sampling import Fps, Prompt, Sampling, Transition
from antiphon_protocol.session import MaxTokens, Metadata, Modalities, Text

EventId = Annotated[str, Meta(max_length=limits.LABEL_CHARS)]
_Count = Annotated[int, Meta(ge=0, le=2**53)]
Timestamp = Annotated[float, Meta(ge=0, le=1e15)]  # milliseconds, on any clock


class _Event(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    event_id: EventId | None = None


class SessionUpdate(_Event, tag="session.update"):
    session: dict[str, Any]


class AudioAppend(_Event, tag="input_audio_buffer.append"):
    audio: bytes


class AudioCommit(_Event, tag="input_audio_buffer.commit"):
    pass


class AudioClear(_Event, tag="input_audio_buffer.clear"):
    pass


class VideoAppend(_Event, tag="input_video_buffer.append"):
    """One of `image` and `video`, as base64 or a data URL."""

    image: str | UnsetType = UNSET
    video: str | UnsetType = UNSET
    timestamp_ms: Timestamp | None = None


class VideoClear(_Event, tag="input_video_buffer.clear"):
    pass


class ItemCreate(_Event, tag="conversation.item.create"):
    item: Item
    previous_item_id: Id | None = None


class ItemRetrieve(_Event, tag="conversation.item.retrieve"):
    item_id: Id


class ItemDelete(_Event, tag="conversation.item.delete"):
    item_id: Id


class ItemTruncate(_Event, tag="conversation.item.truncate"):
    item_id: Id
    audio_end_ms: Annotated[int, Meta(ge=0)]
    content_index: Literal[0] = 0


class ResponseOptions(Struct, kw_only=True, omit_defaults=True):
    """Overrides for one response. Null means the session's own value."""

    instructions: Text | None = None
    output_modalities: Modalities | None = None
    max_output_tokens: MaxTokens | None = None
    audio: dict[str, Any] | None = None
    metadata: Metadata | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    temperature: Any = None  # of the beta and duplex dialects
    conversation: str | None = None  # "none" keeps the response out of the conversation
    input: Annotated[list[Item | ItemReference], Meta(max_length=limits.ITEMS)] | None = None


class ResponseCreate(_Event, tag="response.create"):
    response: ResponseOptions | None = None


class ResponseCancel(_Event, tag="response.cancel"):
    response_id: Id | None = None


class OutputAudioClear(_Event, tag="output_audio_buffer.clear"):
    pass


class OutputVideoStart(Sampling, tag_field="type", tag="output_video.start", kw_only=True):
    event_id: EventId | None = None
    prompt: Prompt
    fps: Fps = 24
    max_chunks: Annotated[int, Meta(ge=1, le=limits.VIDEO_FRAMES)] | None = None
    follow_speech: bool = False
    realtime: bool | None = None  # no faster than it plays; null if endless or following speech
    image: str | None = None  # to go on from, as base64 or a data URL
    quality: Literal["high", "lossless"] = "high"


class OutputVideoSteer(_Event, tag="output_video.steer"):
    prompt: Prompt
    transition_chunks: Transition | None = None


class OutputVideoStop(_Event, tag="output_video.stop"):
    pass


# These four are about the connection. They act at once, ahead of any event that is waiting.


class SessionHeartbeat(_Event, tag="session.heartbeat"):
    pass


class SessionEventAck(_Event, tag="session.event_ack"):
    server_event_seq: Annotated[int, Meta(ge=0)]


class SessionResume(_Event, tag="session.resume"):
    session_id: str
    resume_token: str
    last_received_server_event_seq: _Count = 0
    snapshot: str | None = None  # the latest, for a gateway that does not have the session
    client_event_count: _Count = 0  # that cannot be sent again


class SessionClose(_Event, tag="session.close"):
    reason: Annotated[str, Meta(max_length=limits.LABEL_CHARS)] | None = None


ConnectionEvent = SessionHeartbeat | SessionEventAck | SessionResume | SessionClose
ConversationEvent = (
    SessionUpdate
    | AudioAppend
    | AudioCommit
    | AudioClear
    | VideoAppend
    | VideoClear
    | ItemCreate
    | ItemRetrieve
    | ItemDelete
    | ItemTruncate
    | ResponseCreate
    | ResponseCancel
    | OutputAudioClear
    | OutputVideoStart
    | OutputVideoSteer
    | OutputVideoStop
)
ClientEvent = ConversationEvent | ConnectionEvent
