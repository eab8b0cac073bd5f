import random

import pytest

from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.speak.phrases import PhraseSplitter, speakable


def said(text):
    """The phrases that a voice is given, with the text arriving a character at a time."""
    splitter = PhraseSplitter()
    phrases = [phrase for piece in text for phrase in splitter.feed(piece)] + splitter.flush()
    return [words for phrase in phrases if (words := speakable(phrase, "en"))]


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("$5.50", "5 dollars and 50 cents"),
        ("$1", "1 dollar"),
        ("£0.01", "1 penny"),
        ("€1,200", "1,200 euros"),
        ("$2.5 million", "2.5 million dollars"),
        ("20 €", "20 euros"),
        ("$5-$10", "5 dollars to 10 dollars"),
        ("2027-03-01", "March first, twenty twenty-seven"),
        ("3/14/2015", "March fourteenth, twenty fifteen"),
        ("25/12/2026", "December twenty-fifth, twenty twenty-six"),
        ("Dec. 25, 2026", "December twenty-fifth, twenty twenty-six"),
        ("4 July 1776", "July fourth, seventeen seventy-six"),
        ("1914-1918", "nineteen fourteen to nineteen eighteen"),
        ("1980s", "nineteen eighties"),
        ("3:05 p.m.", "3 oh 5 P-M"),
        ("9am", "9 A-M"),
        ("14:00", "14 o'clock"),
        ("2.5 kg", "2.5 kilograms"),
        ("1 ft", "1 foot"),
        ("-5°C", "minus 5 degrees Celsius"),
        ("60 km/h", "60 kilometers per hour"),
        ("5-10 min", "5 to 10 minutes"),
        ("3/4", "three quarters"),
        ("555-867-5309", "5 5 5, 8 6 7, 5 3 0 9"),
        ("1-800-555-1234", "1, 8 0 0, 5 5 5, 1 2 3 4"),
        ("555-1234", "5 5 5, 1 2 3 4"),
        ("500-1000", "500 to 1000"),
        ("9:00-17:30", "9 o'clock to 17 30"),
        ("$10 - $20", "10 dollars to 20 dollars"),
        ("$5-10 million", "5 to 10 million dollars"),
        ("$3.5bn", "3.5 billion dollars"),
        ("in 1990", "in nineteen ninety"),
        ("1 1/2", "1 and a half"),
        ("2^3", "2 to the power of 3"),
        ("7 > 5", "7 is greater than 5"),
        ("C#", "C sharp"),
        ("Dr. Li", "Doctor Li"),
        ("e.g. tea", "for example tea"),
        ("2 * 3", "2 times 3"),
        ("version 1.2.3", "version 1.2.3"),
    ],
)
def test_it_is_spoken_properly_wherever_a_phrase_would_have_ended(written, spoken):
    for lead in ["", "It is ", "It is, say, ", "Well then, I would say that it is "]:
        phrases = said(f"{lead}{written} or so.")
        assert " ".join(phrases) == f"{lead}{spoken} or so."
        assert written.startswith("version") or any(spoken in each for each in phrases)


def test_a_year_is_told_from_a_count():
    assert " ".join(said("It was built in 1889 and holds a total of 1500 books.")) == (
        "It was built in eighteen eighty-nine and holds a total of 1500 books."
    )


def test_saint_is_told_from_street():
    spoken = speakable("It is on Main St. It faces St. Paul and Elm St. too.", "en")
    assert spoken == "It is on Main Street. It faces Saint Paul and Elm Street too."


def test_markup_and_emoji_are_not_spoken():
    text = (
        "# Plan 👩🏽‍🚀\n\n1. **Mix** it ❤️\n- [x] See [the map](https://a.b/c)\n"
        "> ~~Old~~ <b>news</b>\n---\n`run`\n| A | B |\n|---|---|\nDone"
    )
    assert " ".join(said(text)) == "Plan 1. Mix it See the map Old news run A B Done"


def test_another_languages_numbers_are_left_to_its_voice():
    assert speakable("**3 kg** à 5 €", "fr") == "3 kg à 5 €"


@pytest.mark.parametrize("seed", range(10))
def test_any_text_can_be_spoken(seed):
    pieces = [
        "$",
        "€",
        "0",
        "13",
        "31",
        "2026",
        "9" * 40,
        "/",
        "-",
        ":",
        ".",
        ",",
        " ",
        "May",
        "pm",
        "m",
        "٣",
    ]
    rng = random.Random(seed)
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=8))
        has_words = any(character.isalnum() or character in "$€/" for character in text)
        assert bool(speakable(text, "en")) == bool(speakable(text, "fr")) == has_words


class Named:
    def __init__(self, language):
        self.language = language


def test_voices_are_chosen_by_name_and_then_by_language():
    light, deep, french = Named("en"), Named("en"), Named("fr")
    voices = Voices({"light": light, "deep": deep, "marin": deep, "french": french})
    asked = ["alloy", "ash", "coral", "marin", "deep", "unknown"]
    assert [voices.choose(name, "en") for name in asked] == [light, deep, light, deep, deep, light]
    assert voices.choose("deep", "fr") is voices.choose("french", None) is french
    assert voices.choose("ash", "de") is deep
