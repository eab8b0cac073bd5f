"""Answers for `model_server` that follow Ollama, `vllm serve` and OpenAI where they differ."""

import itertools
import json

from tests.support.model_server import CHAT, delta, says

MODELS, OLLAMA_CHAT = "/v1/models", "/api/chat"
THOUGHTS = "Let me think about what is being asked here."


def error(status, message):
    return status, {"error": {"message": message}}


def completion(finish_reason="stop", **message):
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}]}


def vllm(*, tool_parser=False, harmony=False):
    """With `harmony` it serves gpt-oss, which always thinks."""

    def answer(path, body):
        if path == MODELS:
            return 200, {"data": [{"id": "a", "owned_by": "vllm", "max_model_len": 32_768}]}
        if path != CHAT:
            return None
        if body.get("tools") and not (tool_parser or harmony):
            return error(400, '"auto" tool choice requires --enable-auto-tool-choice')
        if harmony and body.get("reasoning_effort") in ("none", "minimal"):
            return error(400, "Harmony does not support that reasoning_effort")
        return completion("length", reasoning=THOUGHTS) if harmony else None

    return answer


def openai_reasoner(efforts, *, sees=True):
    """Unless its effort is none, it thinks for 100 tokens first."""

    def answer(path, body):
        if path != CHAT:
            return None
        if "max_tokens" in body:
            return error(400, "Use 'max_completion_tokens' instead.")
        effort = body.get("reasoning_effort", "medium")
        unknown = {"chat_template_kwargs", "cache_salt"} & body.keys()
        if unknown or effort not in (*efforts, "medium") or ("image_url" in str(body) and not sees):
            return error(400, "Unsupported parameter.")
        if "temperature" in body and effort != "none":
            return error(400, "Unsupported value.")
        if "logprobs" in body:
            return error(403, "You are not allowed to request logprobs from this model")
        needed = 2 if effort == "none" else 102
        if body["max_completion_tokens"] < needed:
            cause = "max_tokens or model output limit was reached."
            return [delta("length"), b"[DONE]"] if body.get("stream") else error(400, cause)
        usage = {"usage": {"prompt_tokens": 9, "completion_tokens": needed}}
        return [usage, *says("Yes", ".")] if body.get("stream") else completion(content="391")

    return answer


def ollama_lines(*messages, start=0, done_reason="stop"):
    """Each message is stamped one microsecond after the last."""
    lines = [{"message": each, "done": False} for each in messages]
    lines += [{"done": True, "done_reason": done_reason}] if done_reason else []
    stamps = (f"2026-01-01T00:00:00.{at:06}123+01:00" for at in itertools.count(start))
    stamped = (each | {"created_at": next(stamps)} for each in lines)
    return 200, b"".join(json.dumps(each).encode() + b"\n" for each in stamped)


def ollama(*capabilities, window=4_096, is_parallel=False, template="switched"):
    """A thinking model's template is `switched`, or always thinks: `harmony`, or `unswitched`."""
    starts = itertools.count(0, 2 if is_parallel else 100)
    fixed = {
        MODELS: {"data": [{"id": "a:latest", "owned_by": "library"}]},
        "/": b"Ollama is running",
        "/api/version": {"version": "0.24.0"},
        "/api/show": {"capabilities": ["completion", *capabilities], "modelfile": "FROM /a"},
        "/api/ps": {"models": [{"name": "a:latest", "context_length": window}]},
    }

    def answer(path, body):
        if path != OLLAMA_CHAT:
            return (200, fixed[path]) if path in fixed else (404, b"")
        if body.get("tools") and "tools" not in capabilities:
            return 400, {"error": "a does not support tools"}
        is_off = body.get("think") is False and template != "harmony"
        thinks = "thinking" in capabilities and not is_off
        is_spent = thinks and body["options"]["num_predict"] < 100
        words = THOUGHTS if is_off and template == "unswitched" else "Yes."
        if not body["stream"]:
            message = {"thinking": THOUGHTS} if is_spent else {"content": words}
            return 200, {"message": message, "done_reason": "length" if is_spent else "stop"}
        if "Count" in body["messages"][0]["content"]:
            return ollama_lines(*[{"content": "1"}] * 20, start=next(starts))
        thoughts = [{"thinking": THOUGHTS}] * thinks
        if is_spent:
            return ollama_lines(*thoughts, done_reason="length")
        return ollama_lines(*thoughts, {"content": words})

    return answer
