"""This module tells the operator what a model server can do, and how to mend what it cannot."""

import logging

from antiphon_engine.backends.remote.chat import RemoteModel
from antiphon_engine.backends.remote.ollama import Ollama
from antiphon_engine.backends.remote.probes import Thinking
from antiphon_engine.backends.remote.shapes import ModelCard
from antiphon_protocol.process.printable import one_line

_log = logging.getLogger(__name__)

_OWNERS = {"vllm": "vLLM", "llamacpp": "llama.cpp"}
# For each lack, what to change on each kind of server. None is any other kind.
_REMEDIES: dict[str, dict[str | None, str]] = {
    "tools": {
        "vLLM": "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser.",
        "llama.cpp": "Start llama-server with --jinja.",
        "Ollama": "Choose a model for which `ollama show` lists tools.",
    },
    "pictures": {
        "vLLM": "Serve a vision model, with no --limit-mm-per-prompt of 0, or add --vision-model.",
        "llama.cpp": "Start llama-server with --mmproj, or add --vision-model.",
        "Ollama": "Choose a model for which `ollama show` lists vision, or add --vision-model.",
        None: "Add --vision-model to give it eyes.",
    },
    "logprobs": {"vLLM": "Start vLLM with a --max-logprobs of 20 or more."},
    "thinking": {None: "Choose an instruct model for quicker answers."},
    "window": {
        "vLLM": "Start vLLM with --max-model-len {tokens}, if the model allows it.",
        "llama.cpp": "Start llama-server with a --ctx-size of {tokens} a slot.",
        "Ollama": "Start Ollama with OLLAMA_CONTEXT_LENGTH={tokens}, if the model allows it.",
    },
    "parallel": {"Ollama": "Start Ollama with OLLAMA_NUM_PARALLEL=4, if the model allows it."},
}


def report(
    model: RemoteModel,
    card: ModelCard,
    thinking: Thinking,
    *,
    must_see: bool,
    wanted_window: int | None,
) -> None:
    """`wanted_window` is None for a vision model, which has no history and no tools."""
    api, converses = model.api, wanted_window is not None
    kind = "Ollama" if isinstance(api, Ollama) else _OWNERS.get(card.owned_by or "")
    release = f"{kind} {one_line(api.version)}" if isinstance(api, Ollama) else kind
    found = {
        "window": f"{model.window:,} tokens" if model.window else "not stated",
        "pictures": "yes" if model.sees else "no",
        "tools": "yes" if model.takes_tools else "no",
        "log probabilities": "yes" if model.gives_logprobs else "no",
        "thinking": thinking.value,
    }
    subject = f"The {api.upstream.name}"
    listed = "; ".join(f"{name}: {value}" for name, value in found.items())
    print(f"{subject}{f' ({release})' if release else ''} has {listed}.\n", end="", flush=True)

    def warn(lack: str, words: str) -> None:
        remedy = _REMEDIES[lack].get(kind) or _REMEDIES[lack].get(None, "")
        _log.warning("%s", f"{subject} {words}. {remedy.format(tokens=wanted_window)}".rstrip())

    if converses and not model.takes_tools:
        warn("tools", "refuses tools, so a response with tools fails unless it requires a call")
    if must_see and not model.sees:
        warn("pictures", "takes no pictures, so this engine reads text only")
    elif must_see and not model.gives_logprobs:
        lack = "thinking" if thinking.is_on else "logprobs"
        warn(lack, "gives no log probabilities for a verdict, so a watch scores only 0 or 1")
    if thinking is Thinking.ALWAYS:
        warn("thinking", "cannot stop this model's thinking, so every answer waits for it")
    if wanted_window and model.window and model.window < wanted_window:
        warn("window", f"has a window of {model.window:,} tokens, so calls are summarised early")
    if converses and model.most_calls:
        admitted = f"--engine-sessions is {model.most_calls} by default"
        warn("parallel", f"writes one reply at a time, so calls take turns, and {admitted}")


def warn_of_shutdown(card: ModelCard, remedy: str) -> None:
    if card.shutdown_date:
        name, date = one_line(card.id), one_line(card.shutdown_date)
        _log.warning("The server says that %s shuts down on %s. %s", name, date, remedy)
