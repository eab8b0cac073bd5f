"""Makes cases from the Berkeley Function Calling Leaderboard's non-live sets (Apache-2.0).

They are read from the `bfcl-eval` wheel, which is downloaded and not installed.
"""

import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

from antiphon_bench.evaluation.script import Case, Expect, ExpectedCall, Tool, Turn

_PACKAGE, _FOLDER = "bfcl-eval==2026.3.23", Path(".cache/bfcl")
_COUNTS = {"simple_python": 28, "multiple": 12, "irrelevance": 20}
_QUESTION_CHARS, _CASE_CHARS = 200, 1_500
_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def cases(*, held_out: bool) -> list[Case]:
    """Returns short cases, of which a third need no call. Those held out have odd numbers."""
    if not any(_FOLDER.glob("*.whl")):
        download = ["pip", "download", "--quiet", "--no-deps", f"--dest={_FOLDER}", _PACKAGE]
        subprocess.run([sys.executable, "-m", *download], check=True)
    chosen = []
    with zipfile.ZipFile(next(_FOLDER.glob("*.whl"))) as wheel:
        for kind, count in _COUNTS.items():
            short = list(filter(_is_short, _rows(wheel, f"BFCL_v4_{kind}")[held_out::2]))
            answers = (
                [] if kind == "irrelevance" else _rows(wheel, f"possible_answer/BFCL_v4_{kind}")
            )
            truths = {answer["id"]: answer["ground_truth"] for answer in answers}
            rows = random.Random(0).sample(short, count)
            chosen += [_case(row, kind, truths.get(row["id"], [])) for row in rows]
    return chosen


def _rows(wheel: zipfile.ZipFile, name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in wheel.read(f"bfcl_eval/data/{name}.json").splitlines()]


def _is_short(row: dict[str, Any]) -> bool:
    (first, *others) = row["question"][0]
    return not others and len(first["content"]) <= _QUESTION_CHARS and len(str(row)) <= _CASE_CHARS


def _case(row: dict[str, Any], kind: str, truth: list[dict[str, Any]]) -> Case:
    # OpenAI's protocol allows no dot in a name.
    tools = {
        each["name"].replace(".", "_"): Tool(
            description=each["description"], parameters=_schema(each["parameters"]), follow_up=False
        )
        for each in row["function"]
    }
    calls = []
    for name, allowed in (pair for call in truth for pair in call.items()):
        required = tools[name := name.replace(".", "_")].parameters.get("required", [])
        arguments = {key: _any_of(allowed[key]) for key in required if key in allowed}
        calls.append(ExpectedCall(name=name, arguments=arguments))
    turn = Turn(text=row["question"][0][0]["content"], expect=Expect(calls=calls))
    session = {"output_modalities": ["text"], "max_output_tokens": 120}
    return Case(name=row["id"], tags=[kind], tools=tools, session=session, turns=[turn])


def _schema(value: Any) -> Any:
    """Turns the sets' Python types into JSON Schema's."""
    if not isinstance(value, dict):
        return value
    fields = {key: _schema(each) for key, each in value.items()}
    kind = fields.get("type")
    return fields | {"type": _TYPES.get(kind, kind)} if isinstance(kind, str) else fields


def _any_of(choices: list[Any]) -> dict[str, Any]:
    def expected(value: Any) -> Any:
        if isinstance(value, dict):  # an empty choice marks a key that may be left out
            return {key: _any_of(each) for key, each in value.items() if "" not in each}
        return list(map(expected, value)) if isinstance(value, list) else value

    return {"any": list(map(expected, choices))}
