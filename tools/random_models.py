"""Checkpoints of the presets' architectures, random and by default tiny. They need no hub."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_Adjust = Callable[[Any], None] | None  # changes a model's weights before they are saved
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
TOWER = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "num_position_embeddings": 64,
    "deepstack_visual_indexes": [0, 1],
    "initializer_range": 0.2,
}
WHISPER = {
    "d_model": 64,
    "encoder_layers": 3,
    "decoder_layers": 2,
    "attention_heads": 4,
    "ffn_dim": 96,
    "init_std": 0.2,
}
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


def byte_tokenizer(words: Sequence[str] = (), **marks: str) -> Any:
    """It has single bytes, the marks and any whole words, so that a model over it can be tiny."""
    core = Tokenizer(models.BPE(_vocabulary(words), [], ignore_merges=True))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|pad|>",
        extra_special_tokens={"start": "<|im_start|>", **marks},
    )


def save(
    folder: Path, auto: Any, config: Any, *parts: Any, adjust: _Adjust = None, **generation: Any
) -> str:
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.get_default_dtype())
    if adjust:
        adjust(model)
    model.generation_config = transformers.GenerationConfig(**generation)
    for part in (model, *parts):
        part.save_pretrained(folder)
    return str(folder)


def qwen3_vl(folder: Path, *, experts: bool = False) -> str:
    parts = qwen3_vl_parts(DECODER | (EXPERTS if experts else {}), TOWER, 256**2)
    return save(folder, transformers.AutoModelForImageTextToText, *parts)


def qwen3_vl_parts(
    text: dict[str, Any], vision: dict[str, Any], most_pixels: int, words: Sequence[str] = ()
) -> tuple[Any, Any, Any]:
    """Returns a config, an image processor and a tokenizer."""
    marks = {"vision_start": "<|vision_start|>", "image": "<|image_pad|>"}
    marks |= {"vision_end": "<|vision_end|>", "video": "<|video_pad|>"}
    tokenizer = byte_tokenizer(words, **{f"{name}_token": mark for name, mark in marks.items()})
    pairs = text["head_dim"] // 2
    across = pairs * 5 // 16
    sections = [pairs - 2 * across, across, across]
    rotation = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": sections}
    config = transformers.AutoConfig.for_model(
        "qwen3_vl_moe" if "num_experts" in text else "qwen3_vl",
        text_config={"vocab_size": len(tokenizer), "rope_parameters": rotation, **text},
        vision_config={"out_hidden_size": text["hidden_size"], **vision},
        tie_word_embeddings=text.get("tie_word_embeddings", False),
        **{f"{name}_token_id": tokenizer.vocab[mark] for name, mark in marks.items()},
    )
    pictures = transformers.Qwen2VLImageProcessorPil(
        patch_size=16, size={"shortest_edge": 64**2, "longest_edge": most_pixels}
    )
    tokenizer.chat_template = chat_template("<|vision_start|><|image_pad|><|vision_end|>")
    return config, pictures, tokenizer


def whisper(
    folder: Path, sizes: dict[str, Any] = WHISPER, words: Sequence[str] = (), adjust: _Adjust = None
) -> str:
    """As large-v3-turbo: 128 mel bands, and fewer layers to write with than to listen."""
    names = ["endoftext", "startoftranscript", "en", "fr", "transcribe", "startofprev"]
    vocabulary = _vocabulary(words)
    ids = {
        name: len(vocabulary) + at for at, name in enumerate([*names, "nospeech", "notimestamps"])
    }
    marks = {f"<|{name}|>": token for name, token in ids.items()}
    tokenizer = transformers.WhisperTokenizer(
        vocab=vocabulary | marks, merges=[], extra_special_tokens=list(marks)
    )
    ends = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], ids["endoftext"])
    ends["decoder_start_token_id"] = ids["startoftranscript"]
    own = dict(sizes)
    both = {name: own.pop(name) for name in ("attention_heads", "ffn_dim")}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        num_mel_bins=128,
        begin_suppress_tokens=None,
        **{f"{side}_{k}": size for side in ("encoder", "decoder") for k, size in both.items()},
        **own,
        **ends,
    )
    return save(
        folder,
        transformers.AutoModelForSpeechSeq2Seq,
        config,
        transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(128), tokenizer),
        adjust=adjust,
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


def _vocabulary(words: Sequence[str]) -> dict[str, int]:
    """Numbers the bytes, and then each word with a space before it."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"Ġ{word}" for word in words)]
    return {token: at for at, token in enumerate(tokens)}
