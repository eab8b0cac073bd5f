"""Asks the chat model whether a user's words are about what the camera shows.

The examples have a cache of their own, so a turn costs only its words and a few tokens more.
"""

import enum
from contextlib import aclosing

from antiphon_engine.interfaces import Chat, DecodeOptions, PromptMessage, Token, generate_text
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools import grammars
from antiphon_engine.tools.served import CallingChat
from antiphon_protocol.decoding import GREEDY


class Topic(enum.Enum):
    SCENE = " the scene"
    VIDEO = " the video"
    OTHER = " something else"


_HEADING = "On a video call, which remarks are about the scene in front of the camera?"
_EXAMPLES = {
    "What am I holding?": Topic.SCENE,
    "What's the tallest mountain?": Topic.OTHER,
    "Thanks, that's great.": Topic.OTHER,
    "What happens in this clip?": Topic.VIDEO,
    "Is anyone at the table?": Topic.SCENE,
    "How does my hair look?": Topic.SCENE,
    "What do elephants eat?": Topic.OTHER,
    "What does it say here?": Topic.SCENE,
    "My sister lives in Oslo.": Topic.OTHER,
    "Sum up what you have just watched.": Topic.VIDEO,
    "Can you recommend a film?": Topic.OTHER,
    "What kind of plant is this?": Topic.SCENE,
    "Hi there.": Topic.OTHER,
    "What about this one?": Topic.SCENE,
    "Tell me more about that.": Topic.OTHER,
    "What colour is it?": Topic.SCENE,
    "What's my sister called?": Topic.OTHER,
    "What is she carrying?": Topic.SCENE,
    "What does a comet look like?": Topic.OTHER,
    "Who made these?": Topic.SCENE,
    "Is coffee bad for me?": Topic.OTHER,
    "Sure, go on.": Topic.OTHER,
}
_PRIMER = "".join(f'"{words}" is about{topic.value}.\n' for words, topic in _EXAMPLES.items())
_ASKED = [PromptMessage("user", [_HEADING])]
_WORDS_CHARS = 300
# To look for nothing costs a few seconds, and not to look costs the answer.
_SURELY_OTHER, _SURELY_OTHER_AFTER_A_LOOK = 0.55, 0.8


class TopicClassifier:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    async def prefill(self, control: JobControl) -> None:
        if not isinstance(self._chat, CallingChat):
            await self._chat.prefill(_ASKED, control, DecodeOptions(opening=_PRIMER))

    async def topic(self, words: str, control: JobControl, *, after_a_look: bool) -> Topic:
        examples = f'{_PRIMER}"{" ".join(words.split())[-_WORDS_CHARS:]}" is about'
        if isinstance(self._chat, CallingChat):  # a server cannot go on from given words
            asked = f"{_HEADING} Finish the last line, in two words.\n\n{examples}"
            text = await generate_text(self._chat, [PromptMessage("user", [asked])], 24, control)
            named = (topic for topic in Topic if topic.value.split()[-1] in text.lower())
            return next(named, Topic.OTHER)
        grammar = grammars.one_of(topic.value for topic in Topic)
        outputs = self._chat.generate(
            _ASKED, 8, control, DecodeOptions((), examples, grammar, GREEDY)
        )
        text, chance, fitting = "", 1.0, list(Topic)
        async with aclosing(outputs):
            async for output in outputs:
                if isinstance(output, Token):
                    text, chance = text + output.text, chance * output.chance
                    if len(fitting := [each for each in Topic if each.value.startswith(text)]) < 2:
                        break
        least = _SURELY_OTHER_AFTER_A_LOOK if after_a_look else _SURELY_OTHER
        is_doubtful = not fitting or (fitting[0] is Topic.OTHER and chance < least)
        return Topic.SCENE if is_doubtful else fitting[0]
