"""Has a chat model finish the last line of a list of examples, in a form that is given.

The examples are the same for every session, so the prefix cache holds them, and a line costs only
its own words and its answer.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass

from antiphon_engine.interfaces import Chat, DecodeOptions, PromptMessage, Token, generate_text
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools.served import CallingChat
from antiphon_protocol.decoding import GREEDY

_MOST_TOKENS = 96


@dataclass(frozen=True)
class FewShot:
    heading: str
    link: str  # between the quoted words and their answer
    examples: dict[str, str]

    async def prefill(self, chat: Chat, control: JobControl) -> None:
        if not isinstance(chat, CallingChat):
            await chat.prefill(self._asked, control, DecodeOptions(opening=self._primer))

    async def choose(
        self, chat: Chat, words: str, answers: Iterable[str], control: JobControl
    ) -> tuple[str | None, float]:
        """Return one of the answers, and its chance. It is known from its first few tokens."""
        choices = list(answers)

        def fitting(text: str) -> list[str]:
            return [each for each in choices if each.startswith(text) or text.startswith(each)]

        form = "|".join(re.sub(r"([^\w\s,'-])", r"\\\1", each) for each in choices)
        text, chance = await self.finish(chat, words, form, control, lambda t: len(fitting(t)) < 2)
        return next(iter(fitting(text)), None) if text else None, chance

    async def finish(
        self,
        chat: Chat,
        words: str,
        form: str,
        control: JobControl,
        is_enough: Callable[[str], bool] = lambda _: False,
    ) -> tuple[str, float]:
        """Return the answer and its chance. `form` is a regular expression for the answer."""
        if isinstance(chat, CallingChat):
            options = DecodeOptions(decoding=chat.greedy_if_allowed)
            reply = await generate_text(chat, self._as_turns(words), _MOST_TOKENS, control, options)
            end = reply.rpartition(f'"{self.link}')[2]
            found = re.search(form, end) or re.search(form, end.lower())
            return found[0] if found else "", 1.0
        lines = self._primer + self._line(words)
        options = DecodeOptions((), lines, f"start: / ({form})\\n/", GREEDY)
        text, chance = "", 1.0
        async with aclosing(chat.generate(self._asked, _MOST_TOKENS, control, options)) as outputs:
            async for output in outputs:
                if isinstance(output, Token):
                    text, chance = text + output.text, chance * output.chance
                    if text.strip() and is_enough(text.strip()):
                        break
        return text.strip(), chance

    def _as_turns(self, words: str) -> list[PromptMessage]:
        """A remote server can neither go on from given words nor keep to a form.

        A small model follows its own earlier turns, where it would not follow an instruction.
        """
        asked = [*map(self._line, [*self.examples, words])]
        turns = [PromptMessage("user", [f"{self.heading}\n\n{asked[0]}"])]
        for answer, line in zip(self.examples.values(), asked[1:], strict=True):
            turns += [PromptMessage("assistant", [answer]), PromptMessage("user", [line])]
        return turns

    @property
    def _asked(self) -> list[PromptMessage]:
        return [PromptMessage("user", [self.heading])]

    @property
    def _primer(self) -> str:
        return "".join(f"{self._line(words)} {answer}\n" for words, answer in self.examples.items())

    def _line(self, words: str) -> str:
        on_one_line = " ".join(words.replace('"', "'").split())
        return f'"{on_one_line}"{self.link}'
