"""Asks the chat model whether a user's words are about what the camera shows, and in what way."""

import asyncio
import enum

from antiphon_engine.interfaces import Chat
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.see.few_shot import FewShot


class Topic(enum.StrEnum):
    SCENE = "the scene"
    VIDEO = "what happened"
    ALERT = "an alert"
    OTHER = "something else"


TOPICS = FewShot(
    "On a video call, is each remark about the scene in front of the camera, about what happened "
    "there earlier, about an alert that the camera should give or stop giving, or about something "
    "else?",
    " is about",
    {
        "What am I holding?": "the scene",
        "What's the tallest mountain?": "something else",
        "Let me know if the dog gets on the sofa.": "an alert",
        "Thanks, that's great.": "something else",
        "What happens in this clip?": "what happened",
        "Is anyone at the table?": "the scene",
        "Tell me when the museum closes.": "something else",
        "How does my hair look?": "the scene",
        "You can stop watching now.": "an alert",
        "What do elephants eat?": "something else",
        "Did a van come by?": "what happened",
        "What does it say here?": "the scene",
        "Cancel my order.": "something else",
        "Shout when the kettle boils.": "an alert",
        "My sister lives in Oslo.": "something else",
        "Sum up what you have just watched.": "what happened",
        "Can you recommend a film?": "something else",
        "What kind of plant is this?": "the scene",
        "Keep an eye out for foxes.": "an alert",
        "Hi there.": "something else",
        "What about this one?": "the scene",
        "When was the cat last here?": "what happened",
        "Tell me more about that.": "something else",
        "Tell me if this shirt suits me.": "the scene",
        "Never mind the parcel.": "an alert",
        "What's my sister called?": "something else",
        "What is she carrying?": "the scene",
        "How many people have been in?": "what happened",
        "Tell me when a lorry pulls in.": "an alert",
        "Did you see a bicycle?": "what happened",
        "I went to the cinema on Friday.": "something else",
        "What does a comet look like?": "something else",
        "Who made these?": "the scene",
        "Who won the match yesterday?": "something else",
        "Tell me when someone sits down.": "an alert",
        "Explain how a rainbow forms.": "something else",
        "any letters delivered?": "what happened",
        "So nobody touched it all day?": "what happened",
        "When did you notice the ladder?": "what happened",
        "Sure, go on.": "something else",
    },
)
_WORDS_CHARS = 300
# To look for nothing costs a few seconds, and not to look costs the answer.
_SURELY_OTHER, _SURELY_OTHER_AFTER_A_LOOK = 0.55, 0.8
_SURE = 0.6


class TopicClassifier:
    """A reply and a watch both ask about each turn, and the second gets the first's answer."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._lock = chat, asyncio.Lock()
        self._last: tuple[str, str | None, float] | None = None

    async def prefill(self, control: JobControl) -> None:
        async with self._lock:
            if self._last is None:
                await TOPICS.prefill(self._chat, control)

    async def topic(self, words: str, control: JobControl, *, after_a_look: bool = False) -> Topic:
        words = words[-_WORDS_CHARS:]
        async with self._lock:
            if self._last is None or self._last[0] != words:
                self._last = words, *await TOPICS.choose(self._chat, words, Topic, control)
            _, answer, chance = self._last
        least = _SURELY_OTHER_AFTER_A_LOOK if after_a_look else _SURELY_OTHER
        topic = Topic(answer or Topic.OTHER)
        return Topic.SCENE if chance < (least if topic is Topic.OTHER else _SURE) else topic
