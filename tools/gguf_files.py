"""Models as GGUF files, written with llama.cpp's own `gguf` package.

So one download serves every back end. It knows SmolVLM2, SmolLM3 and a Granite with no Mamba.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import safetensors.torch
import torch
import transformers

from antiphon_engine.backends.common import hub

Weights = dict[str, torch.Tensor]

FOLDER = Path(__file__).parents[1] / ".cache/gguf"
_KINDS = {
    "llama": (gguf.MODEL_ARCH.LLAMA, "smollm"),
    "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
}


def converted(name: str) -> tuple[Path, Path | None]:
    """The model's file, and its vision tower's or None. They are kept for the next run."""
    config = transformers.AutoConfig.from_pretrained(name)
    text, tower = (FOLDER / f"{part}{Path(name).name}.gguf" for part in ("", "mmproj-"))
    sees = hasattr(config, "vision_config")
    if not text.exists():
        files = sorted(hub.model_folder(name).glob("model*.safetensors"))
        weights = {k: v for file in files for k, v in safetensors.torch.load_file(file).items()}
        if sees:
            _write_tower(tower, config, weights)
        _write_text(text, name, config.get_text_config(), weights)
    return text, tower if sees else None


def _write_text(path: Path, name: str, config: Any, weights: Weights) -> None:
    kind, splitter = _KINDS.get(config.model_type, (gguf.MODEL_ARCH.GRANITE, "dbrx"))
    is_granite, heads = kind == gguf.MODEL_ARCH.GRANITE, config.num_attention_heads
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    with _writing(path, gguf.MODEL_ARCH_NAMES[kind]) as file:
        file.add_block_count(config.num_hidden_layers)
        file.add_context_length(config.max_position_embeddings)
        file.add_embedding_length(config.hidden_size)
        file.add_feed_forward_length(config.intermediate_size)
        file.add_head_count(heads)
        file.add_head_count_kv(config.num_key_value_heads)
        file.add_layer_norm_rms_eps(config.rms_norm_eps)
        file.add_rope_freq_base(config.rope_parameters["rope_theta"])
        if is_granite:
            file.add_attention_scale(config.attention_multiplier)
            file.add_embedding_scale(config.embedding_multiplier)
            file.add_residual_scale(config.residual_multiplier)
            file.add_logit_scale(config.logits_scaling)
        _add_tokenizer(file, name, config.vocab_size, splitter)
        for key, tensor in _as_llama(weights):
            if key.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
                halves = tensor.unflatten(0, (-1, 2, config.hidden_size // heads // 2))
                tensor = halves.transpose(1, 2).flatten(0, 2)
            _add_tensor(file, names.get_name(key, [".weight"]), tensor)


def _as_llama(weights: Weights) -> Iterator[tuple[str, torch.Tensor]]:
    for key, tensor in weights.items():
        key = key.replace("text_model.", "").replace("shared_mlp.output_linear", "mlp.down_proj")
        if "shared_mlp" in key:
            for part, half in zip(("gate", "up"), tensor.chunk(2), strict=True):
                yield key.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
        elif "vision_model" not in key and "connector" not in key:
            yield key, tensor


def _add_tokenizer(file: gguf.GGUFWriter, name: str, size: int, splitter: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    added, kinds = tokenizer.added_tokens_decoder, gguf.TokenType
    marks = {at: kinds.CONTROL if t.special else kinds.USER_DEFINED for at, t in added.items()}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre(splitter)
    file.add_token_list(tokenizer.convert_ids_to_tokens(list(range(size))))
    file.add_token_types([marks.get(at, kinds.NORMAL) for at in range(size)])
    file.add_token_merges([" ".join(pair) for pair in merges])
    if tokenizer.bos_token_id is not None:
        file.add_bos_token_id(tokenizer.bos_token_id)
    file.add_eos_token_id(tokenizer.eos_token_id)
    file.add_add_bos_token(False)
    file.add_chat_template(tokenizer.chat_template)


def _write_tower(path: Path, config: Any, weights: Weights) -> None:
    tower = config.vision_config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, tower.num_hidden_layers)
    with _writing(path, "clip") as file:
        file.add_clip_has_vision_encoder(True)
        file.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
        file.add_vision_projection_dim(config.text_config.hidden_size)
        file.add_vision_projector_scale_factor(config.scale_factor)
        file.add_vision_image_size(tower.image_size)
        file.add_vision_preproc_image_size(tower.image_size)
        file.add_vision_patch_size(tower.patch_size)
        file.add_vision_embedding_length(tower.hidden_size)
        file.add_vision_feed_forward_length(tower.intermediate_size)
        file.add_vision_block_count(tower.num_hidden_layers)
        file.add_vision_head_count(tower.num_attention_heads)
        file.add_vision_attention_layernorm_eps(tower.layer_norm_eps)
        file.add_vision_image_mean([0.5] * 3)
        file.add_vision_image_std([0.5] * 3)
        file.add_vision_use_gelu(True)
        for key, tensor in weights.items():
            if "vision_model" in key or "connector" in key:
                _add_tensor(file, names.get_name(key, [".weight", ".bias"]), tensor)


def _add_tensor(file: gguf.GGUFWriter, name: str | None, tensor: torch.Tensor) -> None:
    assert name, "llama.cpp has no name for one of the weights."
    values, kind = tensor.float().contiguous().numpy(), gguf.GGMLQuantizationType.Q8_0
    if values.ndim == 2 and "position" not in name:
        file.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    else:
        file.add_tensor(name, values)


@contextlib.contextmanager
def _writing(path: Path, architecture: str) -> Iterator[gguf.GGUFWriter]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(gguf.GGUFWriter(partial := f"{path}.part", architecture)) as file:
        yield file
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
    Path(partial).replace(path)
