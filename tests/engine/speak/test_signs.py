"""Signs that carry meaning reach the listener. The sentences are model-written."""

import functools
import re

import pytest

from antiphon_engine.backends.tts.piper import espeak_phonemes
from antiphon_engine.speak.phrases import PhraseSplitter, speakable
from antiphon_engine.text.signs import audible

# In each sentence, ⟦written¦spoken⟧ marks a part that changes.
SENTENCES = [
    # Medicine
    "Keep the dose ⟦<¦less than⟧ 5 tablets.",
    "⟦>¦greater than⟧ 4 hours must pass.",
    "Wait for a gap of ⟦>4¦greater than 4⟧ hours.",
    "Call us if the fever is ⟦≥ 39°C¦greater than or equal to 39 degrees Celsius⟧.",
    "Aim for ⟦<=7%¦less than or equal to 7%⟧ this year.",
    "Take ⟦1-2¦1 to 2⟧ tablets.",
    "Give ⟦5mg-10mg¦5 milligrams to 10 milligrams⟧ at night.",
    "The dose for ages ⟦5-10¦5 to 10⟧ is ⟦20 mg¦20 milligrams⟧.",
    "Take ⟦50 µg¦50 micrograms⟧ daily.",
    "Her blood type is ⟦O-¦O minus⟧, and his is A+.",
    "It showed ⟦p<0.05¦p less than 0.05⟧ in COVID-19 patients.",
    # Mathematics
    "10 ⟦-¦minus⟧ 3 is 7.",
    "So ⟦10-3=7¦10 minus 3 equals 7⟧.",
    "And 3 ⟦- 5 = -2¦minus 5 equals minus 2⟧.",
    "What is 12 ⟦-¦minus⟧ 5?",
    "Work out 2 + 3 ⟦-¦minus⟧ 8 first.",
    "Then x ⟦- y ≠¦minus y not equal to⟧ 0.",
    "Take ⟦n-1¦n minus 1⟧ steps.",
    "The area is ⟦a*b¦a times b⟧, or 3 ⟦*¦times⟧ (4 + 1).",
    "We get ⟦x² ≈¦x squared approximately⟧ 9.",
    "It is ⟦10⁻³ or 10^-3¦10 to the power of minus 3 or 10 to the power of minus 3⟧.",
    "So 2 ⟦^¦to the power of⟧ 8 ⟦÷¦divided by⟧ 4 is 64.",
    "The error is ⟦±0.5¦plus or minus 0.5⟧, or ⟦+/-¦plus or minus⟧ 2%.",
    "It fell to ⟦-.5¦minus .5⟧ today.",
    "The limit of the series is ⟦∞¦infinity⟧",
    "Here profit ⟦=¦equals⟧ revenue ⟦-¦minus⟧ cost.",
    "The slope is (y2 ⟦-¦minus⟧ y1) / (x2 ⟦-¦minus⟧ x1).",
    "And 8 ⟦- (-2) =¦minus ( minus 2) equals⟧ 10.",
    "Then ⟦5! =¦5 factorial equals⟧ 120.",
    "Net change ⟦= income - costs -¦equals income minus costs minus⟧ tax.",
    "If a ⟦- b >¦minus b greater than⟧ 0, stop.",
    # Prices and counts
    "It costs ⟦~$20¦approximately 20 dollars⟧.",
    "It takes ⟦~¦approximately⟧ 20 minutes.",
    "So ⟦$20 - $5 = $15¦20 dollars minus 5 dollars equals 15 dollars⟧.",
    "Your balance is ⟦-$40¦minus 40 dollars⟧.",
    "Rates of ⟦5%-10%¦5% to 10%⟧ are usual.",
    "We have ⟦5m¦5 million⟧ users.",
    "The wall is ⟦5m¦5 meters⟧ high.",
    "He left 5m ago.",
    "The price ⟦went 5 -> 10¦went 5 arrow 10⟧.",
    # Code
    "Check that ⟦`a != b`¦a not equal to b⟧ and ⟦`c >= d`¦c greater than or equal to d⟧.",
    "Use a ⟦===¦equals⟧ b there.",
    "Run ls ⟦-l |¦dash l vertical bar⟧ sort.",
    "Type SELECT * FROM users.",
    "Write to ⟦ann_lee¦ann underscore lee⟧@example.com.",
    "When you are done, press #.",
    "If ⟦x<i and y>3¦x less than i and y greater than 3⟧, stop.",
    "So 3 ⟦&lt;¦is less than⟧ 4.",
    "Do ⟦i--¦i minus minus⟧ if ⟦!done¦exclamation mark done⟧.",
    "Use git commit ⟦--¦dash dash ⟧amend now.",
    "You can dial *67 first.",
    # Scores, ranges and dates
    "They won ⟦3-1¦3 dash 1⟧.",
    "Allow 10 ⟦-¦to⟧ 20 minutes.",
    "Read pages ⟦10–20¦10 to 20⟧.",
    "Do 3 ⟦× 8-12¦times 8 to 12⟧ lifts.",
    "Step 1 ⟦-¦dash⟧ 3 eggs go in.",
    "We open ⟦Mon-Fri, 9am-5pm¦Mon to Fri, 9 A-M to 5 P-M⟧.",
    "From ⟦1 Jan - 5 Feb¦January first to February fifth⟧ only.",
    "It runs March ⟦3-5¦3 to 5⟧.",
    "It leaves at noon ⟦UTC-5¦UTC minus 5⟧.",
    "A well-known 5-year-old - my niece - came.",
    # Temperatures and measures
    "Expect ⟦-5 to -10°C¦minus 5 to minus 10 degrees Celsius⟧.",
    "Store it at ⟦2℃–8℃¦2 degrees Celsius to 8 degrees Celsius⟧.",
    "Add ⟦1½¦1 and a half⟧ cups and ⟦⅛¦1/8⟧ spoon.",
    "Take ⟦½ -¦one half dash⟧ 1 tablet.",
    "Temperature: ⟦-¦dash⟧ 5 degrees.",
    "He is ⟦5'10\"¦5 feet 10 inches⟧ tall.",
    "Parking ⟦✗¦cross mark⟧, breakfast ⟦✓¦check mark⟧",
    # Prose that only looks like arithmetic
    "Bake (covered) ⟦-¦dash⟧ 20 minutes.",
    "So (2 + 3) ⟦-¦minus⟧ 1 is left.",
    "What's ⟦10-15¦10 to 15⟧% of 80?",
    "What is ⟦2-3¦2 to 3⟧ weeks in days?",
    "Eat your 5-a-day.",
    "Use ⟦a-z¦a dash z⟧ for seat ⟦14-c¦14 dash c⟧.",
    "Call 1-800-FLOWERS now.",
    "Open ⟦9-5¦9 dash 5⟧ is 8 hours.",
    "It was marked ⟦123-456¦123 dash 456⟧.",
    "As ⟦shown¹¦shown 1⟧ earlier.",
    "He lived (⟦1564 - 1616¦1564 to 1616⟧).",
    # Markup
    "⟦> ¦⟧To be is to do.",
    "⟦## ¦⟧Doses⟦\n- **<5**¦ less than 5⟧ tablets⟦\n* -3¦ minus 3⟧ points⟦\n+ ¦ ⟧rest",
    'See ⟦<a href="x.html" class="y">this</a>¦this⟧ and ⟦*that*¦that⟧ or ⟦_those_¦those⟧.',
    "⟦| Age of a child | Dose |\n|---|---|\n| <¦Age of a child Dose less than⟧ 5 ⟦| ¦⟧none⟦ |¦⟧",
]
PART = re.compile("⟦(.*?)¦(.*?)⟧", re.DOTALL)


def said(text, language="en", *, hurry=False):
    """What a voice is given, with the text arriving a character at a time."""
    splitter = PhraseSplitter()
    phrases = [each for piece in text for each in splitter.feed(piece, hurry=hurry)]
    words = (speakable(phrase, language) for phrase in [*phrases, *splitter.flush()])
    return " ".join(filter(None, words))


@pytest.mark.parametrize("sentence", SENTENCES)
def test_a_sign_keeps_its_meaning_wherever_the_phrases_are_cut(sentence):
    written, spoken = PART.sub(r"\1", sentence), PART.sub(r"\2", sentence).strip()
    assert speakable(written, "en") == spoken
    gap = "\n" if written[0] in "#|>" else " "
    for lead in ("Oh" + "h" * count for count in range(10)):
        assert said(lead + gap + written, hurry=True) == f"{lead} {spoken}"


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("fr", "Il fait -5, et 10 - 3 font 7.", "Il fait moins 5, et 10 moins 3 font 7."),
        ("es", "Una dosis < 5 cada 6-8 horas.", "Una dosis menor que 5 cada 6 a 8 horas."),
        ("de", "Am 12/01/2027 gilt 2*3 > 5.", "Am 12/01/2027 gilt 2 mal 3 größer als 5."),
        ("fr", "Y a-t-il un train à 5€-10€?", "Y a-t-il un train à 5€ à 10€?"),
        ("zh", "温度-5度", "温度−5度"),
        ("", "The dose is <= 5, or 1-2.", "The dose is ≤ 5, or 1-2."),  # a remote voice's
    ],
)
def test_a_voice_of_another_language_has_its_own_words(language, written, spoken):
    assert said(written, language) == spoken


@pytest.mark.parametrize("accent", ["en-us", "fr", "de", "es", "it", "pt-br", "ru", "hi", "cmn"])
def test_espeak_says_something_for_every_sign(accent):
    phonemes, language = functools.partial(espeak_phonemes, accent=accent), accent.split("-")[0]
    for sign in "<>≤≥≠≈~±=+−-–×*/÷^%‰°#&@→←|√∞∈§₽✓✗":
        for gap in ("", " "):
            text = audible(speakable(f"2{gap}{sign}{gap}8", language), phonemes)
            assert len(phonemes(text)) > len(phonemes("2 8")), text


def test_a_sign_that_espeak_can_say_is_left_to_it():
    russian = functools.partial(espeak_phonemes, accent="ru")
    assert audible("2=8, 2<8", russian) == "2 = 8, 2 less than 8"
