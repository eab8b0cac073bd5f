"""Makes other people's text safe for a terminal or a log."""

import re

# Control characters, Unicode's line breaks, and the overrides that make text read backwards.
_ACTIVE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202d\u202e]")


def one_line(text: str) -> str:
    """Writes whatever would move the cursor as its escape, which is also valid in JSON."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\n", "\\n"))


def indented(text: str) -> str:
    """Keeps the text's lines, but lets none after the first pass for an entry of its own."""
    return "\n  ".join(map(one_line, text.split("\n")))
