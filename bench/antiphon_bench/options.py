"""Declares the options of `antiphon bench` and `antiphon eval`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from antiphon_protocol.process.options import ClientKey, about, needing, positional

Scenario = Literal["voice", "camera", "watch", "video", "soak", "pauses"]
MOST_SESSIONS = 100_000
SILENCE_MS = 500
REPLY_TOKENS = 48  # about a dozen seconds of speech, so that a run takes minutes
_AnyServer = Annotated[str | None, about("any Realtime server; without it, Antiphon is started")]


class BenchOptions(Struct, kw_only=True):
    url: _AnyServer = None
    api_key: ClientKey = None
    against: Annotated[str | None, about("a second server, to compare with")] = None
    against_key: Annotated[str | None, about("its API key")] = None
    scenario: Annotated[Scenario, about("what the callers do")] = "voice"
    sessions: Annotated[int, about("calls at once", ge=1, le=MOST_SESSIONS)] = 1
    seconds: Annotated[
        Annotated[float, Meta(gt=0, le=7 * 86_400)] | None,
        about("the length of a round (default: 100; 1800 in a soak)"),
    ] = None
    ramp: Annotated[bool, about("find how many calls meet the targets")] = False
    target: Annotated[list[str], about("a figure's ceiling, such as wait_p95=2000")] = []
    silence_ms: Annotated[int, about("the silence that ends a turn", ge=1)] = SILENCE_MS
    reply_tokens: Annotated[int, about("the most tokens in a reply", ge=1)] = REPLY_TOKENS
    interruptions: Annotated[float, about("the share of replies spoken over", ge=0, le=1)] = 0.15
    recordings: Annotated[list[str], about("sound files or folders: a turn in each file")] = []
    labelled_turns: Annotated[
        str | None, needing("scenario=pauses", "a folder of recorded turns, with a labels.csv")
    ] = None
    echo: Annotated[float, about("the level at which replies are fed back", ge=0, le=1)] = 0.0
    echo_ms: Annotated[int, about("how late that echo is", ge=0, le=5_000)] = 200
    noise_db: Annotated[
        Annotated[float, Meta(ge=-90, le=0)] | None,
        about("steady noise, in dB from full scale, such as -40"),
    ] = None
    telephone: Annotated[bool, about("call through 8 kHz G.711")] = False
    video: Annotated[str | None, about("a video or photograph for the camera")] = None
    session: Annotated[dict[str, Any], about("session settings, as JSON")] = {}
    tool_outputs: Annotated[dict[str, Any], about("each tool's output by name, as JSON")] = {}
    processes: Annotated[int, about("processes to make the calls", ge=1, le=256)] = 1
    json: Annotated[str | None, about("a file for the figures and every sample")] = None
    html: Annotated[str | None, about("a file for the report")] = None


class EvalOptions(Struct, kw_only=True):
    script: Annotated[str, positional("a TOML file of cases")]
    url: _AnyServer = None
    api_key: ClientKey = None
    repeats: Annotated[int, about("runs of each case", ge=1)] = 3
    sessions: Annotated[int, about("cases at once, a call each", ge=1, le=MOST_SESSIONS)] = 1
    only: Annotated[list[str], about("the names or tags of the cases to run")] = []
    min_pass_rate: Annotated[float, about("the share of runs that must pass", gt=0, le=1)] = 1.0
    turn_timeout: Annotated[float, about("seconds that an answer may take", gt=0)] = 120.0
    speech_url: Annotated[
        str | None, about("an OpenAI-compatible server to speak the user's turns")
    ] = None
    speech_key: Annotated[str | None, needing("speech_url", "its API key")] = None
    speech_model: Annotated[str, about("the model that speaks the user's turns")] = "tts-1"
    json: Annotated[str | None, about("a file for the scores and every reply")] = None
    html: Annotated[str | None, about("a file for the report")] = None
