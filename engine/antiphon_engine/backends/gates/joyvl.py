"""A JoyVL checkpoint answers each frame with a control token, for silence or for a response."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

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
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.link import GateFrame, GateInfo, GateRequest

_SILENCE, _RESPONSE, _DELEGATION = "</silence>", "</response>", "</delegation>"
_MARKS = any_of(GATE_MARKS)
# The makers' own server shows it up to 100 frames, and samples its words in this way.
_WINDOW, _LEAST_WINDOW, _FRAME_TOKENS, _OTHER_TOKENS = 100, 8, 290, 3_000
_SAMPLING = Decoding(
    temperature=0.8, top_p=0.9, top_k=40, repetition_penalty=1.1, presence_penalty=1.5
)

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

    def __init__(
        self, model: LanguageModel, prompt: str | None = None, temperature: float | None = None
    ) -> None:
        room = (model.window - _OTHER_TOKENS) // _FRAME_TOKENS if model.window else _WINDOW
        window = max(_LEAST_WINDOW, min(room, _WINDOW))
        self.info = GateInfo(0.5, window, trained=True, converses=True)
        self._model, self._prompt, self._sampling = model, prompt, _SAMPLING
        if temperature is not None:
            self._sampling = replace(_SAMPLING, temperature=temperature)

    def open(self) -> "_JoySession":
        return _JoySession(self._model.open(), self._prompt, self._sampling)


class _JoySession:
    def __init__(self, chat: Chat, prompt: str | None, sampling: Decoding) -> None:
        self._chat, self._prompt, self._sampling = chat, prompt, sampling

    async def judge(
        self,
        request: GateRequest,
        frames: Sequence[ResolvedFrame],
        fresh: int,
        memory: str,
        control: JobControl,
    ) -> Verdict:
        messages = _messages(self._prompt or _PERSONAS[request.persona], frames, fresh, memory)
        score = await self._chat.score_choice(messages, [_RESPONSE], [_SILENCE], control)
        if score < request.threshold:
            return Verdict([[score]])
        options = DecodeOptions(opening=Marked(_RESPONSE), decoding=self._sampling)
        line = await generate_text(self._chat, messages, request.max_tokens, control, options, "\n")
        if line.startswith(_SILENCE):  # another server draws the mark again
            return Verdict([[score]])
        text, question = parse(line)
        delegated = None if request.persona == "silent" else question
        return Verdict([[score]], text=text, delegated=delegated)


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
    prompt: str, frames: Sequence[ResolvedFrame], fresh: int, memory: str
) -> list[PromptMessage]:
    messages = [PromptMessage("system", [Marked(prompt)])]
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
