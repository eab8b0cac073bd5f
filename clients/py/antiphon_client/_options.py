"""Declares the options of `antiphon talk` and `antiphon watch`."""

from typing import Annotated

from msgspec import Meta, Struct

from antiphon_client.internal.address import DEFAULT_URL
from antiphon_protocol.process.options import (
    ClientKey,
    ServerUrl,
    about,
    needing,
    positional,
    unless,
)
from antiphon_protocol.session import Persona, WatchRequest


class TalkOptions(Struct, kw_only=True):
    url: ServerUrl = DEFAULT_URL
    api_key: ClientKey = None
    audio: Annotated[str | None, about("a recording to send in place of the microphone")] = None
    video: Annotated[str | None, unless("draw", "a video or a photograph to show")] = None
    text: Annotated[str | None, about("a message to send in place of speech")] = None
    out: Annotated[str | None, unless("draw", "a sound file to write in place of the speaker")] = (
        None
    )
    instructions: Annotated[str | None, unless("draw", "the system prompt")] = None
    voice: Annotated[str | None, unless("draw", "one of the server's voices")] = None
    agent: Annotated[str | None, unless("draw", "one of the server's agents, to talk to")] = None
    silence_ms: Annotated[int, about("the silence that ends a turn", ge=0, le=60_000)] = 500
    loudspeaker: Annotated[bool, about("mute the microphone while an answer plays")] = False
    draw: Annotated[str | None, about("generate video of this; what you say steers it")] = None
    save_video: Annotated[
        str, needing("draw", "the MP4 file for --draw; - for standard output")
    ] = "drawn.mp4"
    chunks: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        needing("draw", "its length (default: until the steering is over)"),
    ] = None


class Camera(Struct, forbid_unknown_fields=True):
    source: str
    requests: list[str | WatchRequest] = []  # beside those for every camera


class WatchCommandOptions(Struct, kw_only=True):
    source: Annotated[
        str | None, positional("a file, a webcam's number, or an rtsp:// or http:// camera")
    ] = None
    request: Annotated[
        list[str], positional("what to watch for, each in quotes: 'tell me when the kettle boils'")
    ] = []
    camera: Annotated[list[str], about("more sources to watch for the same")] = []
    cameras: Annotated[
        dict[str, Camera], about('sources by name, as JSON: {"door": {"source": "0"}}')
    ] = {}
    url: ServerUrl = DEFAULT_URL
    api_key: ClientKey = None
    webhook: Annotated[str | None, about("an address to post each alert to")] = None
    webhook_secret: Annotated[str | None, needing("webhook", "a secret that signs each post")] = (
        None
    )
    save: Annotated[str | None, about("a folder for each alert's best picture and a clip")] = None
    jsonl: Annotated[str | None, about("a file to add each alert to; - for standard output")] = None
    fps: Annotated[float, about("the most frames a second to send", gt=0, le=60)] = 1.0
    threshold: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None, about("the score at which to alert")
    ] = None
    cooldown_ms: Annotated[
        Annotated[int, Meta(ge=0)] | None, about("the least time between alerts")
    ] = None
    persona: Annotated[Persona | None, about("default, silent or talkative")] = None
