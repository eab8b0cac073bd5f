"""The gateway and the engine stay easy to find a way in."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULES = [each for part in ("gateway", "engine") for each in (ROOT / part).rglob("[!_]*.py")]


def test_no_folder_has_more_than_15_modules():
    ((folder, count),) = Counter(each.parent for each in MODULES).most_common(1)
    assert count <= 15, folder


def test_no_public_class_name_is_defined_twice():
    source = "".join(each.read_text(encoding="utf-8") for each in MODULES)
    names = Counter(re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    ((name, count),) = names.most_common(1)
    assert count == 1, name
