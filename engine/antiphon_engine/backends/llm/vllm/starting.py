"""Starts vLLM for a model."""

import os
from typing import Any

import transformers

from antiphon_engine.backends.llm.vllm.arguments import adapters, engine_arguments
from antiphon_engine.backends.llm.vllm.chat import VllmModel
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.scheduling.scheduler import Scheduler
from antiphon_protocol.process.options import ModelOptions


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
    from antiphon_engine.backends.llm.vllm.engine import Engine

    loras, generation = adapters(options.lora), _generation(options.model, config)
    folders = set(loras.values())
    arguments = engine_arguments(options, config.model_type, folders, sees=prompter.sees)
    engine = Engine(arguments, folders)
    prompter.window = engine.window
    detokenizers = DetokenizerFactory(prompter, generation, config.get_text_config().vocab_size)
    return VllmModel(
        engine,
        scheduler,
        prompter,
        detokenizers,
        generation,
        loras,
        history_tokens=options.history_tokens or min(history_tokens, engine.window // 2),
        window=engine.window,
        sees=prompter.sees,
        call_syntax=detokenizers.call_syntax,
    )


def _generation(name: str, config: Any) -> Any:
    try:
        return transformers.GenerationConfig.from_pretrained(name)
    except OSError:
        return transformers.GenerationConfig.from_model_config(config)
