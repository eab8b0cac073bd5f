"""Prints both sides' words, and the wait, for `antiphon talk`."""

from rich.console import Console

from antiphon_protocol.process.printable import indented


class Display:
    def __init__(self, *, stderr: bool = False) -> None:
        # Users' words are text, never markup.
        self._console = Console(
            stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._in_reply = False

    def user(self, words: str) -> None:
        self._line("You: ", "bold cyan")
        self._console.print(indented(words))

    def reply(self, words: str) -> None:
        if not self._in_reply:
            self._line("Antiphon: ", "bold green")
        self._in_reply = True
        self._console.print(indented(words), end="")

    def note(self, text: str) -> None:
        self._line(f"{text}\n", "dim")

    def _line(self, text: str, style: str) -> None:
        if self._in_reply:
            self._console.print()
        self._in_reply = False
        self._console.print(text, style=style, end="")
