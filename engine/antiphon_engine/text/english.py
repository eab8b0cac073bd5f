"""Writes out what an English voice would misread: money, dates, times, units, abbreviations.

Plain numbers and ordinals are left to the voice, which reads them well.
"""

# The rules are our own, since wetext 0.1.8 did worse on 60 model-written sentences. Of the 48 with
# no code it misread 15, against 4 (model-labelled). It read 9 of the 12 codes as quantities, and
# took 1.9 ms a sentence on one core, against 0.2 ms.

import calendar
import functools
import re
import unicodedata

from num2words import num2words

from antiphon_engine.text import signs
from antiphon_engine.text.signs import NUMBER

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
MONTH = "|".join([*_MONTHS, *(rf"{name[:3]}\.?" for name in _MONTHS if name != "May"), r"Sept\.?"])
_MONTH_FIRST_REGIONS = ("", "US", "CA", "PH")
ABBREVIATIONS = {
    "Mr": "Mister",
    "Mrs": "Missus",
    "Ms": "Miz",
    "Prof": "Professor",
    "Mt": "Mount",
    "Jr": "Junior",
    "Sr": "Senior",
    "Gen": "General",
    "Capt": "Captain",
    "Rev": "Reverend",
    "Ave": "Avenue",
    "Blvd": "Boulevard",
    "Rd": "Road",
    "Apt": "Apartment",
    "Fig": "Figure",
    "Inc": "Incorporated",
    "Ltd": "Limited",
    "Corp": "Corporation",
    "Dept": "Department",
    "e.g": "for example",
    "i.e": "that is",
    "vs": "versus",
    "approx": "approximately",
    "Dr": "Doctor",
    "St": "Saint",
}
_MONEY = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "¥": ("yen", "yen", "", ""),
    "₹": ("rupee", "rupees", "paisa", "paise"),
}
_SCALES = {"k": "thousand", "K": "thousand", "m": "million", "M": "million", "B": "billion"}
_SCALES |= {"bn": "billion", "T": "trillion"}
_UNITS = {
    "km/h": "kilometer per hour",
    "kph": "kilometer per hour",
    "mph": "mile per hour",
    "m/s": "meter per second",
    "km": "kilometer",
    "cm": "centimeter",
    "mm": "millimeter",
    "m": "meter",
    "mi": "mile",
    "ft": "foot",
    "kg": "kilogram",
    "mg": "milligram",
    "mcg": "microgram",
    "\u00b5g": "microgram",
    "\u03bcg": "microgram",
    "g": "gram",
    "lbs": "pound",
    "lb": "pound",
    "oz": "ounce",
    "ml": "milliliter",
    "mL": "milliliter",
    "L": "liter",
    "tsp": "teaspoon",
    "tbsp": "tablespoon",
    "ms": "millisecond",
    "sec": "second",
    "min": "minute",
    "hrs": "hour",
    "hr": "hour",
    "KB": "kilobyte",
    "MB": "megabyte",
    "GB": "gigabyte",
    "TB": "terabyte",
    "kWh": "kilowatt-hour",
    "kW": "kilowatt",
    "°": "degree",
    "°C": "degree Celsius",
    "°F": "degree Fahrenheit",
}
# "5m" may be meters, millions or minutes. It is left as it is unless the next word tells which.
_COUNTED = "users|people|customers|subscribers|followers|viewers|visitors|views|downloads|dollars"
_MEASURED = "long|tall|high|wide|deep|thick|away|apart|above|below"
_FRACTIONS = {"1/2": "one half", "1/3": "one third", "2/3": "two thirds", "1/4": "one quarter"}
_FRACTIONS |= {"3/4": "three quarters", "24/7": "twenty-four seven"}

_YEAR = r"(?:1[1-9]|20)\d\d"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_DAY_OF_MONTH = rf"(?:{_DAY} (?:{MONTH})|(?:{MONTH}) {_DAY})"
_ALONE = r"(?<![\w.,/:-])"  # not inside a longer number or name
_ENDED = r"(?![\w/]|[.,:-]\d)"


def written_out(text: str, region: str = "") -> str:
    rules = _MONTH_FIRST_RULES if region in _MONTH_FIRST_REGIONS else _DAY_FIRST_RULES
    return signs.written_out(text, "en", rules)


def _money(found: re.Match[str]) -> str:
    one, many, small, smalls = _MONEY[found["sign"]]
    amount, scale = found["amount"], (found["scale"] or "").strip()
    whole, _, part = amount.partition(".")
    if scale or len(part) > 2 or (part and not small):
        return " ".join(filter(None, [amount, _SCALES.get(scale, scale), many]))
    cents = int(part.ljust(2, "0"))
    said = [f"{whole} {one if whole == '1' else many}"] if whole != "0" or not cents else []
    return " and ".join([*said, *([f"{cents} {small if cents == 1 else smalls}"] if cents else [])])


def _date(found: re.Match[str], *, day_first: bool) -> str:
    """Reads a date in the voice's order, unless only the other order gives a month."""
    parts = found.groupdict()
    if "month" in parts:
        month = int(parts["month"]) if parts["month"].isdigit() else _month(parts["month"])
        day = int(parts["day"])
    else:
        month, day = int(parts["first"]), int(parts["second"])
        if month > 12 or (day_first and day <= 12):
            month, day = day, month
        if month > 12 or day > calendar.monthrange(2000, month)[1]:
            return found[0]
    name, ordinal = _MONTHS[month - 1], num2words(day, to="ordinal")
    article = "" if found.string[: found.start()].lower().endswith("the ") else "the "
    said = f"{article}{ordinal} of {name}" if day_first else f"{name} {ordinal}"
    return f"{said}, {_year(year)}" if (year := parts.get("year")) else said


def _month(name: str) -> int:
    return [each[:3] for each in _MONTHS].index(name[:3]) + 1


def _year(digits: str) -> str:
    said = str(num2words(int(digits), to="year"))
    return f"oh {said}" if digits.startswith("0") else said


def _time(found: re.Match[str]) -> str:
    hour, minute, half = int(found[1]), int(found[2] or 0), found[3]
    minutes = f"oh {minute}" if 0 < minute < 10 else str(minute or "")
    ending = f"{half.upper()}-M" if half else "" if minute else "o'clock"
    return " ".join(filter(None, [str(hour), minutes, ending]))


def _measure(found: re.Match[str]) -> str:
    unit, _, rest = _UNITS[found[2].replace(" ", "")].partition(" ")
    plural = "feet" if unit == "foot" else f"{unit}s"
    return f"{found[1]} {unit if found[1] == '1' else plural} {rest}".rstrip()


def _street(found: re.Match[str]) -> str:
    return f"{found[1]}Street{'' if found['end'] is None else '.'}"


def _one_of(names: dict[str, str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


UNIT = _one_of(_UNITS)
_SIGN = rf"(?P<sign>[{''.join(_MONEY)}])"
_SCALE = r"(?P<scale> (?:thousand|million|billion|trillion)\b|(?:bn|[kKmMBT])\b)?"
_HALF_DAY = r" ?([aApP])\.?[mM]\b(?:\.(?!\s*$|\s+[A-Z]))?"
_BEFORE_DATES: signs.Rewrites = [
    ("[\u1e00-\u1eff]", lambda found: unicodedata.normalize("NFD", found[0])[0]),  # as in Nguyễn
    (r"(\d:\d\d|\d ?[aApP]\.?[mM]\.?) ?[-–] ?(?=\d\d?(?::\d\d| ?[aApP]\.?[mM]\b))", r"\1 to "),
    (rf"\b({_DAY_OF_MONTH}) ?[-–] ?(?={_DAY_OF_MONTH})", r"\1 to "),
    (r"(?<=\d) (?=[<>] \d)", " is "),
    (r"(\d|\b[a-z])!(?= [=×+/])", r"\1 factorial"),
    (r"(?<![^\s(])!(?=[a-z(])", "exclamation mark "),
    (r"\^([23])(?![\w/]|\.\d)(?<=[^\W\d]\^.)", lambda f: " squared" if f[1] == "2" else " cubed"),
    (r"""\b(\d)['’′] ?(\d\d?)(?:["”″]|'')""", r"\1 ft \2 inches"),
    (r"(?<=\d) 1/2\b(?!/)", " and a half"),
    (r"\b([A-G])#", r"\1 sharp"),
]
_AFTER_DATES: signs.Rewrites = [
    (rf"{_ALONE}({_YEAR})[-–]({_YEAR}){_ENDED}", lambda f: f"{_year(f[1])} to {_year(f[2])}"),
    *signs.READINGS,
    (rf"{_ALONE}(\d\d?)(?::([0-5]\d))?{_HALF_DAY}", _time),
    (rf"{_ALONE}([01]?\d|2[0-3]):([0-5]\d)(){_ENDED}", _time),
    (rf"{_SIGN}({NUMBER}) ⁓ (?={NUMBER})", r"\2 to \1"),
    (rf"{_SIGN} ?(?P<amount>{NUMBER}){_SCALE}", _money),
    (rf"{_ALONE}(?P<amount>{NUMBER}){_SCALE} ?{_SIGN}", _money),
    (rf"{_ALONE}({NUMBER}) ?[mM](?= (?:{_COUNTED})\b)", r"\1 million"),
    (rf"{_ALONE}({NUMBER})(?!m\b(?!/s| (?:{_MEASURED})\b)) ?(° [CF]|{UNIT})(?![\w/'’])", _measure),
    (rf"{_ALONE}({_YEAR})s\b", lambda found: re.sub("ys$", "ies", f"{_year(found[1])}s")),
    (
        rf"\b((?i:in|since|from|until|by|of|year|and|to)|{MONTH}) ({_YEAR}){_ENDED}(?! [a-z]+s\b)",
        lambda found: f"{found[1]} {_year(found[2])}",
    ),
    (rf"{_ALONE}({_one_of(_FRACTIONS)}){_ENDED}", lambda found: _FRACTIONS[found[1]]),
    (r"(?:\bNo\. ?|#)(?=\d)", "number "),
    (r"(?<=[a-z\d] )((?:[A-Z][a-z]+|\d+(?:st|nd|rd|th)) )St\.(?:(?=,| [a-z])|(?P<end>))", _street),
    (r"(?<=[a-z]) St\.(?! [A-Z])", " Street"),
    (r"(?<=[a-z]) Dr\.(?! [A-Z])", " Drive"),
    (rf"\b({_one_of(ABBREVIATIONS)})\.", lambda found: ABBREVIATIONS[found[1]]),
    (r"\betc\b(?:\.(?=,| [a-z]))?", "et cetera"),
]
_DAY_AND_MONTH = rf"(?P<first>{_DAY})(?P<mark>[-/.])(?P<second>{_DAY})"
_DATES = [
    rf"{_ALONE}(?P<year>{_YEAR})([-/.])(?P<month>0?[1-9]|1[0-2])\2(?P<day>{_DAY}){_ENDED}",
    # With a short year, only slashes make a date: 1.2.10 is a version.
    rf"{_ALONE}{_DAY_AND_MONTH}(?P=mark)(?P<year>{_YEAR}|(?<=/)\d\d){_ENDED}",
    # With no year, a date needs a word such as "on" or "Monday" to tell it from a fraction.
    rf"(?:(?<=\b[Oo]n )|(?<=\bdue )|(?<=\buntil )|(?<=[nsri]day )|(?<=[nsri]day, ))(?=\d+/)"
    rf"(?!24/7|[1-3]/[2-4] (?!at\b)){_DAY_AND_MONTH}{_ENDED}(?! (?:of|inch|{UNIT})\b)",
    rf"\b(?P<month>{MONTH}) (?P<day>{_DAY})(?:st|nd|rd|th)?(?:,? (?P<year>{_YEAR}))?{_ENDED}",
    rf"{_ALONE}(?P<day>{_DAY})(?:st|nd|rd|th)? (?P<month>{MONTH})"
    rf"(?:,? (?P<year>{_YEAR}){_ENDED}|\b)",
]


def _rules(*, day_first: bool) -> signs.Rules:
    dates = [(pattern, functools.partial(_date, day_first=day_first)) for pattern in _DATES]
    return [(re.compile(each), read) for each, read in [*_BEFORE_DATES, *dates, *_AFTER_DATES]]


_MONTH_FIRST_RULES, _DAY_FIRST_RULES = _rules(day_first=False), _rules(day_first=True)
