"""Tiny checkpoints of the presets' architectures, with random weights. They need no hub."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

DECODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4_096,
    "initializer_range": 0.2,  # or every prompt gets the same reply
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else 'PICTURE' }}{% endfor %}{% endif %}"
    '{% for c in m.tool_calls %}<tool_call>{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_TONE = """<ir_version: 9, opset_import: ["": 17]>
tone (int64[1, n] input_ids, float[1, 256] style, float[1] speed) => (float[1, m] waveform) {
    repeats = Shape(input_ids)
    wave = Tile(cycle, repeats)
    volume = ReduceMean(style)
    waveform = Mul(wave, volume)
}"""


def flags(folder: Path) -> list[str]:
    """Saves a model of each kind, and gives the flags that serve them."""
    voice = tone_voices(folder / "voice", {"af_tone": 0.5}) / "voices/af_tone.bin"
    model, asr = qwen3_vl(folder / "model"), whisper(folder / "asr")
    return [f"--model={model}", f"--asr={asr}", f"--voice={voice}"]


def chat_template(picture: str = "") -> str:
    return _TEMPLATE.replace("PICTURE", picture)


def byte_tokenizer(**marks: str) -> Any:
    """It has only single bytes and the marks, so that a model over it is tiny."""
    core = Tokenizer(models.BPE(_bytes(), []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|pad|>",
        extra_special_tokens={"start": "<|im_start|>", **marks},
    )


def save(folder: Path, auto: Any, config: Any, *parts: Any, **generation: Any) -> str:
    torch.manual_seed(0)
    model = auto.from_config(config)
    model.generation_config = transformers.GenerationConfig(**generation)
    for part in (model, *parts):
        part.save_pretrained(folder)
    return str(folder)


def qwen3_vl(folder: Path, *, experts: bool = False) -> str:
    marks = {"vision_start": "<|vision_start|>", "image": "<|image_pad|>"}
    marks |= {"vision_end": "<|vision_end|>", "video": "<|video_pad|>"}
    tokenizer = byte_tokenizer(**{f"{name}_token": mark for name, mark in marks.items()})
    rotation = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    text = {"vocab_size": len(tokenizer), "rope_parameters": rotation, **DECODER}
    config = transformers.AutoConfig.for_model(
        "qwen3_vl_moe" if experts else "qwen3_vl",
        text_config=text | (EXPERTS if experts else {}),
        vision_config={
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": DECODER["hidden_size"],
            "num_position_embeddings": 64,
            "deepstack_visual_indexes": [0, 1],
            "initializer_range": 0.2,
        },
        **{f"{name}_token_id": tokenizer.vocab[mark] for name, mark in marks.items()},
    )
    pictures = transformers.Qwen2VLImageProcessorPil(
        patch_size=16, size={"shortest_edge": 64**2, "longest_edge": 256**2}
    )
    tokenizer.chat_template = chat_template("<|vision_start|><|image_pad|><|vision_end|>")
    return save(folder, transformers.AutoModelForImageTextToText, config, pictures, tokenizer)


def whisper(folder: Path) -> str:
    """As large-v3-turbo: 128 mel bands, and fewer layers to write with than to listen."""
    names = ["endoftext", "startoftranscript", "en", "fr", "transcribe", "startofprev"]
    ids = {name: 256 + at for at, name in enumerate([*names, "nospeech", "notimestamps"])}
    marks = {f"<|{name}|>": token for name, token in ids.items()}
    tokenizer = transformers.WhisperTokenizer(
        vocab=_bytes() | marks, merges=[], extra_special_tokens=list(marks)
    )
    ends = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], ids["endoftext"])
    ends["decoder_start_token_id"] = ids["startoftranscript"]
    sizes = {"attention_heads": 4, "ffn_dim": 96}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        num_mel_bins=128,
        d_model=64,
        encoder_layers=3,
        decoder_layers=2,
        init_std=0.2,
        begin_suppress_tokens=None,
        **{f"{side}_{k}": size for side in ("encoder", "decoder") for k, size in sizes.items()},
        **ends,
    )
    return save(
        folder,
        transformers.AutoModelForSpeechSeq2Seq,
        config,
        transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(128), tokenizer),
        lang_to_id={f"<|{name}|>": ids[name] for name in ("en", "fr")},
        task_to_id={"transcribe": ids["transcribe"]},
        no_timestamps_token_id=ids["notimestamps"],
        **ends,
    )


def tone_voices(folder: Path, volumes: dict[str, float]) -> Path:
    """Kokoro's repository, with a graph that hums 50 ms a phoneme at each voice's volume."""
    for part in ("onnx", "voices"):
        (folder / part).mkdir(parents=True)
    graph, cycle = onnx.parser.parse_model(_TONE), np.sin(np.arange(1_200) * np.pi / 30)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(cycle[None].astype("f4"), "cycle"))
    onnx.save(graph, folder / "onnx/model.onnx")
    symbols = {symbol: at for at, symbol in enumerate("bdhlmnpstwəɪˈO", start=1)}
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": symbols}}))
    for name, volume in volumes.items():
        np.full((510, 256), volume, "<f4").tofile(folder / f"voices/{name}.bin")
    return folder


def _bytes() -> dict[str, int]:
    return {each: at for at, each in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
