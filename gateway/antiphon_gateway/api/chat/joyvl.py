"""JoyVL's ticks: a chat request brings a watch its next frames, and gets back its decision."""

import re
import time
from collections.abc import AsyncIterator

import msgspec

from antiphon_gateway.api.chat.bodies import ChatBody
from antiphon_gateway.api.chat.completions import Ending
from antiphon_gateway.api.chat.http_conversation import HttpConversation, refusal_of
from antiphon_gateway.api.chat.options import refuse_other_answers
from antiphon_gateway.conversation.input.events import FlushWatch, Tick
from antiphon_gateway.conversation.watch.remarks import Remark
from antiphon_gateway.conversation.watch.watcher import Settled
from antiphon_gateway.parsing import Json
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError

_FRAME_MS = 1_000


def read_tick(body: ChatBody, next_ms: float) -> Tick:
    """A frame with no time of its own is at `next_ms`, or a second after the one before it."""
    _refuse_unserved(body)
    frames: dict[str, tuple[str, float]] = {}
    texts, ms = [], next_ms if body.timestamp_ms is None else body.timestamp_ms
    for at, message in enumerate(body.messages):
        for index, part in enumerate(message.parts if message.role == "user" else ()):
            if part.picture:
                ms = ms if part.timestamp_ms is None else part.timestamp_ms
                frames[f"messages[{at}].content[{index}].image_url"] = (part.picture, ms)
                ms += _FRAME_MS
            elif part.type == "text" and part.text and part.text.strip():
                texts.append(part.text.strip())
    if not frames:
        raise RequestError(
            ErrorCode.MISSING_PARAMETER, "A tick needs a frame, as an image_url part."
        )
    query = "\n".join(texts)
    if len(frames) > limits.FRAMES_IN_A_TICK or len(query) > limits.TEXT_CHARS:
        limit = f"{limits.FRAMES_IN_A_TICK} frames and {limits.TEXT_CHARS} characters"
        raise RequestError(ErrorCode.TOO_LARGE, f"The limit of a tick is {limit}.")
    return Tick(frames, query or ("" if body.clear_query else None), event_id=None)


def _refuse_unserved(body: ChatBody) -> None:
    """Sampling fields pass: the decision is the gate's, and JoyVL's own server ignores them too."""
    refuse_other_answers(body)
    asks = {
        "tools": body.tools and body.tool_choice != "none",
        "response_format": body.response_format and body.response_format.type != "text",
        "modalities": set(body.modalities or ()) - {"text"},
        "stop": body.stop,
    }
    for param in filter(asks.get, asks):
        message = f"{param}: A tick's reply is the watch's decision, in text of a fixed form."
        raise RequestError(ErrorCode.INVALID_VALUE, message, param)


def following_ms(tick: Tick) -> float:
    return list(tick.frames.values())[-1][1] + _FRAME_MS


async def run_tick(session: HttpConversation, tick: Tick) -> AsyncIterator[str | Ending]:
    """The reply's content, in the form that a JoyVL model writes."""
    began, ending, text, spoke = time.monotonic(), Ending(), "", False
    opening, gap = "</response>", ""
    decision = failure = delegated = None
    session.give(tick, began)
    session.give(FlushWatch(event_id=None), began)
    while not isinstance(output := await session.next_output(), Settled):
        match output:
            case server.Error():
                failure = failure or refusal_of(output.error)
            case server.WatchDecision():
                decision = output
            case server.ResponseDone():
                ending.count(output.response)
            case Remark():
                delegated = output.delegated if delegated is None else delegated
                spoke, gap = True, " "
            case server.TextDelta():
                yield f"{opening}{gap}{_unmarked(output.delta)}"
                text, opening, gap = text + gap + output.delta, "", ""
    if failure:
        raise failure
    if rest := (opening if spoke else "</silence>") + (
        "" if delegated is None else f" </delegation> {_unmarked(delegated)}".rstrip()
    ):
        yield rest
    interaction = {
        "action": "silence" if not spoke else "response" if delegated is None else "delegate",
        "spoke": spoke,
        "text": text.strip(),
        "delegated_question": delegated or None,
        "delegation": _fields(session.delegations.popleft()) if session.delegations else None,
        "chunk_index": output.chunk_index,
        "frame_index": output.frame_index,
        "inference_skipped": not spoke and (decision is None or decision.score is None),
        "latency_ms": round((time.monotonic() - began) * 1000, 1),
        "memory": _fields(output.memory),
        "score": decision and decision.score,
        "unchanged": bool(decision and decision.unchanged),
    }
    ending.extra = {"interaction": interaction}
    yield ending


def _unmarked(words: str) -> str:
    """Clients read the decision from marks in the content. One may go on in the next delta."""
    return re.sub(r"<(?=[/d]|\Z)", "< ", words)


def _fields(event: server.ServerEvent) -> Json:
    fields: Json = msgspec.to_builtins(event)
    return {name: value for name, value in fields.items() if name not in ("type", "event_id")}
