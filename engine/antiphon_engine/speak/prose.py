"""Turns a list into sentences as it is written, since a small model lists when told not to."""

import re

_FIRST_ITEM = re.compile(r"\s*1[.)]\s")
_SECOND_ITEM = re.compile(r"[\n,;.]\s*2[.)]\s")
_MARKER = r"(?:\d{1,2}[.)]|[-*•]|#+)[ \t]+"
_ITEM_ON_A_LINE = re.compile(rf"\s*\n\s*{_MARKER}")
_ITEM_IN_A_LINE = re.compile(r"(?<=[,;.:])\s+\d{1,2}[.)]\s+")
_MAY_BE_A_MARKER = re.compile(r"[\s\d.)*•#`-]*$")
_FENCE = "```"


class ListFilter:
    def __init__(self) -> None:
        self._held = self._last = ""
        self._is_numbered = self._has_code = False

    def feed(self, text: str) -> str:
        text = self._held + text
        if not self._last and (first := _FIRST_ITEM.match(text)):
            # "1." may be the answer itself, so it goes only once there is a second item.
            if not _SECOND_ITEM.search(text):
                self._held = text
                return ""
            text, self._is_numbered = text[first.end() :], True
        # A full stop after a word ends a phrase, which must not wait for the next token.
        tail = _MAY_BE_A_MARKER.search(text)
        cut = tail.start() + tail[0].startswith(".") if tail else len(text)
        self._held = text[cut:]
        return self._plain(text[:cut])

    def flush(self) -> str:
        text, self._held = self._held, ""
        return self._plain(text)

    def _plain(self, text: str) -> str:
        self._has_code = self._has_code or _FENCE in text
        if not self._has_code:
            if not self._last:
                text = re.sub(r"^\s*(?:[-*•]|#+)[ \t]+", "", text)
            text = self._last + re.sub(r"(?<![\d\s])\*\*|\*\*(?![\d\s])", "", text)
            text = _ITEM_ON_A_LINE.sub(_joint, text)
            text = (_ITEM_IN_A_LINE.sub(" ", text) if self._is_numbered else text)[
                len(self._last) :
            ]
        self._last = text[-1:] or self._last
        return text


def _joint(marker: re.Match[str]) -> str:
    return ", " if marker.string[: marker.start()][-1:].isalnum() else " "
