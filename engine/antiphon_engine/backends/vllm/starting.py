"""Starts vLLM for a model."""

import os
from typing import Any

import transformers

from antiphon_engine.backends.prompt import Prompter
from antiphon_engine.backends.vllm.arguments import adapters, engine_arguments
from antiphon_engine.backends.vllm.chat import VllmModel
from antiphon_engine.backends.writer import Writers
from antiphon_engine.scheduler import Scheduler
from antiphon_protocol.options import ModelOptions

_SAMPLING = ("temperature", "top_p", "top_k", "min_p")


def start_vllm(
    options: ModelOptions,
    config: Any,
    prompter: Prompter,
    history_tokens: int,
    scheduler: Scheduler,
) -> VllmModel:
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # this process has threads
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    from antiphon_engine.backends.vllm.engine import Engine

    loras, generation = adapters(options.lora), _generation(options.model, config)
    folders = set(loras.values())
    arguments = engine_arguments(options, config.model_type, folders, sees=prompter.sees)
    engine = Engine(arguments, folders)
    prompter.window = engine.window
    writers = Writers(prompter, generation, config.get_text_config().vocab_size)
    return VllmModel(
        engine,
        scheduler,
        prompter,
        writers,
        _sampling(generation) | {"stop_token_ids": sorted(writers.stops)},
        loras,
        history_tokens=options.history_tokens or min(history_tokens, engine.window // 2),
        window=engine.window,
        sees=prompter.sees,
        call_syntax=writers.call_syntax,
    )


def _generation(name: str, config: Any) -> Any:
    try:
        return transformers.GenerationConfig.from_pretrained(name)
    except OSError:
        return transformers.GenerationConfig.from_model_config(config)


def _sampling(generation: Any) -> dict[str, Any]:
    """As transformers would sample. vLLM's own default pays no heed to `do_sample`."""
    names = ("repetition_penalty", *(_SAMPLING if generation.do_sample else ()))
    given = {name: value for name in names if (value := getattr(generation, name)) is not None}
    return given if generation.do_sample else given | {"temperature": 0.0}
