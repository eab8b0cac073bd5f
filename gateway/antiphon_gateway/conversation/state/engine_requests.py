"""Makes a session's settings into requests to the engine, and refuses what that cannot do."""

from collections.abc import Iterable

import msgspec

from antiphon_gateway.conversation.state.settings import TEMPERATURE, functions, voice_of
from antiphon_protocol import limits, link
from antiphon_protocol.decoding import HIGHEST_TEMPERATURE, Decoding
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.sampling import Sampling, sized
from antiphon_protocol.session import FunctionChoice, McpChoice, ServerVad, Session

# Keys of a session's extras.
STOPS, SCHEMA, DECODING, LANGUAGE = "chat_stops", "chat_schema", "chat_decoding", "chat_language"

_PROMPT_CHARS = 1_000  # more than Whisper has room for
_NO_PARAMETERS = {"type": "object", "properties": {}}


def listening(session: Session) -> link.Listen:
    heard, vad = session.audio.input, session.audio.input.turn_detection
    listen = link.Listen(session.id, live=session.type == "transcription")
    if vad:
        timing = vad if isinstance(vad, ServerVad) else ServerVad()
        listen.threshold, listen.padding_ms = timing.threshold, timing.prefix_padding_ms
        listen.silence_ms = timing.silence_duration_ms
        listen.eagerness = None if isinstance(vad, ServerVad) else vad.eagerness
    if hints := heard.transcription:
        names = [hints.language] if hints.language else hints.languages or []
        listen.languages = language_codes(names)
        listen.prompt = hearing_prompt(hints.prompt or "", hints.keywords or [])
    return listen


def hearing_prompt(prompt: str, keywords: Iterable[str]) -> str:
    listed = ", ".join(keywords)
    whole = f"{prompt} {listed and listed + '.'}"
    return whole[-_PROMPT_CHARS:].strip()  # Whisper keeps the end of a long one


def language_codes(names: Iterable[str]) -> tuple[str, ...]:
    codes = (name.replace("_", "-").partition("-")[0].lower() for name in names)
    return tuple(dict.fromkeys(code for code in codes if code != "auto"))


def check_languages(
    codes: Iterable[str],
    engine: link.EngineInfo,
    param: str = "session.audio.input.transcription.language",
) -> None:
    for code in set(codes).difference(engine.languages):
        message = f"{param}: {code!r} is not a language code that the recogniser knows."
        raise RequestError(ErrorCode.INVALID_VALUE, message, param)


def toolbox(session: Session) -> link.Toolbox | None:
    choice, tools = session.tool_choice, functions(session)
    if isinstance(choice, FunctionChoice):
        tools = [tool for tool in tools if tool.name == choice.name]
    if choice == "none" or isinstance(choice, McpChoice) or not tools:
        return None
    schemas = (msgspec.json.encode(tool.parameters or _NO_PARAMETERS).decode() for tool in tools)
    return link.Toolbox(
        tuple(
            link.Tool(t.name, t.description or "", s) for t, s in zip(tools, schemas, strict=True)
        ),
        required=choice != "auto",
        parallel=session.parallel_tool_calls is not False and isinstance(choice, str),
    )


def unmet_tool_choice(session: Session) -> str | None:
    choice = session.tool_choice
    if choice in ("auto", "none") or toolbox(session):
        return None
    if isinstance(choice, FunctionChoice):
        return f"tool_choice names {choice.name!r}, which is not among the tools."
    if isinstance(choice, McpChoice):
        wanted = f"the tool {choice.name!r}" if choice.name else "a tool"
        return f"tool_choice asks for {wanted} of {choice.server_label!r}, and none is listed."
    return "tool_choice asks for a tool, and there is no function to call."


def request(session: Session, context: link.Context, language: str | None) -> link.Request:
    most, output = session.max_output_tokens, session.audio.output
    if len(allowed := listening(session).languages) == 1:
        language = allowed[0]
    speech = link.Speech(output.format, output.speed, voice_of(session), language)
    if asked := session.extras.get(LANGUAGE):
        speech = msgspec.structs.replace(speech, language=asked, needs_language=True)
    return link.Request(
        context,
        limits.OUTPUT_TOKENS if most == "inf" else most,
        speech if "audio" in session.output_modalities else None,
        toolbox(session),
        stops=tuple(session.extras.get(STOPS, ())),
        schema=session.extras.get(SCHEMA),
        decoding=_decoding(session),
    )


def _decoding(session: Session) -> Decoding:
    # On a socket any value is accepted, since an error would end some clients' calls.
    if type(temperature := session.extras.get(TEMPERATURE, "")) in (int, float):
        return Decoding(temperature=float(min(max(temperature, 0), HIGHEST_TEMPERATURE)))
    return Decoding(**session.extras.get(DECODING, {}))


def require_sight(sees: bool, param: str) -> None:
    if not sees:
        message = f"{param}: The served model reads text only; serve a vision model with --model."
        raise RequestError(ErrorCode.UNSUPPORTED_CONTENT, message, param)


def require_language(engine: link.EngineInfo) -> None:
    if engine.only_draws:
        message = (
            "This server only draws. To chat, listen and speak too, give --model a chat model, "
            "and --diffusion the pipeline."
        )
        raise RequestError(ErrorCode.MODEL_NOT_LOADED, message)


def require_diffusion(engine: link.EngineInfo) -> link.DiffusionInfo:
    if engine.diffusion is None:
        message = "No diffusion model is loaded; start the server with --diffusion MODEL."
        raise RequestError(ErrorCode.MODEL_NOT_LOADED, message)
    return engine.diffusion


def drawable(
    given: Sampling, pipeline: link.DiffusionInfo, most_pixels: int | None = None
) -> Sampling:
    if given.lora and given.lora.name not in pipeline.loras:
        message = "lora.name: It is not loaded; load it with --diffusion-lora NAME=ADAPTER."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "lora.name")
    return sized(given, min(pipeline.most_pixels, most_pixels or pipeline.most_pixels))
