"""This module writes grammars, in llguidance's Lark, for the name and the arguments of a call."""

import json
import re
from collections.abc import Iterable
from typing import Any

from antiphon_engine.interfaces import JsonGrammar

_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,  # a keyword that it cannot enforce is passed over
}
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]|\\[bB1-9]")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_JOINED = ("anyOf", "oneOf", "$ref", "patternProperties")


def one_of(texts: Iterable[str]) -> str:
    return "start: " + " | ".join(json.dumps(text, ensure_ascii=False) for text in texts)


def arguments(parameters: str, lead: str, tail: str, *, may_be_null: bool = False) -> JsonGrammar:
    """Return a grammar for arguments, with the text that a tokenizer joins to their braces.

    A model that may not write its usual `"}}` goes on writing the string instead.
    """
    schema = {"type": "object", "properties": {}, **json.loads(parameters, object_hook=_followable)}
    if '"allOf"' not in parameters:  # each of its parts names only some of the keys
        _close(schema)
    schema = _nullable(schema) if may_be_null else schema
    start = " ".join(
        filter(None, [lead and json.dumps(lead), "arguments", tail and json.dumps(tail)])
    )
    styled = json.dumps(schema | {"x-guidance": _STYLE})
    grammar = JsonGrammar(f"start: {start}\narguments: %json {styled}")
    grammar.schema = schema
    return grammar


def _nullable(schema: dict[str, Any]) -> dict[str, Any]:
    """Let each argument be null. Zod's pointers into an argument must follow it down."""
    if not isinstance(schema["properties"], dict):
        return schema
    moved = json.loads(
        re.sub(r'("\$ref": "#/properties/[^/"]+)', r"\1/anyOf/0", json.dumps(schema))
    )
    named = {key: {"anyOf": [each, {"type": "null"}]} for key, each in moved["properties"].items()}
    return {**moved, "properties": named}


def _followable(schema: dict[str, Any]) -> dict[str, Any]:
    """Remove what zod and Pydantic write, and llguidance would refuse or misread."""
    if schema.get("required", ()) is None:
        del schema["required"]
    if isinstance(pattern := schema.get("pattern"), str) and _LOOKS_AROUND.search(pattern):
        del schema["pattern"]
    for key in _BOUNDS:
        if isinstance(bound := schema.get(key), int | float) and abs(bound) > 2**52:
            del schema[key]
    if isinstance(branches := schema.get("anyOf"), list):
        schema["anyOf"] = [each for each in branches if each != {"not": {}}]
    return schema


def _close(schema: Any) -> None:
    """Allow only the keys that are named. JSON Schema allows any, and a model invents some."""
    if not isinstance(schema, dict):
        return
    named = schema.get("properties")
    if isinstance(named, dict):
        joined = any(key in schema for key in _JOINED)
        if not joined and all(name in named for name in schema.get("required", ())):
            schema.setdefault("additionalProperties", False)
        inner = list(named.values())
    else:
        inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")]
    shared = (
        table for key in ("$defs", "definitions") if isinstance(table := schema.get(key), dict)
    )
    for each in [*inner, *(each for table in shared for each in table.values())]:
        _close(each)
