"""Small checkpoints with the interfaces of JoyVL and Mage-VL, whose real weights are too large."""

import shutil
from pathlib import Path

import torch
import transformers
from PIL import Image

from antiphon_protocol.control_text import GATE_MARKS
from tools.random_models import byte_tokenizer

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<' + p.type + '>' }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
JOY_REPLIES = {
    "black": "</silence>",
    "red": "</response> It is red.",
    "blue": "</response> One moment. </delegation> Why is it blue?",
}


def _tokenizer(**marks):
    tokenizer = byte_tokenizer(**marks)
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def joyvl(folder):
    """A LLaVA, trained for a few seconds to answer the newest frame's colour with JoyVL's marks."""
    torch.manual_seed(0)
    tokenizer = _tokenizer(image_token="<image>")
    tokenizer.add_tokens(list(GATE_MARKS[:3]), special_tokens=True)
    tokenizer.add_tokens([" It is red.", " One moment. ", " Why is it blue?"])
    small = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    config = transformers.LlavaConfig(
        vision_config={
            "model_type": "clip_vision_model",
            "image_size": 16,
            "patch_size": 16,
            **small,
        },
        # It sees only the last few tokens, so that what it learns holds for a prompt of any length.
        text_config={
            "model_type": "mistral",
            "vocab_size": len(tokenizer),
            "sliding_window": 20,
            "max_position_embeddings": 2048,
            "num_key_value_heads": 2,
            **small,
        },
        image_token_index=tokenizer.image_token_id,
    )
    model = transformers.LlavaForConditionalGeneration(config)
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16),
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    )
    leads = [
        "a" * 40,
        "[User query]\nWatch the lamp, please.\n",
        "<|im_end|>\n" * 9 + "<|im_start|>user\n",
    ]
    cases = [(lead, colour, time) for time, lead in enumerate(leads) for colour in JOY_REPLIES]
    texts = [
        f"{lead}<{time * 7}.0 seconds><image><|im_end|>\n"
        f"<|im_start|>assistant\n{JOY_REPLIES[colour]}<|im_end|>"
        for lead, colour, time in cases
    ]
    images = [Image.new("RGB", (16, 16), colour) for _, colour, _ in cases]
    batch = processor(
        text=texts, images=images, padding=True, padding_side="right", return_tensors="pt"
    )
    replying = torch.isin(
        batch.input_ids, torch.tensor(tokenizer.convert_tokens_to_ids(GATE_MARKS[:2]))
    )
    labels = batch.input_ids.masked_fill(
        (replying.cumsum(1) == 0) | (batch.attention_mask == 0), -100
    )
    optimiser = torch.optim.Adam(model.parameters(), 4e-3)
    for _ in range(120):
        optimiser.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def mage(folder):
    """Random weights under code of its own, whose gate scores how red the newest clip is."""
    torch.manual_seed(0)
    tokenizer = _tokenizer(video_token="<video>")
    code = {"AutoConfig": "Config", "AutoModelForCausalLM": "Model", "AutoProcessor": "Processor"}
    auto_map = {name: f"mage_stand_in.{kind}" for name, kind in code.items()}
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        initializer_range=0.3,
        auto_map=auto_map,
        image_token_id=tokenizer.video_token_id,
    )
    transformers.Qwen3ForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    saved = Path(folder, "config.json")
    saved.write_text(saved.read_text().replace('"qwen3"', '"mage_vl"'))
    Path(folder, "processor_config.json").write_text(saved.read_text())
    shutil.copy(Path(__file__).with_name("mage_stand_in.py"), folder)
    return str(folder)
