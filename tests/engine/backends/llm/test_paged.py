"""The decoder that a GPU uses, against transformers' own `generate`.

On a CPU a tape of operations stands in for each CUDA graph. Nothing here needs a hub.
"""

import asyncio
import functools
import gc
from types import SimpleNamespace

import pytest
import torch
import transformers

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.gates.joyvl import JoyGate
from antiphon_engine.backends.llm.paged import chat as paged
from antiphon_engine.backends.llm.paged import passes
from antiphon_engine.backends.llm.paged.chat import TEXT_KINDS, VISION_KINDS, PagedModel
from antiphon_engine.backends.llm.paged.kv_cache import PAGE, PagePool, PageTable
from antiphon_engine.backends.llm.sampler import Sampler
from antiphon_engine.backends.llm.transformers_chat import TransformersModel
from antiphon_engine.interfaces import Picture, PromptMessage, ResolvedFrame
from antiphon_engine.loading import language
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.errors import RequestError
from antiphon_protocol.link import GateFrame, GateRequest
from antiphon_protocol.process.options import ModelOptions
from tests.support.checkpoints import checkpoint
from tests.support.gpus import DEVICES, needs_gpu, taped
from tests.support.media import photograph

PRESET_KINDS = ("qwen3_vl", "qwen3_vl_moe")
KINDS = [
    pytest.param(kind, marks=() if kind == "qwen3_vl" else pytest.mark.slow)
    for kind in TEXT_KINDS + VISION_KINDS
]
TOKENS = 12


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return functools.cache(lambda kind: checkpoint(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture
def serve(folder, scheduler, monkeypatch):
    """In float32 unless told otherwise, since only then are the tokens sure to be the same."""
    monkeypatch.setattr(language.llama, "is_supported", lambda _: False)

    def load(kind, device="cpu", dtype=torch.float32, graphs=True):
        monkeypatch.setattr(language, "_precision", lambda *_: dtype)
        options = ModelOptions(
            model=folder(kind), device=device, engine_sessions=2, no_cuda_graphs=not graphs
        )
        model = language.load_language_model(options, scheduler)
        if graphs and device == "cpu":
            model.passes.record(taped, 4 * PAGE)
        assert model.passes.has_graphs == graphs
        return model

    return load


def control():
    return JobControl(SessionLock(), 0)


async def reply(chat, messages, most=TOKENS):
    read, *written = [each async for each in chat.generate(messages, most, control())]
    return read, "".join(token.text for token in written)


def library_inputs(model, messages):
    pictures = [part.image for each in messages for part in each.parts if isinstance(part, Picture)]
    text, how = model.prompter.render(messages), {"return_tensors": "pt"}
    if pictures:
        return model.processor(text=[text], images=[pictures], **how).to(model.network.device)
    return model.prompter.tokenizer([text], **how).to(model.network.device)


def library_network(model):
    network = type(model.network).from_pretrained(model.network.name_or_path, dtype=torch.float32)
    return network.to(model.network.device).requires_grad_(False)


def expected(model, messages, most=TOKENS):
    """What transformers alone makes of the same files, as a reply's text."""
    inputs = library_inputs(model, messages)
    size = inputs["input_ids"].shape[1]
    tokens = library_network(model).generate(**inputs, max_new_tokens=most)[0, size:].tolist()
    detokenizer, text = model.detokenizers.open("", most), ""
    while not detokenizer.finished:
        text += detokenizer.add(tokens.pop(0)).text
    return size, text


def pictures():
    return [Picture(photograph(name).reduce(2)) for name in ("coffee", "astronaut", "rocket")]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
async def test_each_turn_is_what_generate_gives_and_reads_only_what_is_new(serve, kind, device):
    model = serve(kind, device)
    assert isinstance(model, PagedModel)
    a, b, c = ([each] if model.sees else [] for each in pictures())
    first = [PromptMessage("system", ["Be brief. " * 20]), PromptMessage("user", [*a, "What?", *b])]
    second = [
        *first,
        PromptMessage("assistant", ["A cup."]),
        PromptMessage("user", [*c, "And now?"]),
    ]
    edited = [first[0], PromptMessage("user", [*c, "Who?", *b])]
    chat, cached = model.open(), []
    await chat.prefill(first[:1], JobControl(SessionLock(), None))
    for messages in (first, second, second, edited):
        read, text = await reply(chat, messages)
        assert (read.tokens, text) == expected(model, messages)
        assert bool(read.picture_tokens) == model.sees
        cached.append((read.cached_tokens, read.tokens))
    assert cached[0][0] > 190 and cached[1][0] >= cached[0][1] and cached[2][0] == cached[2][1] - 1
    assert 190 < cached[3][0] < cached[0][1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("graphs", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_sessions_decode_together_and_none_changes_anothers_reply(
    serve, monkeypatch, device, graphs
):
    monkeypatch.setattr(passes, "_MOST_GATHERED", 8)  # so that the long one needs a second pass
    model, sizes = serve("qwen3_vl", device, graphs=graphs), []
    decode = model.passes.decode
    model.passes.decode = lambda rows: sizes.append(len(rows)) or decode(rows)
    # One crosses into a new page as it writes.
    parts = [["Hi."], ["x" * (PAGE - 25)], ["Why? " * 120], [pictures()[0], "What?"], ["No."]]
    contexts = [[PromptMessage("user", each)] for each in parts]
    chats = [model.open() for _ in contexts]
    for chat, messages in zip(chats, contexts, strict=True):
        await chat.prefill(messages, control())
    replies = await asyncio.gather(*map(reply, chats, contexts))
    assert [(read.tokens, text) for read, text in replies] == [expected(model, c) for c in contexts]
    assert max(sizes) >= 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
async def test_prompts_and_pictures_are_read_together_and_none_changes_another(
    serve, monkeypatch, kind, device
):
    monkeypatch.setattr(hardware, "is_parallel", lambda _: True)
    model, passes_read, passes_seen = serve(kind, device, graphs=False), [], []
    model.prefill_slice, read, encode = 2_048, model.passes.read, model.vision._encode
    model.passes.read = lambda rows: passes_read.append(len(rows)) or read(rows)
    model.vision._encode = lambda rows: passes_seen.append(len(rows)) or encode(rows)
    a, b, c = ([each] if model.sees else [] for each in pictures())
    parts = [[*a, "x" * 150], [*b, "y" * 140], [*a, "z" * 130], ["w" * 200], [*c, *b, "Who?"]]
    contexts = [[PromptMessage("user", each)] for each in parts]
    chats = [model.open() for _ in contexts]
    # One goes on from what it has read, so its row starts at another place.
    await chats[3].prefill([PromptMessage("user", ["w" * 40])], control())
    with model.scheduler._changed:  # so that all are there for the worker's first choice
        replies = asyncio.gather(*map(reply, chats, contexts))
        await asyncio.sleep(0)
    found = [(read.tokens, text) for read, text in await replies]
    assert found == [expected(model, each) for each in contexts]
    assert max(passes_read) >= 2 and (not model.sees or max(passes_seen) >= 3)


async def test_the_gate_reads_only_the_newest_frame_of_its_window(serve):
    model, sizes = serve("qwen3_vl", graphs=False), []
    read = model.passes.read
    model.passes.read = lambda rows: sizes.append(len(rows[0].tokens)) or read(rows)
    request, frames, costs = GateRequest("", None, "default", False, 1.1, 8), [], []
    session = JoyGate(model).open()
    for at, picture in enumerate(pictures()):
        square = Picture(picture.image.resize((99, 99)))
        frames.append(ResolvedFrame(GateFrame(str(at), at), [square]))
        verdict = await session.judge(request, frames, 1, "", control())
        costs.append(sum(sizes) - sum(costs))
    assert costs[1] == costs[2] < costs[0] / 4
    model.prefixes = None
    afresh = await JoyGate(model).open().judge(request, frames, 1, "", control())
    assert verdict.scores[0] == pytest.approx(afresh.scores[0], abs=1e-4)


@pytest.mark.parametrize(("capability", "is_batched"), [((8, 0), True), ((9, 0), False)])
def test_experts_are_captured_in_a_form_that_never_waits(
    serve, monkeypatch, capability, is_batched
):
    network = serve("qwen3_vl_moe", dtype=torch.bfloat16, graphs=False).network
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    config = network.model.language_model.layers[0].mlp.experts.config
    usual = config._experts_implementation
    with paged._capturable_experts(network):
        assert (config._experts_implementation == "batched_mm") == is_batched
    assert config._experts_implementation == usual


def test_a_vision_model_leaves_most_of_the_room_to_the_chat_model(folder, monkeypatch):
    monkeypatch.setattr(hardware, "free_bytes", lambda _: 9_000_000)
    options = ModelOptions(model=folder("qwen3"), device="cpu")
    first, last = (language.load_language_model(options, None, is_last=x) for x in (False, True))
    assert (first.pool.pages, last.pool.pages) == (4, 41)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "least"), [(torch.float16, 0.999), (torch.bfloat16, 0.98)])
async def test_half_precision_stays_close_to_float32(serve, monkeypatch, device, dtype, least):
    model, steps = serve("qwen3_vl", device, dtype), []
    sample = Sampler.sample
    monkeypatch.setattr(
        Sampler, "sample", lambda *args: steps.append((sample(*args), args[1])) or steps[-1][0]
    )
    messages = [PromptMessage("user", [pictures()[0], "What is this?"])]
    await reply(model.open(), messages)
    tokens, ours = zip(*steps, strict=True)
    assert model.pool.stores.dtype == dtype and len(tokens) > 4

    inputs = library_inputs(model, messages)
    size = inputs["input_ids"].shape[1]
    theirs = library_network(model).generate(
        **inputs,
        max_new_tokens=len(tokens),
        prefix_allowed_tokens_fn=lambda _, ids: [tokens[len(ids) - size]],
        output_logits=True,
        return_dict_in_generate=True,
    )
    assert torch.cosine_similarity(torch.stack(ours), torch.cat(theirs.logits)).min() > least


@pytest.mark.parametrize(
    ("native", "saved", "chosen"),
    [
        (True, torch.bfloat16, torch.bfloat16),
        (True, torch.float32, torch.bfloat16),
        (True, torch.float16, torch.float16),
        (False, torch.bfloat16, torch.float16),
    ],
)
def test_which_half_precision(monkeypatch, native, saved, chosen):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert hardware.half_precision(transformers.Qwen3Config(dtype=saved)) == chosen


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("kind", PRESET_KINDS)
async def test_by_default_a_gpu_has_half_precision_and_graphs(folder, scheduler, kind):
    model = language.load_language_model(ModelOptions(model=folder(kind)), scheduler)
    assert model.network.dtype.itemsize == 2 and model.passes.has_graphs
    assert (await reply(model.open(), [PromptMessage("user", [pictures()[0], "What?"])]))[1]


async def test_a_step_that_cannot_be_captured_runs_without_graphs(serve, caplog):
    model = serve("qwen3", graphs=False)
    model.network.register_forward_hook(lambda *args: bool(args[-1].logits.sum()) and None)
    model.passes.record(taped, PAGE)
    assert not model.passes.has_graphs and "--no-cuda-graphs" in caplog.text
    messages = [PromptMessage("user", ["Hi."])]
    assert (await reply(model.open(), messages))[1] == expected(model, messages)[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"sliding_window": 64},
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
    ],
)
def test_a_model_that_the_pool_would_get_wrong_takes_the_transformers_path(tmp_path, settings):
    options = ModelOptions(model=checkpoint(tmp_path, "mistral", **settings), device="cpu")
    assert type(language.load_language_model(options, None)) is TransformersModel


async def test_a_picture_is_processed_once_and_the_gate_scores_as_transformers_does(serve):
    model, seen = serve("qwen3_vl", graphs=False), []
    messages = [PromptMessage("user", [pictures()[0], "Rain?"])]
    logits = library_network(model)(**library_inputs(model, messages)).logits[0, -1]
    chance = logits[model.prompter.encode("YN")].softmax(0)[0].item()

    process = model.processor.image_processor.preprocess
    model.processor.image_processor.preprocess = lambda *a, **k: seen.append(1) or process(*a, **k)
    for _ in range(2):
        await reply(model.open(), messages)
    assert len(seen) == 1
    scored = await model.open().score_choice(messages, ["Yes"], ["No"], control())
    assert scored == pytest.approx(chance, abs=1e-4)


async def test_with_little_memory_idle_contexts_give_way_and_are_read_again(serve, monkeypatch):
    monkeypatch.setattr(hardware, "free_bytes", lambda _: 900_000)
    model = serve("qwen3")
    assert (model.pool.pages, model.prompter.window) == (4, 4 * PAGE)
    model.prefixes = None  # or nothing would need reading again
    contexts = [[PromptMessage("user", [word * 200])] for word in ("cat", "dog")]
    chats = [model.open(), model.open()]
    for turn in range(4):
        read, text = await reply(chats[turn % 2], contexts[turn % 2])
        assert text == expected(model, contexts[turn % 2])[1]
        assert read.cached_tokens == (PAGE if turn > 1 else 0)
    with pytest.raises(RequestError, match="the model takes 1024"):
        await reply(chats[0], [PromptMessage("user", ["x" * 1_100])])


def test_a_small_pool_has_no_graph_that_copies_much_more_than_itself(serve):
    network, sizes = serve("qwen3", graphs=False).network, {}
    for pages in (50, 5_000):
        recorded = passes.Passes(network, SimpleNamespace(pages=pages))
        recorded.record(lambda run: run, 50 * PAGE)
        sizes[pages] = max(height * width for height, width in recorded._graphs)
    assert sizes == {50: 64, 5_000: 512}


def test_a_running_reply_keeps_its_pages_and_a_closed_session_frees_them(serve):
    pool, running, waiting = (
        PagePool(serve("qwen3", graphs=False).network, 3),
        PageTable(),
        PageTable(),
    )
    with running.in_use():
        pool.reserve(running, 2 * PAGE)
        with pytest.raises(RequestError, match="out of memory"):
            pool.reserve(waiting, 2 * PAGE)
    assert (len(running.pages), waiting.pages) == (2, [])
    running.users = 1  # so that only its end can free them
    pool.stores[:, :, running.pages] = torch.nan
    del running
    gc.collect()
    pool.reserve(waiting, 3 * PAGE)
    assert sorted(waiting.pages) == [1, 2, 3] and not pool.stores.isnan().any()


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
async def test_a_batch_that_runs_out_of_memory_is_decoded_one_by_one(serve, device):
    model, refused = serve("qwen3", device, graphs=False), []

    def hungry(_, args, output):
        if len(output) > 1:
            refused.append(len(output))
            torch.empty(1 << 50, device=device)

    model.network.model.layers[0].mlp.register_forward_hook(hungry)
    contexts = [[PromptMessage("user", [word])] for word in ("One", "Two", "Three")]
    replies = await asyncio.gather(*(reply(model.open(), each) for each in contexts))
    assert refused and [text for _, text in replies] == [expected(model, c)[1] for c in contexts]
