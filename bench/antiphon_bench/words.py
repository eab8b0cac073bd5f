"""Counts word errors, with no notice of case, punctuation, or "10" for "ten"."""

import re
from collections.abc import Sequence

import jiwer
from num2words import num2words


def word_errors(said: Sequence[str], heard: Sequence[str]) -> float:
    return float(jiwer.wer([*map(_plain, said)], [*map(_plain, heard)]))


def _plain(text: str) -> str:
    text = re.sub(r"\d{1,12}", lambda number: f" {num2words(int(number[0]))} ", text.casefold())
    return " ".join(re.findall(r"\w+", re.sub("['’]", "", text)))
