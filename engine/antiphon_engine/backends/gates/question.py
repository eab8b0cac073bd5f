"""Any vision-chat model can be a gate, by its chance of answering yes to a question."""

import math
from collections.abc import Sequence
from functools import partial

from PIL import Image

from antiphon_engine.backends.gates.motion import MotionTracker, ScoredView, cropped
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
from antiphon_protocol.session import Region

# A small model is biased on a question, whatever it is shown. The bias shows on a blank
# picture, where the odds should be these, and is taken off every frame's odds.
_BLANK_ODDS = 0.2
_LEAST_BIAS = 0.25  # since a good model is rightly sure that a blank shows no cat
_MOST_BIAS = 7.0  # since "is the room empty?" is rightly likely on a blank
# A small model errs differently on two wordings, so a doubtful score is averaged with a second.
_DOUBT, _REWORDED = 0.2, "{}\nPlease answer yes or no."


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
        self._biases: dict[str, float] = {}
        self._trackers: dict[Region | None, MotionTracker] = {}

    async def judge(
        self,
        request: GateRequest,
        frames: Sequence[ResolvedFrame],
        fresh: int,
        memory: str,
        control: JobControl,
    ) -> Verdict:
        texts = {text for q in request.questions for text in (q.text, _REWORDED.format(q.text))}
        self._biases = {text: bias for text, bias in self._biases.items() if text in texts}
        for each in request.questions:  # now, so that the frame stays in the cache between them
            await self._bias(each.text, control)
        regions = {each.region for each in request.questions}
        self._trackers = {each: self._trackers.get(each) or MotionTracker() for each in regions}
        scores: dict[Question, list[float]] = {each: [] for each in request.questions}
        for frame in frames[-fresh:]:
            for picture in frame.pictures:
                await self._score(picture, frame.info.seconds, scores, control)
        text = None
        if request.narrates:
            asked = [PromptMessage("user", [frames[-1].pictures[-1], DESCRIBE])]
            text = await generate_text(self._chat, asked, request.max_tokens, control, until=". ")
            text = text and f"{text.rstrip('.')}."
        waits = any(tracker.is_provisional for tracker in self._trackers.values())
        return Verdict([scores[q] for q in request.questions], text=text, is_provisional=waits)

    async def _score(
        self,
        frame: Picture,
        seconds: float,
        scores: dict[Question, list[float]],
        control: JobControl,
    ) -> None:
        """Add each question's score. Those about one region share an encoding of it."""
        found: dict[Question, ScoredView] = {}
        for region, tracker in self._trackers.items():
            view, asked = frame, [each for each in scores if each.region == region]
            if region:
                left, top = region.x, region.y
                view = cropped(frame, (left, top, left + region.width, top + region.height))
            found |= await tracker.judge(view, asked, seconds, partial(self._ask, control))
        for question in sorted(scores, key=lambda each: found[each].score):
            answer = found[question]
            scores[question].append(answer.score)
            close_up = None if answer.picture is frame else answer.picture
            frame.judged_by[question.text] = close_up
            if answer.seconds == seconds and not question.region:
                frame.judged_by[""] = close_up

    async def _ask(
        self, control: JobControl, picture: Picture, question: Question, bias: float
    ) -> float:
        yes, no = await self._odds(picture, question.text, control)
        if abs(yes / (yes + no * bias) - 0.5) < _DOUBT:
            again = await self._odds(picture, _REWORDED.format(question.text), control)
            yes, no = math.sqrt(yes * again[0]), math.sqrt(no * again[1])
        return yes / (yes + no * bias)

    async def _odds(
        self, picture: Picture, question: str, control: JobControl
    ) -> tuple[float, float]:
        """Return the weights of yes and of no, with the question's bias taken off."""
        chance = await self._chance(picture, question, control)
        return chance, (1 - chance) * await self._bias(question, control)

    async def _bias(self, question: str, control: JobControl) -> float:
        if question not in self._biases:
            blank = await self._chance(self._blank, question, control)
            odds = blank / (1 - blank) if blank < 1 else math.inf
            self._biases[question] = min(max(odds / _BLANK_ODDS, _LEAST_BIAS), _MOST_BIAS)
        return self._biases[question]

    async def _chance(self, picture: Picture, question: str, control: JobControl) -> float:
        asked = [PromptMessage("user", [picture, question])]
        return await self._chat.score_choice(asked, YES, NO, control)
