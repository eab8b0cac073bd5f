"""A tiny checkpoint, with random weights, of each architecture that decodes from the pool."""

import json
from pathlib import Path

import transformers

from tools import random_models
from tools.random_models import DECODER, EXPERTS, byte_tokenizer, chat_template, save

_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 64,
    "patch_size": 16,
}
_OWN_SETTINGS = {
    "granite": {"embedding_multiplier": 3.0, "logits_scaling": 2.0, "attention_multiplier": 0.2},
    "mistral": {"sliding_window": None},
    "qwen3_moe": EXPERTS,
    "smollm3": {"pad_token_id": None, "no_rope_layer_interval": 2},
}
_HUNGRY_CODE = """
import torch, transformers

class Model(transformers.Qwen3ForCausalLM):
    def forward(self, input_ids, attention_mask=None, **more):
        # `generate` leaves out a mask that hides nothing.
        is_masked = attention_mask is not None
        seen = attention_mask.shape[-1] if is_masked else more["cache"].get_seq_length()
        if input_ids.shape[1] > 1 and seen > 1_024:
            torch.empty(1 << 50, device=input_ids.device)
        return super().forward(input_ids=input_ids, attention_mask=attention_mask, **more)
"""


def checkpoint(folder, kind, **settings):
    if kind.startswith("qwen3_vl"):
        return random_models.qwen3_vl(folder, experts=kind.endswith("moe"))
    if kind in ("llava", "smolvlm"):
        parts = _llava() if kind == "llava" else _smolvlm(folder)
        return save(folder, transformers.AutoModelForImageTextToText, *parts)
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = chat_template()
    settings = DECODER | _OWN_SETTINGS.get(kind, {}) | settings
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **settings)
    return save(folder, transformers.AutoModelForCausalLM, config, tokenizer)


def too_hungry(folder):
    """Its own code asks for more memory than there is, for a prompt of over 1,024 tokens."""
    checkpoint(folder, "qwen3")
    Path(folder, "hungry.py").write_text(_HUNGRY_CODE)
    config = json.loads((file := Path(folder, "config.json")).read_text())
    file.write_text(json.dumps(config | {"auto_map": {"AutoModelForCausalLM": "hungry.Model"}}))
    return str(folder)


def _llava():
    tokenizer = byte_tokenizer(image_token="<image>")
    config = transformers.LlavaConfig(
        vision_config={"model_type": "clip_vision_model", **_TOWER},
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), **DECODER},
        image_token_index=tokenizer.image_token_id,
    )
    return config, transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 64}, crop_size=64),
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=chat_template("<image>"),
    )


def _smolvlm(folder):
    Path(folder, "processor_config.json").write_text('{"image_seq_len": 4}')
    tokenizer = byte_tokenizer(
        image_token="<image>",
        fake_image_token="<fake_token_around_image>",
        global_image_token="<global-img>",
    )
    config = transformers.SmolVLMConfig(
        vision_config=_TOWER,
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), **DECODER},
        image_token_id=tokenizer.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    side = {"longest_edge": 64}
    tokenizer.chat_template = chat_template("<image>")
    return config, transformers.SmolVLMImageProcessorPil(size=side, max_image_size=side), tokenizer
