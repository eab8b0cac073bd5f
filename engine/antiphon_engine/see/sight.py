"""Puts a context's pictures into words, for a chat model that has a vision model as its eyes.

A picture that the user attaches is always described. The camera is looked at only for a turn that
is about it, and the note on what was seen goes to the gateway, which keeps it in the history.
"""

from collections.abc import Callable, Sequence

from antiphon_engine.context import joined, latest_words, pictures_in, with_instruction
from antiphon_engine.interfaces import (
    DESCRIBE,
    Chat,
    DecodeOptions,
    LanguageModel,
    Note,
    Picture,
    PromptMessage,
    SceneNote,
    generate_text,
)
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.see.topic import Topic, TopicClassifier
from antiphon_engine.tools.served import CallingChat
from antiphon_protocol.link import ToolUse

_BLIND = (
    "The user's camera is off, and no picture is attached. Questions about what is in front of the "
    'user, or what "this" or "that" is, get the answer that you can\'t see it. '
    "Questions of knowledge get a normal answer."
)
_SIGHTED = (
    "You can see the user's camera and pictures, but only as notes in square brackets tell you. "
    "Speak of what is in a note as something that you see. Never describe anything else."
)
_NOTHING_TO_SEE = Note("[The camera is off, so you cannot see this. Say so.]")
_FEW_MESSAGES = 4
_NOTE_TOKENS = 48
_QUESTION_CHARS = 500
_MOST_PICTURES = 4  # in one look


def told_if_blind(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Tell a model that is shown no picture so, or it describes a scene of its own."""
    return list(messages) if pictures_in(messages) else with_instruction(messages, _BLIND)


class Sight:
    """A sight serves one conversation. Only one job at a time may `prefill` or `look`."""

    def __init__(
        self,
        classifier: TopicClassifier,
        vision_model: LanguageModel,
        frames_before: Callable[[Picture, Picture | None], list[Picture]],
    ) -> None:
        self._classifier = classifier
        self._vision_model, self._frames_before = vision_model, frames_before
        self._eyes = vision_model.open()  # its cache holds the newest picture
        self._standing = _BLIND
        self._has_seen = False

    def told(self, shown: Sequence[PromptMessage]) -> list[PromptMessage]:
        """Add to the instructions whether the model can see."""
        # A change has the whole history read again, so later on the notes alone must tell it.
        if self._has_seen and len(shown) <= _FEW_MESSAGES:
            self._standing = _SIGHTED
        return with_instruction(shown, self._standing)

    async def prefill(self, messages: Sequence[PromptMessage], control: JobControl) -> None:
        if pictures := pictures_in(messages):
            await self._classifier.prefill(control)
            await self._eyes.prefill([PromptMessage("user", pictures[-1:])], control)

    async def in_words(
        self, messages: Sequence[PromptMessage], control: JobControl
    ) -> list[PromptMessage]:
        """Return the context with a caption for each attached picture, and no camera frames."""
        worded, self._has_seen = [], self._has_seen or bool(pictures_in(messages))
        for message in messages:
            parts: list[str | ToolUse] = []
            for part in message.parts:
                if not isinstance(part, Picture):
                    parts.append(part)
                elif not part.from_camera:
                    shown = "The user shows you a picture, so now you can see. It shows:"
                    caption = await self._caption(part, control, self._vision_model.open())
                    parts.append(SceneNote(f"[{shown} {caption}]"))
            if parts or message is messages[-1]:
                worded.append(PromptMessage(message.role, parts))
        return joined(worded)

    async def look(self, messages: Sequence[PromptMessage], control: JobControl) -> Note | None:
        """Return what the vision model sees, if the user's latest words call for that."""
        is_briefed = any(isinstance(part, SceneNote) for part in messages[-1].parts[-1:])
        if messages[-1].role != "user" or is_briefed or not self._has_seen:
            return None
        pictures, words = pictures_in(messages), latest_words(messages)[-_QUESTION_CHARS:]
        attached = [each for each in pictures_in(messages[-1:]) if not each.from_camera]
        topic = Topic.SCENE
        if words and not attached:
            earlier = (part for message in messages[-3:] for part in message.parts)
            after_a_look = any(isinstance(part, SceneNote) for part in earlier)
            topic = await self._classifier.topic(words, control, after_a_look=after_a_look)
        if topic is Topic.OTHER or not (words or pictures_in(messages[-1:])):
            return None
        if not pictures:
            return _NOTHING_TO_SEE
        if not (newest := pictures[-1]).from_camera or attached:
            answer = await self._answer(attached[-_MOST_PICTURES:] or [newest], words, control)
            again = "No camera is on. You look again at the picture that was attached earlier"
            has_camera = any(each.from_camera for each in pictures)
            look = "You look at the picture" if attached or has_camera else again
            return SceneNote(f"[{look}, and see: {answer}]") if answer else None
        if topic is Topic.VIDEO and (frames := self._frames_before(newest, _last_seen(messages))):
            captions = [await self._caption(each, control) for each in _spread([*frames, newest])]
            seen = " Then: ".join(dict.fromkeys(captions))
            return SceneNote(f"[The camera is on, and you have watched this video. First: {seen}]")
        seen = (
            f"{await self._caption(newest, control)} {await self._answer([newest], words, control)}"
        )
        return SceneNote(f"[The camera is on now, and you can see this: {seen.strip()}]")

    async def _caption(
        self, picture: Picture, control: JobControl, eyes: Chat | None = None
    ) -> str:
        if picture.caption is None:
            picture.caption = await self._answer([picture], DESCRIBE, control, eyes)
        return picture.caption

    async def _answer(
        self,
        pictures: Sequence[Picture],
        question: str,
        control: JobControl,
        eyes: Chat | None = None,
    ) -> str:
        if not question:
            return ""
        eyes, asked = eyes or self._eyes, [PromptMessage("user", [*pictures, question])]
        # Asked in a user's words, a small model may chat or refuse, and the chat model copies it.
        is_led = question != DESCRIBE and not isinstance(eyes, CallingChat)
        options = DecodeOptions(opening=" In this image," * is_led)
        text = await generate_text(eyes, asked, _NOTE_TOKENS, control, options, until=". ")
        text = text[:1].upper() + text[1:]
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
