"""Tells a reply's fenced code from its prose as the text arrives, since code is not read aloud."""

import re
from typing import NamedTuple

_FENCE = re.compile(r"`{3,}|~{3,}")
_MAY_GROW = re.compile(r"(?:`+|~+)\Z")


class Passage(NamedTuple):
    text: str
    is_code: bool


class FenceSplitter:
    """The splitter cuts text into passages that, joined, are exactly that text."""

    def __init__(self) -> None:
        self._held = ""
        self._fence = ""  # the one that is open
        self._last = "\n"  # the last character that was not a space

    def feed(self, text: str) -> list[Passage]:
        """Returns all the text so far, but for marks at its end that may become a fence."""
        text = self._held + text
        cut = growing.start() if (growing := _MAY_GROW.search(text)) else len(text)
        self._held = text[cut:]
        return self._passages(text[:cut])

    def flush(self) -> list[Passage]:
        text, self._held = self._held, ""
        return self._passages(text)

    def _passages(self, text: str) -> list[Passage]:
        passages, start = [], 0
        for fence in _FENCE.finditer(text):
            if not self._fence and self._opens(fence):
                passages.append(Passage(text[start : fence.start()], is_code=False))
                self._fence, start = fence[0], fence.start()
            elif self._fence and fence[0].startswith(self._fence):
                passages.append(Passage(text[start : fence.end()], is_code=True))
                self._fence, start = "", fence.end()
        passages.append(Passage(text[start:], is_code=bool(self._fence)))
        self._last = text.rstrip(" \t")[-1:] or self._last
        return [each for each in passages if each.text]

    def _opens(self, fence: re.Match[str]) -> bool:
        """A sentence that only names the mark, as in "type ``` first", opens no block."""
        before = fence.string[: fence.start()].rstrip(" \t")[-1:] or self._last
        after = fence.string[fence.end() :][:1]
        if fence[0].startswith("~"):
            return before == "\n"
        return before in "\n:.!?" or after.isalnum() or after in ("\r", "\n")
