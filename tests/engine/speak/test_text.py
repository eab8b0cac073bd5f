import random

import pytest

from antiphon_engine.backends.prompt.detokenizer import ReasoningFilter
from antiphon_engine.speak.phrases import PhraseSplitter, speakable
from antiphon_engine.util import is_looping


def split(pieces):
    splitter = PhraseSplitter()
    return [phrase for piece in pieces for phrase in splitter.feed(piece)] + splitter.flush()


def test_the_first_phrase_is_short_and_later_ones_are_longer():
    text = "The sky is blue because air scatters short waves of light more than long ones. Yes."
    assert split(text) == [
        "The sky is",
        " blue because air scatters short",
        " waves of light more than long ones.",
        " Yes.",
    ]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("Of course!", ["Of course!"]),
        ("Yes,", ["Yes,"]),
        ("It is 1,", []),
        ("So n!", []),
        ("Dr.", []),
    ],
)
def test_an_opening_of_plain_words_does_not_wait_for_the_next_token(text, phrases):
    assert PhraseSplitter().feed(text) == phrases


def test_text_that_is_written_already_is_spoken_in_sentences():
    splitter = PhraseSplitter(is_written=True)
    assert splitter.feed("Well, the sky is blue today. It") == ["Well, the sky is blue today."]


def test_in_a_hurry_the_whole_words_so_far_are_a_phrase():
    splitter = PhraseSplitter()
    assert splitter.feed("The sky is because air sca") == ["The sky is"]
    assert splitter.feed("tters sh", hurry=True) == [" because air scatters"]
    assert splitter.feed("ort wa", hurry=True) == []  # one word alone would sound clipped
    assert splitter.flush() == [" short wa"]


def test_decimals_and_titles_do_not_end_a_phrase():
    pieces = ["Here is what I have found out. ", "It weighs 2.", "5 kg, says Dr.", " Li. Buy 3"]
    assert "".join(split(pieces)[-2:]) == " It weighs 2.5 kg, says Dr. Li. Buy 3"
    assert split(pieces)[-1] == " Buy 3"


@pytest.mark.parametrize("seed", range(20))
def test_phrases_are_bounded_and_add_up_to_the_text(seed):
    rng = random.Random(seed)
    pieces = rng.choices(["word", " ", ".", ",", "\n", "**", "2", "你好", "。", "x" * 300], k=80)
    phrases = split(pieces)
    assert "".join(phrases) == "".join(pieces)
    assert max(map(len, phrases)) <= 480


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("## A **bold** plan 😀!", "A bold plan!"),
        ("\n- See [the map](http://x.y).", "See the map."),
        ("[[ h@l'oU ]] -5 °C", "h@l'oU -5 °C"),
        (" ** ", ""),
    ],
)
def test_only_words_are_spoken(written, spoken):
    assert speakable(written) == spoken


@pytest.mark.parametrize(
    ("prompt", "written", "shown"),
    [
        ("", "<think>Hmm.</think>Yes, 1 < 2 <", "Yes, 1 < 2 <"),
        ("assistant\n<think>\n", "Hmm.</think>Yes.", "Yes."),
        ("<think>\n\n</think>\n\n", "Yes.", "Yes."),
        ("", "A[THINK]x[/THINK]B<think>never closed", "AB"),
        ("", "<|channel|>analysis<|message|>Hmm.<|end|><|channel|>final<|message|>Yes.", "Yes."),
    ],
)
@pytest.mark.parametrize("size", [1, 3, 100])
def test_reasoning_is_removed_however_it_is_cut(prompt, written, shown, size):
    reasoning = ReasoningFilter(prompt)
    pieces = [reasoning.feed(written[at : at + size]) for at in range(0, len(written), size)]
    assert "".join(pieces) + reasoning.flush() == shown


def test_a_loop_is_told_from_ordinary_repetition():
    assert is_looping([9, *[1, 2, 3] * 6], repeats=4, span=16)
    assert not is_looping([*range(20), 5, 5, 5, 5], repeats=4, span=16)
