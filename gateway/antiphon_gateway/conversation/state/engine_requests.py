"""Makes a session's items and settings into what the engine is asked, if it can be asked that."""

import itertools
import re
from collections.abc import Iterable, Sequence

import msgspec

from antiphon_gateway.conversation.state.history import Entry
from antiphon_gateway.conversation.state.settings import TEMPERATURE, functions, voice_of
from antiphon_protocol import limits, link
from antiphon_protocol.decoding import HIGHEST_TEMPERATURE, Decoding
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.items import FunctionCall
from antiphon_protocol.sampling import Sampling, sized
from antiphon_protocol.session import (
    DEFAULT_INSTRUCTIONS,
    FunctionChoice,
    McpChoice,
    ServerVad,
    Session,
)

_PART_BYTES = 20  # for what a template puts around it
_PICTURE_BYTES = 270
_MOST_CHARS_A_TOKEN = 16  # on average, of any text
_TOO_LONG = "(This was too long to read.)"
_NO_PICTURE = "(A picture that was here can no longer be seen.)"
_SENTENCES = re.compile(r".*(?:[.!?][\"'”’)]*(?=\s|$)|[。！？])", re.DOTALL)
CAMERA_OFF = link.Note("[The camera has been turned off, so you can no longer see.]")
NEW_SOURCE = link.Note("[The camera now shows something else. What you saw before has gone.]")
# Keys of a session's extras.
STOPS, SCHEMA, DECODING, LANGUAGE = "chat_stops", "chat_schema", "chat_decoding", "chat_language"

_PROMPT_CHARS = 1_000  # more than Whisper has room for
_NO_PARAMETERS = {"type": "object", "properties": {}}


def context_of(
    instructions: str, summary: str, entries: Sequence[Entry], frame: str | None
) -> link.Context:
    """Returns the messages. A `frame` that no entry shows goes with the user's latest words."""
    if any(frame in entry.shown for entry in entries):
        frame = None
    host = frame_host(entries)
    # A call moves down to its output, which is the news that the next reply must speak of.
    answered = {e.use.id for e in entries if e.use and e.use.output is not None}
    messages = [link.ContextMessage("system", (instructions,) if instructions else ())]
    lead = list(itertools.takewhile(lambda entry: entry.role == "system", entries))
    messages += [link.ContextMessage("system", _parts_of(entry)) for entry in lead]
    if summary:
        messages.append(link.ContextMessage("user", (f"(Earlier: {summary})",)))
    for entry in entries[len(lead) :]:
        messages.append(_showing(frame if entry is host else entry.frame))
        messages.append(link.ContextMessage("user", entry.notes))
        if entry.was_cut and not entry.too_long:
            messages += _cut_reply(entry, is_last=entry is entries[-1])
        elif not (isinstance(entry.item, FunctionCall) and entry.item.call_id in answered):
            messages.append(link.ContextMessage(entry.role, _parts_of(entry)))
    if host is None:
        messages.append(_showing(frame))
    if entries and (briefing := entries[-1].briefing):
        messages.append(link.ContextMessage("user", (link.Note(briefing, tells_of_scene=True),)))
    runs = itertools.groupby((m for m in messages if m.parts), lambda message: message.role)
    merged = [
        link.ContextMessage(role, tuple(p for m in run for p in m.parts)) for role, run in runs
    ]
    return tuple(merged) or (link.ContextMessage("user", ("",)),)


def unfinished(context: link.Context) -> link.Context:
    """Returns the context as a prefill needs it, ending with a message of the user's."""
    return context if context[-1].role == "user" else (*context, link.ContextMessage("user", ()))


def entry_bytes(entry: Entry) -> int:
    return _bytes([*entry.notes, *_parts_of(entry)]) + (_PICTURE_BYTES if entry.frame else 0)


def context_bytes(context: link.Context) -> int:
    return _bytes(part for message in context for part in message.parts)


def cannot_fit(context: link.Context, model_tokens: int | None) -> bool:
    """Says whether a context is so long that only to count its tokens would hold others up."""
    most = limits.HISTORY_CHARS + limits.TEXT_CHARS
    size = sum(len(_text_of(part)) for message in context for part in message.parts)
    return size > min(most, (model_tokens or most) * _MOST_CHARS_A_TOKEN)


def frame_host(entries: Sequence[Entry]) -> Entry | None:
    """Returns the entry that a new frame would go with, if the user spoke last and showed none."""
    if entries and entries[-1].role == "user" and entries[-1].frame is None:
        return entries[-1]
    return None


def directed(context: link.Context, instructions: str) -> link.Context:
    """Adds a response's own instructions at the end, where they cost no rereading."""
    if context[-1].role != "user":
        task = f"{instructions} Add nothing more."
        note = link.Note(f"[Do this now, speaking directly to the user: {task}]")
        return (*context, link.ContextMessage("user", (note,)))
    note = link.Note(f"[For this reply, follow these instructions over any others: {instructions}]")
    return (*context[:-1], link.ContextMessage("user", (*context[-1].parts, note)))


def _cut_reply(entry: Entry, *, is_last: bool) -> list[link.ContextMessage]:
    """Keeps a reply's whole sentences, since a model that is shown half ones writes half ones."""
    sentences = _SENTENCES.match(text := entry.text)
    whole = sentences[0] if sentences else ""
    kept = [link.ContextMessage("assistant", (whole,) if whole else ())]
    if not (rest := text[len(whole) :].strip()):
        return kept
    then = "" if is_last else " Leave that, and answer only what follows."
    # In brackets, it has a tiny model open its own reply with a remark like it.
    note = link.Note(f'You began to say "{rest}", and the user cut in.{then}')
    return [*kept, link.ContextMessage("user", (note,))]


def _parts_of(entry: Entry) -> tuple[link.Part, ...]:
    if not entry.too_long:
        return (*[_NO_PICTURE] * entry.has_lost_pictures, *entry.parts)
    if (use := entry.use) is None:
        return (_TOO_LONG,)
    return (msgspec.structs.replace(use, arguments="{}", output=use.output and _TOO_LONG),)


def _bytes(parts: Iterable[link.Part]) -> int:
    return sum(
        _PICTURE_BYTES
        if isinstance(part, link.PictureRef)
        else _PART_BYTES + len(_text_of(part).encode())
        for part in parts
    )


def _text_of(part: link.Part) -> str:
    if isinstance(part, link.ToolUse):
        return part.arguments + (part.output or "")
    if isinstance(part, link.SoundRef):
        return part.transcript
    if isinstance(part, link.Note):
        return part.text
    return part if isinstance(part, str) else ""


def _showing(frame: str | None) -> link.ContextMessage:
    return link.ContextMessage("user", (link.PictureRef(frame),) if frame else ())


def listening(session: Session) -> link.Listen:
    heard, vad = session.audio.input, session.audio.input.turn_detection
    listen = link.Listen(session.id, live=session.type == "transcription")
    listen.reduces_noise = heard.noise_reduction is not None
    if vad:
        listen.one_speaker = session.type == "realtime"  # a transcript may be of a whole room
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
        as_prose=session.instructions == DEFAULT_INSTRUCTIONS,
    )


def _decoding(session: Session) -> Decoding:
    # On a socket any value is accepted, since an error would end some clients' calls.
    if type(temperature := session.extras.get(TEMPERATURE, "")) in (int, float):
        return Decoding(temperature=float(min(max(temperature, 0), HIGHEST_TEMPERATURE)))
    return Decoding(**session.extras.get(DECODING, {}))


def require_sight(sees: bool, param: str) -> None:
    if not sees:
        message = f"{param}: The served model reads text only; give it eyes with --vision-model."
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
