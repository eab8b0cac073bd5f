"""Groups timed words into subtitle cues, and writes those as SRT or WebVTT."""

import html
import itertools
import re
from collections.abc import Iterator, Sequence

from antiphon_protocol.link import TimedText

_LINE_CHARS = 42
_LONGEST_MS, _SHORTEST_MS = 7_000, 800
_PAUSE_SECONDS = 0.3
_SENTENCE_END = re.compile(r"[.?!…。？！؟।][\s\"'”’»)」』]*$")
_CLAUSE_END = re.compile(r"[,;:—–、，；：،][\s\"'”’»)」』]*$")
_ABBREVIATION = re.compile(r"(?:Mrs?|Ms|Dr|Prof|St|Mme|Sra?|[A-Z])\.")
# English words that belong with what follows them. Other languages break by marks and pauses.
_LINKS = re.compile(
    "and|but|or|so|because|that|which|who|when|where|while|if|although|until|unless"
    "|at|by|for|from|in|into|on|to|with|about|after|before"
)
_DETERMINERS = re.compile("a|an|the|my|your|his|its|our|their|of")

# What each kind of break costs. A cue costs 1, so a sentence gets its own unless it is very short.
_AT_SENTENCE, _AT_CLAUSE, _BEFORE_LINK, _ANYWHERE, _IN_PHRASE = 0, 2, 4, 6, 10
_SENTENCE_IN_CUE, _TOO_SHORT = 3, 4


def cues(words: Sequence[TimedText]) -> list[TimedText]:
    """Returns the cues whose breaks cost least in all, each with its lines."""
    words = [part for word in words for part in _fitted(word)]
    breaks = [0, *itertools.starmap(_break_cost, itertools.pairwise(words)), 0]
    best: list[tuple[float, int, str]] = [(0, 0, "")]  # to each word: cost, last cue's start, text
    for after in range(1, len(words) + 1):
        choices: list[tuple[float, int, str]] = []
        for first in reversed(range(after)):
            ms = (words[after - 1].end - words[first].start) * 1000
            text = _lines(words[first:after], breaks[first:after])
            if text is None or (ms > _LONGEST_MS and choices):
                break
            cost = 1 + breaks[after] + (len(text) / (2 * _LINE_CHARS)) ** 2  # for even lengths
            cost += _SENTENCE_IN_CUE * breaks[first + 1 : after].count(_AT_SENTENCE)
            cost += _TOO_SHORT * (ms < _SHORTEST_MS)
            choices.append((best[first][0] + cost, first, text))
        best.append(min(choices))
    found, after = [], len(words)
    while after:
        _, first, text = best[after]
        found.append(TimedText(text, words[first].start, words[after - 1].end))
        after = first
    return found[::-1]


def written(all_cues: Sequence[TimedText], format: str) -> str:
    def time(ms: int) -> str:
        whole, mark = ms // 1000, "," if format == "srt" else "."
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{ms % 1000:03}"

    blocks, end = ["WEBVTT\n\n"] if format == "vtt" else [], 0
    for number, cue in enumerate(all_cues, start=1):
        start = max(end, round(cue.start * 1000))
        # A short cue stays for long enough to be read, unless the next one is due.
        end = min(max(round(cue.end * 1000), start + _SHORTEST_MS), start + _LONGEST_MS)
        if number < len(all_cues):
            end = max(start + 1, min(end, round(all_cues[number].start * 1000)))
        span = f"{time(start)} --> {time(end)}"
        if format == "srt":
            blocks.append(f"{number}\n{span}\n{cue.text}\n\n")
        else:
            blocks.append(f"{span}\n{html.escape(cue.text, quote=False)}\n\n")
    return "".join(blocks)


def _fitted(word: TimedText) -> Iterator[TimedText]:
    """Cuts a word that is longer than a line, such as an address."""
    if len(word.text.strip()) <= _LINE_CHARS:
        yield word
        return
    pace = (word.end - word.start) / len(word.text)
    for at in range(0, len(word.text), _LINE_CHARS):
        part = word.text[at : at + _LINE_CHARS]
        yield TimedText(part, word.start + at * pace, word.start + (at + len(part)) * pace)


def _break_cost(before: TimedText, after: TimedText) -> int:
    last, following = before.text.strip(), after.text.strip()
    if _ABBREVIATION.fullmatch(last):
        return _IN_PHRASE
    if _SENTENCE_END.search(last) and not following[:1].islower():
        return _AT_SENTENCE
    if _CLAUSE_END.search(last) or after.start - before.end >= _PAUSE_SECONDS:
        return _AT_CLAUSE
    if _LINKS.fullmatch(last.lower()) or _DETERMINERS.fullmatch(last.lower()):
        return _IN_PHRASE
    return _BEFORE_LINK if _LINKS.fullmatch(following.lower()) else _ANYWHERE


def _lines(words: Sequence[TimedText], breaks: Sequence[int]) -> str | None:
    """Returns the words on one line or two, or None if they do not fit."""
    whole = "".join(word.text for word in words)
    if len(whole.strip()) <= _LINE_CHARS:
        return whole.strip()
    choices, cut = [], 0
    for word, cost in zip(words, breaks[1:], strict=False):
        cut += len(word.text)
        top, bottom = whole[:cut].strip(), whole[cut:].strip()
        if len(top) <= _LINE_CHARS >= len(bottom):
            choices.append((cost + abs(len(top) - len(bottom)) / 6, f"{top}\n{bottom}"))
    return min(choices)[1] if choices else None
