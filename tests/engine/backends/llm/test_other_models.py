"""Tiny random-weight models of other architectures, against transformers' own `generate`."""

import threading

import pytest
import torch
import transformers

from antiphon_engine.backends.llm.int8.chat import Int8Model
from antiphon_engine.backends.llm.int8.llama import KvCache
from antiphon_engine.backends.llm.transformers_chat import TransformersModel
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_engine.loading.language import load_language_model
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.process.options import ModelOptions
from tests.support.gpus import needs_gpu
from tests.support.media import photograph
from tests.support.waiting import until

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
}
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]  # not marked `gpu`, since they need a hub
VISION_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for p in m.content %}"
    "{{ p.text if p.type == 'text' else 'MARK' }}{% endfor %}\n{% endfor %}assistant:"
)


def new_tokenizer(**extra):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return transformers.AutoTokenizer.from_pretrained(name, extra_special_tokens=extra)


def text_model(folder, kind, **more):
    torch.manual_seed(0)
    tokenizer = new_tokenizer()
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SIZES, **more)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "norm" in name:
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


async def reply(chat, messages):
    read, *written = [
        each async for each in chat.generate(messages, 8, JobControl(SessionLock(), 0))
    ]
    return read, "".join(token.text for token in written)


def generated(model, tokenizer, inputs):
    tokens = model.to(inputs["input_ids"].device).generate(**inputs, max_new_tokens=8)
    return tokenizer.decode(tokens[0, -8:], skip_special_tokens=True).rstrip("\ufffd")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "more", "keeps_cache"),
    [("qwen3", {}, True), ("gemma3_text", {"sliding_window": 8}, False)],
)
async def test_an_unknown_chat_model_runs_through_transformers(
    tmp_path, scheduler, device, kind, more, keeps_cache
):
    model, tokenizer = text_model(tmp_path, kind, **more)
    served = load_language_model(
        ModelOptions(model=str(tmp_path), device=device, plain=True), scheduler
    )
    assert type(served) is TransformersModel
    model.to(served.network.dtype)
    chat = served.open()
    await chat.prefill([PromptMessage("user", [])], JobControl(SessionLock(), None))
    for question in ["Tell me about cats. " * 12, "Tell me about dogs.", "Tell me about dogs."]:
        read, words = await reply(chat, [PromptMessage("user", [question])])
        messages = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        assert words == generated(model, tokenizer, inputs.to(device))
        assert (read.cached_tokens > 10) == keeps_cache


@pytest.mark.parametrize("device", DEVICES)
async def test_an_unknown_vision_model_runs_through_transformers(tmp_path, scheduler, device):
    torch.manual_seed(0)
    tokenizer = new_tokenizer(image_token="<image>")
    vision = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    config = transformers.LlavaConfig(
        vision_config={
            "model_type": "clip_vision_model",
            "image_size": 32,
            "patch_size": 16,
            **vision,
        },
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), **SIZES},
        image_token_index=tokenizer.image_token_id,
    )
    model = transformers.LlavaForConditionalGeneration(config).eval()
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32),
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=VISION_TEMPLATE.replace("MARK", "<image>"),
    )
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)

    options = ModelOptions(model=str(tmp_path), device=device, plain=True)
    served = load_language_model(options, scheduler)
    model.to(served.network.dtype)
    chat = served.open()
    read, words = await reply(
        chat, [PromptMessage("user", [Picture(photograph("coffee")), "What?"])]
    )
    inputs = processor(
        text="user: <image>What?assistant:", images=photograph("coffee"), return_tensors="pt"
    )
    assert (read.picture_tokens, words) == (4, generated(model, tokenizer, inputs.to(device)))


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("qwen2", {}),
        ("smollm3", {"no_rope_layers": [1, 0], "pad_token_id": 0}),
        ("granite", {"embedding_multiplier": 12, "residual_multiplier": 0.2, "logits_scaling": 8}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}}),
    ],
)
def test_the_rest_of_the_llama_family_takes_the_int8_path(tmp_path, kind, more):
    model, _ = text_model(tmp_path, kind, **more)
    served = load_language_model(ModelOptions(model=str(tmp_path), device="cpu"), None)
    assert isinstance(served, Int8Model)
    tokens, cache = torch.randint(100, 40_000, (600,)).tolist(), KvCache()  # past one cache block
    for piece in (tokens[:500], tokens[500:-1]):
        served.network.forward([(cache, served.network.embed(piece))])
        cache.keys += piece
    last = served.network.forward([(cache, served.network.embed(tokens[-1:]))])
    [logits] = served.network.logits(last)
    expected = model(torch.tensor([tokens])).logits[0, -1]
    assert torch.cosine_similarity(expected, torch.tensor(logits), dim=0) > 0.99
    assert 0.95 < torch.tensor(logits).norm() / expected.norm() < 1.05


async def test_cancelling_a_transformers_reply_ends_its_thread(tmp_path, scheduler):
    text_model(tmp_path, "qwen3")
    chat = load_language_model(ModelOptions(model=str(tmp_path), plain=True), scheduler).open()
    _, whole = await reply(chat, [PromptMessage("user", ["Hi."])])
    threads = set(threading.enumerate())
    stream = chat.generate([PromptMessage("user", ["Hi."])], 4_000, JobControl(SessionLock(), 0))
    for _ in range(3):
        await anext(stream)
    await stream.aclose()
    await until(lambda: scheduler.task_count == 0)
    assert set(threading.enumerate()) <= threads
    assert (await reply(chat, [PromptMessage("user", ["Hi."])]))[1] == whole


def test_a_template_that_refuses_a_system_message_still_gets_the_instructions(tmp_path):
    text_model(tmp_path, "qwen3")
    (template := tmp_path / "strict.jinja").write_text(
        "\ufeff{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}"
        "{% endif %}[{{ m.role }}: {{ m.content }}]{% endfor %}"
    )
    served = load_language_model(
        ModelOptions(model=str(tmp_path), chat_template=str(template)), None
    )
    messages = [PromptMessage("system", ["Be brief."]), PromptMessage("user", ["Hi."])]
    assert served.prompter.render(messages) == "[user: Be brief.\nHi.]"


def test_reasoning_and_split_characters_never_reach_the_talker():
    tokenizer = new_tokenizer(open="<think>", close="</think>")
    prompter = Prompter(tokenizer, tokenizer.chat_template, 100, sees=False)
    detokenizer = DetokenizerFactory(
        prompter, transformers.GenerationConfig(), len(tokenizer)
    ).open("", 100)
    tokens = tokenizer.encode("<think>Secret.</think>Café 🙂<|im_start|>.<|im_end|>")
    assert "".join(detokenizer.add(token).text for token in tokens) == "Café 🙂."
    assert detokenizer.finished


def test_a_reply_that_is_ended_for_looping_is_not_called_whole():
    tokenizer = new_tokenizer()
    prompter = Prompter(tokenizer, tokenizer.chat_template, 1_000, sees=False)
    detokenizer = DetokenizerFactory(
        prompter, transformers.GenerationConfig(), len(tokenizer)
    ).open("", 900)
    written = []
    while not detokenizer.finished:
        written.append(detokenizer.add(tokenizer.encode("a")[0]))
    assert len(written) < 100 and written[-1].cut_short
