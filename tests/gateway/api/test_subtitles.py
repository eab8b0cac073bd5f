import random
import re

import pytest

from antiphon_gateway.api.subtitles import cues, written
from antiphon_protocol.link import TimedText


def spoken(text, pace=0.3):
    words = re.findall(r" ?\S+", text)
    return [TimedText(word, at * pace, (at + 1) * pace) for at, word in enumerate(words)]


@pytest.mark.parametrize(
    "expected",
    [
        ["We met Dr. Jones today.", "She was very well."],
        ["Yes. That is the one."],
        ["If the weather is fine tomorrow,\nwe shall walk to the old mill."],
        ["She put the heavy basket of apples\non the table by the window."],
    ],
)
def test_breaks_follow_the_sense(expected):
    assert [cue.text for cue in cues(spoken(" ".join(expected).replace("\n", " ")))] == expected


@pytest.mark.parametrize("seed", range(30))
def test_any_words_fit_and_none_is_lost(seed):
    rng, words, at = random.Random(seed), [], 0.0
    for _ in range(40):
        text = rng.choice([" ", " ", ""]) + "x" * rng.choice([1, 3, 5, 9, 41, 100])
        length = rng.choice([0, 0.2, 0.4, 2, 9])
        words.append(TimedText(text + rng.choice(["", "", ",", "."]), at, at + length))
        at += length + rng.choice([0, 0, 1])
    last_end, kept = 0, ""
    for block in written(cues(words), "srt").strip().split("\n\n"):
        _, span, *lines = block.split("\n")
        times = re.findall(r"00:(\d\d):(\d\d),(\d{3})", span)
        start, end = (int(minutes) * 60_000 + int(whole + ms) for minutes, whole, ms in times)
        assert last_end <= start < end <= start + 7_000
        assert 1 <= len(lines) <= 2 and all(0 < len(line) <= 42 for line in lines)
        last_end, kept = end, kept + "".join(lines)
    assert kept.replace(" ", "") == "".join(word.text.strip() for word in words)


def test_webvtt_has_its_header_and_escapes_markup():
    text = written([TimedText("a <b> & c", 3_661.5, 3_663)], "vtt")
    assert text == "WEBVTT\n\n01:01:01.500 --> 01:01:03.000\na &lt;b&gt; &amp; c\n\n"
