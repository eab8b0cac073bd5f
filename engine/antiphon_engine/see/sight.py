"""Puts a context's pictures into words, for a chat model that has a vision model as its eyes.

A picture that the user attaches is always described. The camera is looked at only for a turn that
is about it, and the note on what was seen goes to the gateway, which keeps it in the history.
"""

from collections.abc import Callable, Sequence

from antiphon_engine.context import joined, latest_words, pictures_in, with_instruction
from antiphon_engine.interfaces import (
    DESCRIBE,
    LanguageModel,
    Note,
    Picture,
    PromptMessage,
    SceneNote,
    generate_text,
)
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.see.topic import Topic, TopicClassifier
from antiphon_protocol.link import ToolUse

_BLIND = (
    "The user's camera is off, and no picture is attached. Questions about what is in front of the "
    'user, or what "this" or "that" is, get the answer that you can\'t see it. '
    "Questions of knowledge get a normal answer."
)
_NOTE_TOKENS = 48
_QUESTION_CHARS = 500
_MOST_PICTURES = 4  # in one look


def told_if_blind(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Tell a model that is shown no picture so, or it describes a scene of its own.

    For a model with separate eyes this never changes, so its cache lasts. A note overrides it.
    """
    return list(messages) if pictures_in(messages) else with_instruction(messages, _BLIND)


class Sight:
    """A sight has caches of its own, and serves one job at a time."""

    def __init__(
        self,
        chat_model: LanguageModel,
        vision_model: LanguageModel,
        frames_before: Callable[[Picture, Picture | None], list[Picture]],
    ) -> None:
        self._classifier, self._eyes = TopicClassifier(chat_model.open()), vision_model.open()
        self._frames_before = frames_before

    async def prefill(self, messages: Sequence[PromptMessage], control: JobControl) -> None:
        if pictures := pictures_in(messages):
            await self._classifier.prefill(control)
            await self._eyes.prefill([PromptMessage("user", pictures[-1:])], control)

    async def in_words(
        self, messages: Sequence[PromptMessage], control: JobControl
    ) -> list[PromptMessage]:
        """Return the context with a caption for each attached picture, and no camera frames."""
        worded = []
        for message in messages:
            parts: list[str | ToolUse] = []
            for part in message.parts:
                if not isinstance(part, Picture):
                    parts.append(part)
                elif not part.from_camera:
                    shown = "The user shows you a picture, so now you can see. It shows:"
                    parts.append(Note(f"[{shown} {await self._caption(part, control)}]"))
            if parts or message is messages[-1]:
                worded.append(PromptMessage(message.role, parts))
        return joined(worded)

    async def look(
        self, messages: Sequence[PromptMessage], control: JobControl
    ) -> SceneNote | None:
        """Return what the vision model sees, if the user's latest words call for that."""
        if messages[-1].role != "user" or not (pictures := pictures_in(messages)):
            return None
        newest, words = pictures[-1], latest_words(messages)[-_QUESTION_CHARS:]
        attached = [each for each in pictures_in(messages[-1:]) if not each.from_camera]
        topic = Topic.SCENE
        if words and not attached:
            earlier = (part for message in messages[-3:] for part in message.parts)
            after_a_look = any(isinstance(part, SceneNote) for part in earlier)
            topic = await self._classifier.topic(words, control, after_a_look=after_a_look)
        if topic is Topic.OTHER or not (words or pictures_in(messages[-1:])):
            return None
        if attached or not newest.from_camera:
            answer = await self._answer(attached[-_MOST_PICTURES:] or [newest], words, control)
            return SceneNote(f"[You look at the picture, and see: {answer}]") if answer else None
        if topic is Topic.VIDEO and (frames := self._frames_before(newest, _last_seen(messages))):
            captions = [await self._caption(each, control) for each in _spread([*frames, newest])]
            seen = " Then: ".join(dict.fromkeys(captions))
            return SceneNote(f"[The camera is on, and you have watched this video. First: {seen}]")
        seen = (
            f"{await self._caption(newest, control)} {await self._answer([newest], words, control)}"
        )
        return SceneNote(f"[The camera is on now, and you can see this: {seen.strip()}]")

    async def _caption(self, picture: Picture, control: JobControl) -> str:
        if picture.caption is None:
            picture.caption = await self._answer([picture], DESCRIBE, control)
        return picture.caption

    async def _answer(self, pictures: Sequence[Picture], question: str, control: JobControl) -> str:
        if not question:
            return ""
        asked = [PromptMessage("user", [*pictures, question])]
        text = await generate_text(self._eyes, asked, _NOTE_TOKENS, control, until=". ")
        return text and f"{' '.join(text.split()).rstrip('.')}."


def _last_seen(messages: Sequence[PromptMessage]) -> Picture | None:
    """Return the frame of the last look, since what came before it may be another video."""
    seen = frame = None
    for part in (part for message in messages for part in message.parts):
        frame = part if isinstance(part, Picture) and part.from_camera else frame
        seen = frame if isinstance(part, SceneNote) else seen
    return seen


def _spread(frames: Sequence[Picture]) -> list[Picture]:
    places = (round(at * (len(frames) - 1) / (_MOST_PICTURES - 1)) for at in range(_MOST_PICTURES))
    return [frames[at] for at in dict.fromkeys(places)]
