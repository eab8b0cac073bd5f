"""A Qwen3-Omni with tiny random weights, and transformers' own way of running it."""

import itertools
import json
import string

import torch
import transformers

from antiphon_engine.loading.language import load_processor
from tests.support.stand_ins import _tokenizer

SPEAKERS = {"chelsie": 300, "ethan": 301, "aiden": 302}
_CODES = 256
_MARKS = {
    "image_token": "<|image_pad|>",
    "audio_token": "<|audio_pad|>",
    "video_token": "<|video_pad|>",
    "vision_bos_token": "<|vision_start|>",
    "vision_eos_token": "<|vision_end|>",
    "audio_bos_token": "<|audio_start|>",
    "audio_eos_token": "<|audio_end|>",
    **{name: f"<{name}>" for name in ("tts_pad", "tts_bos", "tts_eos")},
}
_TEMPLATE = """\
{%- if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}
{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}
{%- if p.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>
{%- elif p.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>
{%- else %}{{ p.text }}{% endif %}{% endfor %}{% endif %}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}{% endif %}"""


def _config(tokenizer, talks):
    def token(name):
        return tokenizer.convert_tokens_to_ids(_MARKS.get(name, name))

    decoder = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 16,
    }
    experts = {
        **decoder,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100, "mrope_section": [4, 2, 2]},
    }
    media = {
        **{f"{kind}_token_id": token(f"{kind}_token") for kind in ("image", "audio", "video")},
        **{f"{kind}_start_token_id": token(f"{kind}_bos_token") for kind in ("vision", "audio")},
    }
    marks = ["pad_id", "bos_id", "eos_token_id", "nothink_id", "think_bos_id", "think_eos_id"]
    return transformers.Qwen3OmniMoeConfig(
        thinker_config={
            "text_config": {**experts, "num_hidden_layers": 4, "vocab_size": len(tokenizer)},
            "audio_config": {
                "d_model": 16,
                "encoder_layers": 1,
                "encoder_attention_heads": 2,
                "encoder_ffn_dim": 16,
                "downsample_hidden_size": 4,
                "output_dim": 32,
                "n_window_infer": 200,
            },
            "vision_config": {
                "depth": 2,
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_heads": 2,
                "out_hidden_size": 32,
                "num_position_embeddings": 16,
                "deepstack_visual_indexes": [0, 1],
            },
            **media,
        },
        talker_config={
            "text_config": {
                **experts,
                "shared_expert_intermediate_size": 16,
                "vocab_size": _CODES + 1024,
            },
            "code_predictor_config": {**decoder, "vocab_size": _CODES, "num_code_groups": 4},
            "num_code_groups": 4,
            "thinker_hidden_size": 32,
            "accept_hidden_layer": 3,
            "spatial_merge_size": 2,
            "speaker_id": SPEAKERS,
            **{f"codec_{name}": _CODES + at for at, name in enumerate(marks)},
            **media,
        },
        # The rates of upsampling are the real ones, and so are the seams between chunks.
        code2wav_config={
            **decoder,
            "codebook_size": _CODES,
            "num_quantizers": 4,
            "decoder_dim": 32,
            "sliding_window": 6,
            "layer_scale_initial_scale": 1.0,
        },
        enable_audio_output=talks,
        **{f"{name}_token_id": token(f"<|{name}|>") for name in ("im_start", "im_end")},
        **{f"{name}_token_id": token(name) for name in ("tts_pad", "tts_bos", "tts_eos")},
        **{f"{name}_token_id": token(name) for name in ("system", "user", "assistant")},
    )


def checkpoint(folder, *, talks=True, **generation):
    torch.manual_seed(0)
    tokenizer = _tokenizer(**_MARKS)
    words = [
        f" {word}"
        for word in [
            "red",
            "green",
            "blue",
            "cat",
            "dog",
            "sun",
            "moon",
            "rain",
            "tea,",
            "yes.",
            "no!",
        ]
    ]
    tokenizer.add_tokens(["system", "user", "assistant", *words])
    model = transformers.Qwen3OmniMoeForConditionalGeneration(_config(tokenizer, talks))
    model.requires_grad_(False)
    # The library's own start is so faint that no input would change the output.
    for name, weight in model.named_parameters():
        if name.endswith("gamma"):
            weight.fill_(0.5)
        elif weight.ndim > 1:
            fan_in = weight.shape[-1] if "experts" in name else weight[0].numel()
            gain = 0.6 if "code2wav.decoder" in name else 1.5
            weight.normal_(std=1 if "embed_tokens" in name else gain / fan_in**0.5)
    # It writes only what can be read, and never ends a reply.
    written = [tokenizer.encode(text)[0] for text in [*string.ascii_lowercase, *words]]
    model.thinker.lm_head.weight[[each not in written for each in range(len(tokenizer))]] = 0
    if talks:  # nor does its talker end a passage
        model.talker.codec_head.weight[model.config.talker_config.codec_eos_token_id] = 0
    model.generation_config = transformers.GenerationConfig(**generation)
    model.save_pretrained(folder)
    tokenizer.chat_template = _TEMPLATE
    tokenizer.save_pretrained(folder)
    sizes = {"patch_size": 16, "min_pixels": 32 * 32, "max_pixels": 48 * 32 * 32}
    transformers.Qwen2VLImageProcessorPil(**sizes).save_pretrained(folder)
    images = (file := folder / "preprocessor_config.json").read_text()
    transformers.WhisperFeatureExtractor(feature_size=128).save_pretrained(folder)
    # As in the real checkpoint, one file describes both.
    file.write_text(json.dumps(json.loads(images) | json.loads(file.read_text())))
    return str(folder)


def choose_at(head, step, choice):
    """Makes an output layer pick `choice` at its `step`th pass, as trained weights might."""
    passes = itertools.count(1)

    def hook(_module, _inputs, logits):
        if next(passes) == step:
            logits[..., choice] = 1_000

    head.register_forward_hook(hook)


class Reference:
    def __init__(self, folder):
        self.model = transformers.Qwen3OmniMoeForConditionalGeneration.from_pretrained(folder)
        self.processor = load_processor(folder, self.model.config)
        # With a picture and a sound together, the talker looks for this and does not have it.
        self.model.talker.config.audio_config = self.model.thinker.config.audio_config

    def inputs(self, turns):
        """Each turn is a role and its parts: texts, images and arrays of sound at 16 kHz."""

        def kind(part):
            return (
                "text" if isinstance(part, str) else "audio" if hasattr(part, "ndim") else "image"
            )

        def all_of(wanted):
            return [part for _, *parts in turns for part in parts if kind(part) == wanted] or None

        messages = [
            {"role": role, "content": [{"type": kind(part), "text": part} for part in parts]}
            for role, *parts in turns
        ]
        text = self.processor.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        media = {"images": all_of("image"), "audio": all_of("audio")}
        return self.processor(text=text, **media, return_tensors="pt")

    def reply(self, turns, tokens, **how):
        """The text and the sound. A last token is asked for, as the library never speaks that."""
        inputs, end = self.inputs(turns), self.model.config.im_end_token_id
        ids, sound = self.model.generate(
            **inputs, thinker_max_new_tokens=tokens + 1, thinker_eos_token_id=end, **how
        )
        text = self.processor.tokenizer.decode(ids[0, inputs.input_ids.shape[1] : -1])
        return text, sound.flatten().numpy()
