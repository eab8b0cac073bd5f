"""Takes a model's reasoning out of its stream of text."""

from antiphon_engine.util import partial_mark

_BLOCKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
    "<|channel|>final": "<|message|>",
}


class ReasoningFilter:
    def __init__(self, prompt: str = "") -> None:
        # Some templates open the block themselves.
        opened = (end for start, end in _BLOCKS.items() if prompt.rstrip().endswith(start))
        self._awaited = next(opened, None)
        self._held = ""

    def feed(self, text: str) -> str:
        text, shown = self._held + text, ""
        while True:
            marks = [self._awaited] if self._awaited else list(_BLOCKS)
            found = min(((text.find(mark), mark) for mark in marks if mark in text), default=None)
            end = found[0] if found else len(text) - partial_mark(text, marks)
            if not self._awaited:
                shown += text[:end]
            if not found:
                self._held = text[end:]
                return shown
            text = text[end + len(found[1]) :]
            self._awaited = None if self._awaited else _BLOCKS[found[1]]

    def flush(self) -> str:
        return "" if self._awaited else self._held
