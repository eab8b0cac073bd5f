"""Prints both sides' words, and the wait, for `antiphon talk`."""

from rich.console import Console
from rich.live import Live
from rich.text import Text

from antiphon_protocol.process.printable import indented


class Display:
    def __init__(self, *, stderr: bool = False) -> None:
        # Users' words are text, never markup.
        self._console = Console(
            stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._in_reply = False
        self._caption = Text(style="dim")
        self._live: Live | None = None

    def caption(self, words: str) -> None:
        """Shows the user's words as they are spoken, on a terminal, until the next line is due."""
        if self._in_reply or not self._console.is_terminal:
            return
        if self._live is None:
            self._caption.plain = "You: "
            self._live = Live(
                self._caption, console=self._console, auto_refresh=False, transient=True
            )
            self._live.start()
        self._caption.append(indented(words))
        self._live.refresh()

    def clear_caption(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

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
        self.clear_caption()
        if self._in_reply:
            self._console.print()
        self._in_reply = False
        self._console.print(text, style=style, end="")
