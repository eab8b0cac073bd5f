"""Codes, dates, other scripts and fenced code. The sentences are model-written."""

import re
from types import SimpleNamespace

import pytest

from antiphon_engine.backends.tts.piper import espeak_phonemes, espeak_region
from antiphon_engine.speak.captions import Captions
from antiphon_engine.speak.fences import FenceSplitter
from antiphon_engine.speak.narration import Narrator
from antiphon_engine.speak.phrases import PhraseSplitter
from tests.engine.speak.test_signs import PART


def voice(locale):
    language, _, region = locale.partition("_")
    return SimpleNamespace(language=language, region=region)


def utterances(text, *locales, question="", is_written=False):
    """The text arrives a character at a time, and is cut as often as it can be."""
    voices = [*map(voice, locales or ["en_US"])]
    splitter, narrator = (
        PhraseSplitter(is_written=is_written),
        Narrator(voices[0], voices, question),
    )
    phrases = [each for piece in text for each in splitter.feed(piece, hurry=not is_written)]
    read = [each for phrase in phrases + splitter.flush() for each in narrator.read(phrase)]
    assert "".join(each.written for each in read) == text
    return [each for each in read if each.spoken]


def said(text, *locales, **how):
    return " ".join(each.spoken for each in utterances(text, *locales, **how))


def check(sentence, locale="en_US"):
    written, spoken = PART.sub(r"\1", sentence), PART.sub(r"\2", sentence)
    assert said(written, locale, is_written=True) == spoken
    for lead in ("", "Oh. ", "Oh well then. "):
        assert said(lead + written, locale) == lead + spoken


@pytest.mark.parametrize(
    "sentence",
    [
        "Your verification code is ⟦582947¦5 8 2, 9 4 7⟧.",
        "Your code is ⟦**123-456**¦1 2 3, 4 5 6⟧.",
        "The PIN for the side door is ⟦4821¦4 8 2 1⟧.",
        "Your PIN has been changed to ⟦1990¦1 9 9 0⟧.",
        "I have sent a new code to your phone. It is ⟦7300¦7 3 0 0⟧.",
        "Here is the code that you asked me for:⟦\n4821¦ 4 8 2 1⟧",
        "The code is ⟦4821¦4 8 2 1⟧. Once again, ⟦4821¦4 8 2 1⟧.",
        "The codes are ⟦1234¦1 2 3 4⟧, ⟦5678¦5 6 7 8⟧ and ⟦9012¦9 0 1 2⟧.",
        "⟦582947¦5 8 2, 9 4 7⟧.",
        "⟦582947¦5 8 2, 9 4 7⟧ is your verification code.",
        "I called ⟦110¦1 1 0⟧ for help.",
        "Your new PIN, as requested, is ⟦9042¦9 0 4 2⟧.",
        "Dial ⟦911¦9 1 1⟧",
        "Call ⟦999¦9 9 9⟧ or ⟦112¦1 1 2⟧ immediately.",
        "⟦07700 900123¦0 7 7 0 0, 9 0 0, 1 2 3⟧",
        "Try ⟦+44 20 7946 0958¦+4 4, 2 0, 7 9 4 6, 0 9 5 8⟧ today.",
        "Try ⟦(020) 7946 0958¦0 2 0, 7 9 4 6, 0 9 5 8⟧ today.",
        "You can reach the desk at ⟦4155550172¦4 1 5, 5 5 5, 0 1 7 2⟧.",
        "Call ⟦555 0134¦5 5 5, 0 1 3 4⟧ 24 hours a day.",
        "The number is ⟦5550172¦5 5 5, 0 1 7 2⟧.",
        "Order ⟦58213¦5 8 2 1 3⟧ ships today.",
        "Your order ⟦#88213046¦number 8 8 2 1, 3 0 4 6⟧ is late.",
        "Flight ⟦2381¦2 3 8 1⟧ departs from gate B14.",
        "Your flight is ⟦BA2490¦B A, 2 4 9 0⟧.",
        "Take flight UA ⟦238¦2 3 8⟧ instead.",
        "You are in room ⟦1207¦1 2 0 7⟧.",
        "The ZIP code is ⟦94107¦9 4 1 0 7⟧.",
        "It is in Springfield, IL ⟦62704¦6 2 7 0 4⟧.",
        "Send it to ⟦SW1A 1AA¦S W 1 A, 1 A, A,⟧ by post.",
        "The card ending in ⟦2019¦2 0 1 9⟧ was charged.",
        "Your reference is ⟦7L42K9¦7 L 4, 2 K 9⟧.",
        "Quote ⟦ORD-58213¦O R D, 5 8 2 1 3⟧ to them.",
    ],
)
def test_a_code_is_read_digit_by_digit(sentence):
    check(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        "The code is 1500 lines long.",
        "Your code was sent and the fee is 250.",
        "Your PIN was last changed in ⟦2024¦twenty twenty-four⟧.",
        "Your account balance is 15230.",
        "Your order total is 1249.",
        "Order 500 new pens, and call 125 customers.",
        "The room is 425 square feet, and the flight is 450.",
        "I found you a room. It is 185 a night.",
        "I found you a flight. The price? It is 385.",
        "Your flight covers 3459 miles.",
        "The number of residents is 8336817.",
        "The atomic number is 118.",
        "Rooms ⟦110-120¦110 to 120⟧ are shut.",
        "There are 582947 people, or 1 000 000 at most.",
        "Call at ⟦10:30¦10 30⟧ about the 0.125 rate.",
        "The lease ends in ⟦2028¦twenty twenty-eight⟧.",
        "The order is 1255 units.",
        "Take each day ⟦1/2¦one half⟧ tablet.",
        "144.",
        "86400.",
        "582,947.",
    ],
)
def test_a_quantity_stays_a_quantity(sentence):
    check(sentence)


@pytest.mark.parametrize(
    ("question", "answer", "spoken"),
    [
        ("What's my PIN", "4821.", "4 8 2 1."),
        ("Which room am I in?", "It's 304.", "It's 3 0 4."),
        ("How many people live there?", "582947.", "582947."),
        ("How much is the room?", "185.", "185."),
        ("What is 123 times 457?", "56211.", "56211."),
    ],
)
def test_the_question_tells_what_a_bare_number_is(question, answer, spoken):
    assert said(answer, question=question) == spoken


def test_a_code_is_spelt_in_other_languages_but_not_for_a_remote_voice():
    check("Votre code est ⟦582947¦5 8 2, 9 4 7⟧.", "fr_FR")
    check("Your code is 582947.", "")


def test_espeak_says_the_letter_a_of_a_code_and_not_the_article():
    assert espeak_phonemes(said("Use A1A2A3A4A5A now."), "en-us").count("eɪ") == 6


@pytest.mark.parametrize(
    ("written", "american", "british"),
    [
        (
            "12/01/2027",
            "December first, twenty twenty-seven",
            "the twelfth of January, twenty twenty-seven",
        ),
        (
            "03-04-1999",
            "March fourth, nineteen ninety-nine",
            "the third of April, nineteen ninety-nine",
        ),
        (
            "3.4.1999",
            "March fourth, nineteen ninety-nine",
            "the third of April, nineteen ninety-nine",
        ),
        ("3/4/09", "March fourth, oh nine", "the third of April, oh nine"),
        ("05/06", "May sixth", "the fifth of June"),
        (
            "25/12/26",
            "December twenty-fifth, twenty-six",
            "the twenty-fifth of December, twenty-six",
        ),
        (
            "12/25/26",
            "December twenty-fifth, twenty-six",
            "the twenty-fifth of December, twenty-six",
        ),
        ("2010/03/04", "March fourth, twenty ten", "the fourth of March, twenty ten"),
        ("4 July", "July fourth", "the fourth of July"),
        ("31/02/2027", "31/02/2027", "31/02/2027"),
        ("1.2.10", "1.2.10", "1.2.10"),
        ("3/4 of it", "three quarters of it", "three quarters of it"),
    ],
)
def test_a_date_is_read_in_the_order_of_the_voices_country(written, american, british):
    check(f"It is on ⟦{written}¦{american}⟧ then.", "en_US")
    check(f"It is on ⟦{written}¦{british}⟧ then.", "en_GB")


def test_an_accent_tells_its_country():
    accents = ["en", "en-gb-x-rp", "en-us", "fr"]
    assert [*map(espeak_region, accents)] == ["GB", "GB", "US", ""]


@pytest.mark.parametrize(
    "sentence",
    [
        "The word ⟦日本語 ¦⟧means Japanese.",
        "We flew to Tokyo ⟦(東京) ¦⟧with 2 bags.",
        "They say ⟦नमस्ते ¦⟧or ⟦مرحبا ¦⟧or ⟦Ελλάδα ¦⟧there.",
        "So 2πr and Δx are in the café.",
        "Ask ⟦Nguyễn¦Nguyen⟧ for ⟦Ｂ𝐢𝐠¦Big⟧ ones.",
    ],
)
def test_a_script_that_no_voice_reads_is_passed_over(sentence):
    check(sentence)


@pytest.mark.parametrize(
    ("locales", "text", "read"),
    [
        (
            "en ru zh",
            "Say **привет** or 你好!",
            [("en", "Say"), ("ru", "привет"), ("en", "or"), ("zh", "你好!")],
        ),
        ("en ru", "3 яблока.", [("ru", "3 яблока.")]),
        ("en zh", "Say 日本です now.", [("en", "Say now.")]),
        ("ru en", "Это мой iPhone.", [("ru", "Это мой iPhone.")]),
        ("en el", "Η Ελλάδα.", [("el", "Η Ελλάδα.")]),
        ("", "Say 你好.", [("", "Say 你好.")]),
    ],
)
def test_a_loaded_voice_reads_its_own_script(locales, text, read):
    parts = utterances(text, *locales.split(" "), is_written=True)
    assert [(each.voice.language, each.spoken) for each in parts] == read


def test_a_text_is_unreadable_if_it_has_letters_and_no_voice_reads_any():
    narrator = Narrator(voice("en"), [voice("ru")])
    assert all(map(narrator.can_read, ["Привет", "Hi 你好", "42", "😀😀", "π"]))
    assert not any(map(narrator.can_read, ["我有3个。", "**こんにちは**", "שלום 😀"]))


@pytest.mark.parametrize("size", [1, 2, 5, 200])
@pytest.mark.parametrize(
    "marked",
    [
        "Run it.\n«```sql\nSELECT a. FROM b;\n```»\nThen rest.",
        "Run «```SELECT 1```» and then: «``` ls ```» too.",
        "See:\n  «~~~\nx = '```'\n~~~»\nDone.",
        "«````md\n```\nx\n```\n````» Done.",
        "It is cut off.\n«```py\nprint(``»",
        "Type ``` first, then `ls`, ~~not~~ ~5 or ``",
    ],
)
def test_fenced_code_is_found_however_the_text_is_cut(marked, size):
    text, fences = re.sub("[«»]", "", marked), FenceSplitter()
    passages = [each for at in range(0, len(text), size) for each in fences.feed(text[at:][:size])]
    found = "".join(f"«{text}»" if is_code else text for text, is_code in passages + fences.flush())
    assert found.replace("»«", "") == marked


def test_a_talkers_captions_give_code_no_time():
    captions = Captions(1.0)
    captions.feed("Run")
    captions.feed(code := " ```\n" + "a long query " * 20 + "```", is_spoken=False)
    captions.feed(" it now and rest.")
    assert captions.during(0.5)[0] == f"Run{code} it now"
