"""Any vision-chat model can be a gate, by answering one question about a frame in one pass."""

import math
from collections.abc import Sequence

from PIL import Image

from antiphon_engine.interfaces import (
    DESCRIBE,
    NO,
    YES,
    Chat,
    LanguageModel,
    Picture,
    PromptMessage,
    ResolvedFrame,
    Verdict,
    generate_text,
)
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_protocol.link import GateInfo, GateRequest, Question

# A small model is biased on a question, whatever it is shown. The bias shows on a blank
# picture, where the odds should be these, and is taken off every frame's odds.
_BLANK_ODDS = 0.2
_LEAST_BIAS = 0.25  # since a good model is rightly sure that a blank shows no cat
_MOST_BIAS = 7.0  # since "is the room empty?" is rightly likely on a blank


class QuestionGate:
    reads_clips = False
    most_pixels: int | None = None
    info = GateInfo(0.45)  # a small thing in a large scene seldom scores over a half

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._blank = model, Picture(Image.new("RGB", (640, 480), "grey"))

    def open(self) -> "_QuestionSession":
        return _QuestionSession(self._model.open(), self._blank)


class _QuestionSession:
    def __init__(self, chat: Chat, blank: Picture) -> None:
        self._chat, self._blank = chat, blank
        self._question, self._bias = Question(""), 1.0

    async def judge(
        self,
        request: GateRequest,
        frames: Sequence[ResolvedFrame],
        fresh: int,
        memory: str,
        control: JobControl,
    ) -> Verdict:
        pictures = [picture for frame in frames[-fresh:] for picture in frame.pictures]
        scores, text = [], None
        if question := request.question:
            scores = [await self._score(question, picture, control) for picture in pictures]
        if request.narrates:
            asked = [PromptMessage("user", [pictures[-1], DESCRIBE])]
            text = await generate_text(self._chat, asked, request.max_tokens, control, until=". ")
            text = text and f"{text.rstrip('.')}."
        opening = " No," if self._question.wants_no else " Yes,"
        return Verdict(scores, self._question.text, opening, text)

    async def _score(self, question: Question, picture: Picture, control: JobControl) -> float:
        if question != self._question:
            blank = await self._chance(self._blank, question, control)
            odds = blank / (1 - blank) if blank < 1 else math.inf
            self._bias = min(max(odds / _BLANK_ODDS, _LEAST_BIAS), _MOST_BIAS)
            self._question = question
        chance = await self._chance(picture, self._question, control)
        chance /= chance + (1 - chance) * self._bias
        return 1 - chance if self._question.wants_no else chance

    async def _chance(self, picture: Picture, question: Question, control: JobControl) -> float:
        return await self._chat.score_choice(
            [PromptMessage("user", [picture, question.text])], YES, NO, control
        )
