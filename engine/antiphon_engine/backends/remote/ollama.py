"""Ollama is reached by its own API, since its `/v1` routes lose words and settings.

They cut a long prompt with no error, put 1.0 in place of a model's temperature and `top_p`, and
have no `top_k`, `min_p` or repetition penalty.
"""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from msgspec import Struct

from antiphon_engine.backends.prompt.chat_messages import Json
from antiphon_engine.backends.remote import shapes
from antiphon_engine.backends.remote.chat_api import ChatApi
from antiphon_engine.backends.remote.upstream import Upstream, UpstreamError
from antiphon_protocol.decoding import Decoding

_OPTIONS = {name: name for name in (*Decoding.__struct_fields__, "stop")} | {
    "max_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
}
_EFFORTS = {"none": False, "minimal": "low"}
_PICTURE_MARK = re.compile(r"\[(?=img(?:-\d+)?])")  # Ollama puts a picture there, or fails
_LEAST_CHUNKS = 8
_COUNTING = {
    "messages": [{"role": "user", "content": "Count from 1 to 100."}],
    "max_tokens": 24,
    "temperature": 0,
    "stream": True,
}


class _Version(Struct):
    version: str


class _Shown(Struct):
    capabilities: list[str] | None = None
    modelfile: str = ""

    @property
    def weights(self) -> list[str]:
        return re.findall(r"^FROM (.+)", self.modelfile, re.MULTILINE)[:1]


class _Loaded(Struct):
    name: str
    context_length: int | None = None


class _Running(Struct):
    models: list[_Loaded] | None = None


class _Message(Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[shapes.CallPiece] | None = None


class _Chunk(Struct):
    created_at: datetime | None = None
    message: _Message | None = None
    done_reason: str | None = None
    logprobs: list[shapes.Position] | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None


class Ollama(ChatApi):
    _route = "/api/chat"
    _event_prefix = b""  # each line is a chunk

    def __init__(self, upstream: Upstream, version: str) -> None:
        super().__init__(upstream)
        self.version = version

    @classmethod
    def behind(cls, upstream: Upstream) -> "Ollama | None":
        """Return None for any other server, and for a proxy that passes only `/v1`."""
        root = upstream.at_root()
        try:
            # Other servers have `/api/version` too.
            if root.ask("GET", "/").strip() != b"Ollama is running":
                return None
            return cls(root, root.decoded(root.ask("GET", "/api/version"), _Version).version)
        except UpstreamError:
            return None

    def is_blind(self, model: str) -> bool:
        """A model with no vision tower may be given a picture with no error."""
        capabilities = self._show(model).capabilities
        return capabilities is not None and "vision" not in capabilities

    def window(self, model: str) -> int | None:
        """Return a loaded model's window, which Ollama sets by the memory that it has."""
        running = self.upstream.decoded(self.upstream.ask("GET", "/api/ps"), _Running)
        windows = {each.name: each.context_length for each in running.models or ()}
        if model in windows:
            return windows[model] or None
        # Models with the same weights share a runner, which is listed under one of their names.
        weights = self._show(model).weights
        same = (size for name, size in windows.items() if self._show(name).weights == weights)
        return (next(same, None) or None) if weights else None

    def is_serial(self, fields: Json) -> bool:
        """Ollama does not say how many replies it writes at once, so it is asked for two."""

        def times(body: Json) -> list[datetime]:
            lines = self.upstream.ask("POST", self._route, json=body).splitlines()
            chunks = (self.upstream.decoded(line, _Chunk) for line in lines)
            return [each.created_at for each in chunks if each.created_at and not each.done_reason]

        with ThreadPoolExecutor(2) as pool:
            first, second = sorted(pool.map(times, [self._request(fields | _COUNTING)] * 2))
        # A very short reply could end before the other request has arrived.
        return len(first) >= _LEAST_CHUNKS and first[-1] <= second[0]

    def _show(self, model: str) -> _Shown:
        shown = self.upstream.ask("POST", "/api/show", json={"model": model})
        return self.upstream.decoded(shown, _Shown)

    def _request(self, body: Json) -> Json:
        """Ollama's own fields, such as `options` and `keep_alive`, pass as they are."""
        rest = {name: value for name, value in body.items() if name not in _OPTIONS}
        options = {own: body[name] for name, own in _OPTIONS.items() if body.get(name) is not None}
        if isinstance(stop := options.get("stop"), str):
            options["stop"] = [stop]
        request: Json = {"stream": False, "truncate": False}
        if effort := _field(rest.pop("reasoning", None), "effort") or rest.get("reasoning_effort"):
            request["think"] = _EFFORTS.get(str(effort), effort)
        if wanted := rest.pop("response_format", None):
            schema = _field(_field(wanted, "json_schema"), "schema")
            request["format"] = None if _field(wanted, "type") == "text" else schema or "json"
        options = (rest.get("options") or {}) | options
        return request | rest | {"messages": _messages(body["messages"]), "options": options}

    def _completion(self, data: bytes) -> shapes.Completion:
        chunk = self.upstream.decoded(data, _Chunk)
        message = chunk.message or _Message()
        # Each call comes whole, so none is a piece of the one before.
        calls = [
            shapes.CallPiece(id=uuid.uuid4().hex, function=each.function)
            for each in message.tool_calls or ()
        ]
        said = shapes.Said(message.content, tool_calls=calls, reasoning=message.thinking)
        choice = shapes.Choice(said, shapes.Logprobs(chunk.logprobs), chunk.done_reason, said)
        usage = shapes.Usage(chunk.prompt_eval_count, chunk.eval_count)
        return shapes.Completion([choice], usage if chunk.done_reason else None, chunk.error)


def _field(value: object, name: str) -> Any:
    """The operator's fields may be of any type."""
    return value.get(name) if isinstance(value, dict) else None


def _messages(messages: list[Json]) -> list[Json]:
    functions = {
        call["id"]: call["function"] for each in messages for call in each.get("tool_calls", ())
    }
    converted = []
    for each in messages:
        message = each | _content(each["content"])
        if "tool_calls" in each:
            message["tool_calls"] = list(map(_call, each["tool_calls"]))
        if "tool_call_id" in each:
            message["tool_name"] = functions[each["tool_call_id"]]["name"]
        converted.append(message)
    return converted


def _call(call: Json) -> Json:
    function = call["function"]
    return call | {"function": function | {"arguments": json.loads(function["arguments"])}}


def _content(content: str | list[Json]) -> Json:
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    text = "\n".join(each["text"] for each in parts if "text" in each)
    urls = (each["image_url"]["url"] for each in parts if "image_url" in each)
    images = [url.partition(",")[2] for url in urls]
    return {"content": _PICTURE_MARK.sub("[ ", text)} | ({"images": images} if images else {})
