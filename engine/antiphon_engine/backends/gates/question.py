"""A gate for any vision-chat model: one question about the frame, and one pass for its answer."""

import math
from collections.abc import Sequence

from PIL import Image

from antiphon_engine.interfaces import (
    DESCRIBE,
    Chat,
    LanguageModel,
    Picture,
    PromptMessage,
    ResolvedFrame,
    Verdict,
    generate_text,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_protocol.link import GateInfo, GateRequest, Question

_YES, _NO = ["Yes", " Yes", "yes", " yes"], ["No", " No", "no", " no"]
# A small model leans one way on a question whatever it is shown. The lean shows on a blank
# picture, where the odds should be these, and is taken off every frame's odds.
_BLANK_ODDS = 0.2
_LEAST_LEAN = 0.25  # since a good model is rightly sure that a blank shows no cat
_MOST_LEAN = 7.0  # since "is the room empty?" is rightly likely on a blank


class QuestionGate:
    reads_clips = False
    most_pixels: int | None = None
    info = GateInfo(0.45)  # a small thing in a large scene seldom scores over a half

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._blank = model, Picture(Image.new("RGB", (640, 480), "grey"))

    def open(self) -> "_Gaze":
        return _Gaze(self._model.open(), self._blank)


class _Gaze:
    def __init__(self, chat: Chat, blank: Picture) -> None:
        self._chat, self._blank = chat, blank
        self._question, self._lean = Question(""), 1.0

    async def judge(
        self,
        brief: GateRequest,
        views: Sequence[ResolvedFrame],
        fresh: int,
        memory: str,
        control: JobControl,
    ) -> Verdict:
        pictures = [picture for view in views[-fresh:] for picture in view.pictures]
        scores, text = [], None
        if question := brief.question:
            scores = [await self._score(question, picture, control) for picture in pictures]
        if brief.narrates:
            asked = [PromptMessage("user", [pictures[-1], DESCRIBE])]
            text = await generate_text(self._chat, asked, brief.max_tokens, control, until=". ")
            text = text and f"{text.rstrip('.')}."
        opening = " No," if self._question.wants_no else " Yes,"
        return Verdict(scores, self._question.text, opening, text)

    async def _score(self, question: Question, picture: Picture, control: JobControl) -> float:
        if question != self._question:
            blank = await self._chance(self._blank, question, control)
            odds = blank / (1 - blank) if blank < 1 else math.inf
            self._lean = min(max(odds / _BLANK_ODDS, _LEAST_LEAN), _MOST_LEAN)
            self._question = question
        chance = await self._chance(picture, self._question, control)
        chance /= chance + (1 - chance) * self._lean
        return 1 - chance if self._question.wants_no else chance

    async def _chance(self, picture: Picture, question: Question, control: JobControl) -> float:
        return await self._chat.score_choice(
            [PromptMessage("user", [picture, question.text])], _YES, _NO, control
        )
