import pytest

from antiphon_engine.listen.word_times import timed_words
from antiphon_protocol.link import TimedText


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([" Un", "able", ",", " sir", "."], [("Unable,", 0, 2), (" sir.", 3, 4)]),
        ([" [", "Music", "]", " Go", " on"], [("Go", 3, 4), (" on", 4, 5)]),
        (["il", "dit", "oui"], [("Il", 0, 1), (" dit :", 1, 2), (" « oui » !", 2, 3)]),
        (["你好", "，", "世界"], [("你好，", 0, 1), ("世界", 2, 3)]),
        (["at", "nine", "then"], [("At", 0, 1), (" 9", 4 / 3, 5 / 3), (" then", 2, 3)]),
        ([], [("ab", 0, 3.75), (" cd", 5, 8.75)]),
    ],
    ids=["tokens", "a sound's note", "no marks", "no spaces", "another spelling", "no times"],
)
def test_words_take_the_times_of_their_letters(pieces, expected):
    timed = [TimedText(each, at, at + 1) for at, each in enumerate(pieces)]
    words = timed_words("".join(text for text, *_ in expected), timed, 100, 110)
    assert [(each.text, each.start - 100, each.end - 100) for each in words] == [
        (text, pytest.approx(start), pytest.approx(end)) for text, start, end in expected
    ]
