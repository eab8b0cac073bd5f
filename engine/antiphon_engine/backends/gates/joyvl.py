"""A JoyVL checkpoint answers each frame with a control token, for silence or for a response."""

import re
from collections.abc import Sequence

from antiphon_engine.backends.prompt.chat_messages import any_of, defused
from antiphon_engine.interfaces import (
    Chat,
    DecodeOptions,
    LanguageModel,
    Marked,
    Picture,
    PromptMessage,
    ResolvedFrame,
    Verdict,
    generate_text,
)
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_protocol.control_text import GATE_MARKS
from antiphon_protocol.link import GateFrame, GateInfo, GateRequest

_SILENCE, _RESPONSE, _DELEGATION = "</silence>", "</response>", "</delegation>"
_MARKS = any_of(GATE_MARKS)
_WINDOW = 16  # frames; earlier ones are in the memory

_WATCH = (
    "You are watching a live video, a frame at a time, each under its time. "
    "After every frame, reply in exactly one of these ways.\n"
    f"{_SILENCE} when there is nothing new to tell the user.\n"
    f"{_RESPONSE} and then your words, when the user's query calls for them now."
)
_DELEGATE = (
    f"\n{_RESPONSE}, a short word to the user, {_DELEGATION} and then a question, when the "
    "query is too hard for you and a stronger model should answer that question."
)
_PERSONAS = {
    "default": _WATCH + _DELEGATE,
    "silent": f"{_WATCH}\nNever delegate.",
    "talkative": f"{_WATCH}{_DELEGATE}\nAlso report any notable change unasked, but only once.",
}


class JoyGate:
    reads_clips = False
    most_pixels: int | None = 512 * 512
    info = GateInfo(0.5, _WINDOW, trained=True, converses=True)

    def __init__(self, model: LanguageModel) -> None:
        self._model = model

    def open(self) -> "_JoySession":
        return _JoySession(self._model.open())


class _JoySession:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    async def judge(
        self,
        request: GateRequest,
        frames: Sequence[ResolvedFrame],
        fresh: int,
        memory: str,
        control: JobControl,
    ) -> Verdict:
        messages = _messages(request, frames, fresh, memory)
        score = await self._chat.score_choice(messages, [_RESPONSE], [_SILENCE], control)
        if score < request.threshold:
            return Verdict([score])
        decode_options = DecodeOptions(opening=Marked(_RESPONSE))
        text, question = parse(
            await generate_text(self._chat, messages, request.max_tokens, control, decode_options)
        )
        return Verdict(
            [score], text=text, delegated=None if request.persona == "silent" else question
        )


def parse(payload: str) -> tuple[str, str | None]:
    """Split what follows `</response>` into words for the user and any delegated question."""
    payload = re.split(f"{_SILENCE}|{_RESPONSE}", payload)[0]
    text, tag, question = payload.partition(
        _DELEGATION if _DELEGATION in payload else "<delegation>"
    )
    text, question = (
        " ".join(re.sub("</?delegation>", " ", each).split()) for each in (text, question)
    )
    return text, question if tag else None


def _messages(
    request: GateRequest, frames: Sequence[ResolvedFrame], fresh: int, memory: str
) -> list[PromptMessage]:
    messages = [PromptMessage("system", [Marked(_PERSONAS[request.persona])])]
    parts: list[str | Picture] = [memory] if memory else []
    for index, frame in enumerate(frames):
        told = [frame.info.told] if frame.info.told else []
        parts += [*told, f"<{frame.info.seconds:.1f} seconds>", frame.pictures[-1]]
        if index < len(frames) - fresh:
            messages += [
                PromptMessage("user", parts),
                PromptMessage("assistant", [_reply(frame.info)]),
            ]
            parts = []
    return [*messages, PromptMessage("user", parts)]


def _reply(frame: GateFrame) -> Marked:
    """Only the marks written here are meant, and none in the words between them."""
    said, question = (defused(each or "", _MARKS) for each in (frame.said, frame.delegated))
    if frame.delegated is not None:
        return Marked(f"{_RESPONSE} {said} {_DELEGATION} {question}")
    return Marked(f"{_RESPONSE} {said}" if said else _SILENCE)
