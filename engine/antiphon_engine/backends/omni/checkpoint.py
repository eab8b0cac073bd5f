"""This module recognises and loads an omni checkpoint."""

from typing import Any

import transformers

from antiphon_engine.backends.prompt.template import Prompter


def is_omni(config: Any) -> bool:
    if config.model_type == "qwen2_5_omni":
        raise ValueError("Qwen2.5-Omni is not supported; use Qwen3-Omni")
    return bool(config.model_type == "qwen3_omni_moe")


def has_talker(config: Any) -> bool:
    return is_omni(config) and bool(config.enable_audio_output)


def load_omni(name: str, how: dict[str, Any]) -> Any:
    return transformers.Qwen3OmniMoeForConditionalGeneration.from_pretrained(name, **how)


def omni_prompter(config: Any, tokenizer: Any, template: str, window: int) -> Prompter:
    """Make a prompter for text alone, in which `MediaEncoder` marks pictures and sounds."""
    if has_talker(config):
        # Such a checkpoint does not reason, and was not trained on an empty block of reasoning.
        template = "{% set enable_thinking = not_given %}" + template
    return Prompter(tokenizer, template, window, sees=False)
