import re

import pytest

from antiphon_engine.speak.prose import ListFilter


@pytest.mark.parametrize("piece", [r"(?s).", r"\s*\w+|\s*\S", r"(?s).+"])
@pytest.mark.parametrize(
    ("text", "prose"),
    [
        ("1. Sleep early.\n2. Avoid coffee.\n3. Relax.", "Sleep early. Avoid coffee. Relax."),
        ("1. Count them: 12. Then stop.\n2. Rest.", "Count them: 12. Then stop. Rest."),
        ("The answer is **42**.", "The answer is 42."),
        ("1. Mai ist ein Feiertag, 2. Mai nicht.", None),
        ("x**y, 2**n or f(**kwargs)", None),
        ("10\n- 3\n= 7", None),
        ("Take these:\n\n- A hat\n- **Two** towels", "Take these: A hat, Two towels"),
        ("1. That is all.", None),
        ("It is 1.5 km, or -3 degrees, in 1945.", None),
        ("2 * 3 is 6, and 2 ** 3 is 8.", None),
        ("Roses are red,\nviolets are blue.", None),
        ("```\n# Say it\n- item\n```", None),
    ],
)
def test_a_list_becomes_sentences_and_nothing_else_changes(text, prose, piece):
    lists = ListFilter()
    assert "".join(map(lists.feed, re.findall(piece, text))) + lists.flush() == (prose or text)


def test_a_sentences_end_is_not_held_back():
    assert "".join(map(ListFilter().feed, ["Hello", "."])) == "Hello."
