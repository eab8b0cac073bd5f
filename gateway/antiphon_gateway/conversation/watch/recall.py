"""Answers questions about the past from a watch's notebook."""

import re

from antiphon_gateway.conversation.state.history import Entry
from antiphon_gateway.conversation.watch.memory import Note, Notebook, most_striking

_SPOKEN_NOTES = 6
_READ_NOTES = 16
_COMMON = frozenset(
    """a about ago all an and any anything are at away been before can could did do earlier far for
    from go gone had happen happened has have here how i in is it just last me miss moment minute
    my notice noticed now of on or out please recap saw see seen so something summarise summarize
    tell that the there this time to today ve video was were what when where which while who you
    s camera hour second""".split()  # noqa: SIM905
)


def recall(question: Entry, notebook: Notebook) -> None:
    """Read the notes out if that answers it, since a small model retells them badly."""
    notes, asked = [note for note in notebook.notes if note.text], _terms(question.text)
    matches = [(len(asked & _terms(note.text)), note) for note in notes]
    best = max((count for count, _ in matches), default=0)
    if not notes:
        question.script = "I have no notes of what happened."
    elif best or not asked:
        chosen = [note for count, note in matches if count == best]
        question.script = " ".join(map(_spoken, most_striking(chosen, _SPOKEN_NOTES)))
    else:
        lines = "\n".join(map(_spoken, most_striking(notes, _READ_NOTES)))
        question.briefing = f"What you saw earlier:\n{lines}\nAnswer from that, and give the time."


def as_prompt(notebook: Notebook, request: str) -> str:
    """All of the memory, for a gate that reads it."""
    notes = [f"<{note.seconds:.1f} seconds> {note.text}" for note in notebook.notes if note.text]
    asked = [
        f"{number}. <{question.seconds:.1f} seconds> {question.text}"
        + "".join(f"\n   <{seconds:.1f} seconds> {text}" for seconds, text in question.answers)
        for number, question in enumerate(notebook.questions, start=1)
    ]
    parts = {
        "Video history": notes,
        "Earlier questions": asked,
        "User query": [request] * bool(request),
    }
    return "\n\n".join("\n".join([f"[{name}]", *lines]) for name, lines in parts.items() if lines)


def _terms(text: str) -> set[str]:
    words = re.findall(r"[a-z]+", text.lower())
    return {
        word.removesuffix("s") for word in words if not {word, word.removesuffix("s")} & _COMMON
    }


def _spoken(note: Note) -> str:
    minutes, seconds = divmod(round(note.seconds), 60)
    counts = {"hour": minutes // 60, "minute": minutes % 60, "second": seconds}
    time = " ".join(f"{n} {unit}{'s' * (n != 1)}" for unit, n in counts.items() if n) or "0 seconds"
    return f"At {time}: {note.text}"
