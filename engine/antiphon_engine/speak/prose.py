"""Turns a list into sentences as it is written, since a small model lists when told not to."""

import re

_FIRST_ITEM = re.compile(r"\s*1[.)]\s")
_LONGEST_ITEM_CHARS = 200
_MARK = re.compile(
    r"(?P<bullet>(?:^\s*|(?<!\d)\s*\n\s*)(?:[-*•]|#+)[ \t]+)"
    r"|\s*\n\s*(?P<number>\d{1,2})[.)][ \t]+"
    r"|(?P<stars>\*\*)"
)
_MAY_BE_A_MARK = re.compile(r"[\s\d.)*•#`~-]*$")
_FENCE = re.compile("```|~~~")


class ListFilter:
    def __init__(self) -> None:
        self._held = self._last = ""
        self._item = 0  # the number of the last
        self._is_bold = self._has_code = False

    def feed(self, text: str) -> str:
        text = self._held + text
        if not self._last and (first := _FIRST_ITEM.match(text)):
            # "1." may be the answer itself, so it goes only once there is a second item.
            if re.search(r"\n\s*2[.)]\s", text):
                text, self._item = text[first.end() :], 1
            elif len(text) < _LONGEST_ITEM_CHARS:
                self._held = text
                return ""
        # A full stop after a word ends a phrase, which must not wait for the next token.
        tail = _MAY_BE_A_MARK.search(text)
        cut = tail.start() + tail[0].startswith(".") if tail else len(text)
        self._held = text[cut:]
        return self._plain(text[:cut])

    def flush(self) -> str:
        text, self._held = self._held, ""
        return self._plain(text)

    def _plain(self, text: str) -> str:
        self._has_code = self._has_code or bool(_FENCE.search(text))
        if not self._has_code:
            text = _MARK.sub(self._replaced, self._last + text)[len(self._last) :]
        self._last = text[-1:] or self._last
        return text

    def _replaced(self, mark: re.Match[str]) -> str:
        before, after = mark.string[: mark.start()][-1:], mark.string[mark.end() :][:1]
        if mark.start() < len(self._last):  # it has been passed on already
            return mark[0]
        if mark["stars"]:
            opens = not before.strip() and after.isalnum()
            was_bold, self._is_bold = self._is_bold, opens
            return "" if opens or was_bold else mark[0]
        if mark["number"]:
            if (number := int(mark["number"])) not in (1, self._item + 1):
                return mark[0]
            self._item = number
        return ", " if before.isalnum() else " " * len(before)
