import ast
import re
from pathlib import Path

from antiphon_protocol import limits


def test_every_limit_that_the_page_names_exists():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([A-Z][A-Z_]+)`", page))
    assert named
    assert named - set(vars(limits)) == set()


def test_every_limit_has_a_comment_on_its_line_or_the_line_above():
    source = Path(limits.__file__).read_text(encoding="utf-8")
    lines = source.splitlines()
    constants = (ast.Assign, ast.AnnAssign)
    places = [each.lineno - 1 for each in ast.parse(source).body if isinstance(each, constants)]
    bare = [lines[at] for at in places if "#" not in lines[at] and lines[at - 1][:1] != "#"]
    assert places
    assert bare == []
