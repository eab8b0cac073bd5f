import re
from pathlib import Path

from antiphon_protocol import limits

NOT_FOR_CLIENTS = {
    "MIB",
    "INPUT_CREDIT_BYTES",
    "FILE_PART_BYTES",
    "PING_SECONDS",
    "LINK_SILENCE_SECONDS",
}


def test_the_table_names_every_limit_once_and_no_others():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    last_cells = re.findall(r"([^|]*)\|$", page, re.MULTILINE)
    named = re.findall(r"`(\w+)`", " ".join(last_cells))
    assert sorted(named) == sorted(set(filter(str.isupper, vars(limits))) - NOT_FOR_CLIENTS)
