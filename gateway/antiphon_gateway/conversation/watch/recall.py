"""Answers a question about the past from a watch's notes and alerts."""

import re

from antiphon_gateway.conversation.state.history import Entry
from antiphon_gateway.conversation.watch.memory import FrameNote, SceneMemory, most_striking

_NOTES, _SPOKEN_NOTES, _ALERTS, _TIMES = 10, 6, 8, 8
_TASK = (
    "Answer the user from this log alone, in one or two sentences, and give the time. "
    "If the log does not show it, say that you did not see it."
)


def recall(question: Entry, memory: SceneMemory, *, retells: bool) -> None:
    """Briefs the chat model; or reads the notes out, since a tiny model retells them badly."""
    notes, asked = [note for note in memory.notes if note.text], _words(question.text)
    matching = [note for note in notes if asked & _words(note.text)]
    if not (notes or memory.alerts):
        question.script = "I have no notes of what happened."
    elif not retells:
        question.script = " ".join(map(_line, most_striking(matching or notes, _SPOKEN_NOTES)))
    else:
        times: dict[str, list[float]] = {}
        for seconds, text in memory.alerts:
            times[text] = [*times.pop(text, []), seconds]
        kept = {*most_striking(matching, _NOTES // 2), *most_striking(notes, _NOTES)}
        lines = [_line(note) for note in notes if note in kept and note.text not in times]
        for text, each in list(times.items())[-_ALERTS:]:
            count = f"{len(each)} times" if each[1:] else "once"
            when = ", then at ".join(map(_time, each[-_TIMES:]))
            lines.append(f'You raised the alert "{text}" {count}: at {when}.')
        heading = f"You have watched the camera for {_time(memory.seconds)}. Your log:"
        question.briefing = "[{}]".format("\n".join([heading, *lines, _TASK]))


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w{3,}", text.lower())} - {"the"}


def _line(note: FrameNote) -> str:
    return f"At {_time(note.seconds)}: {note.text}"


def _time(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    counts = {"hour": minutes // 60, "minute": minutes % 60, "second": seconds}
    told = (f"{n} {unit}{'s' * (n != 1)}" for unit, n in counts.items() if n)
    return " ".join(told) or "0 seconds"
