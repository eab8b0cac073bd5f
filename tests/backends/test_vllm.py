"""The vLLM back end's own logic, on a stand-in for vLLM with a tiny model."""

import asyncio
import json
import os
import sys
from contextlib import aclosing

import pytest
import torch
from PIL import Image

from antiphon_engine.backends.llm.vllm import install
from antiphon_engine.backends.llm.vllm.arguments import engine_arguments, shortage
from antiphon_engine.interfaces import (
    DecodeOptions,
    GrammarError,
    Picture,
    PromptMessage,
    ResolvedFrame,
)
from antiphon_engine.loading.language import choose_gate, load_language_model
from antiphon_engine.media.pictures import decode_picture, encoded
from antiphon_engine.scheduling.scheduler import NOTE_MAX_WAIT, JobControl, SessionLock
from antiphon_engine.tools import grammars
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import CommandError, ErrorCode, RequestError
from antiphon_protocol.link import GateFrame, GateRequest
from antiphon_protocol.process.options import ModelOptions
from tests.support.backends import STAND_IN
from tests.support.waiting import until

GIB = 2**30
ENGINE = "antiphon_engine.backends.llm.vllm.engine"


def _forget_vllm():
    for name in [each for each in sys.modules if each.split(".")[0] == "vllm" or each == ENGINE]:
        del sys.modules[name]


@pytest.fixture
def start(joyvl, scheduler, monkeypatch):
    """Gives our model, and the stand-in's engine beneath it."""

    def start(**options):
        options = ModelOptions(model=joyvl, device="cpu", backend="vllm", **options)
        return load_language_model(options, scheduler), sys.modules["vllm"].AsyncLLM.latest

    monkeypatch.syspath_prepend(STAND_IN)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    _forget_vllm()
    yield start
    _forget_vllm()


def control():
    return JobControl(SessionLock(), 0)


def frame(colour):
    picture = Picture(Image.new("RGB", (16, 16), colour))
    return [PromptMessage("user", ["a" * 40, "<7.0 seconds>", picture])]


async def reply(model, messages, most=8, decode_options=DecodeOptions(), control=control):  # noqa: B008
    read, *tokens = [
        each async for each in model.generate(messages, most, control(), decode_options)
    ]
    return read, "".join(each.text for each in tokens)


def adapter(folder, rank):
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"r": rank}))
    return folder


async def test_it_writes_and_scores_as_the_torch_back_end_does(start, joyvl, scheduler):
    model, _ = start()
    options = ModelOptions(model=joyvl, device="cpu", backend="torch")
    plain = load_language_model(options, scheduler).open()
    for messages in map(frame, ("red", "blue", "black")):
        again = frame(messages[0].parts[-1].image.getpixel((0, 0)))
        (read, text), (plain_read, plain_text) = (
            await reply(model, messages),
            await reply(plain, again),
        )
        assert (read.tokens, text) == (plain_read.tokens, plain_text)
        sides = ["</response>"], ["</silence>"], control()
        chance = await plain.score_choice(again, *sides)
        assert await model.score_choice(messages, *sides) == pytest.approx(chance, abs=1e-4)
    assert os.environ["VLLM_NO_USAGE_STATS"] == "1"


async def test_a_prompt_that_was_read_ahead_is_cached_and_another_picture_is_not(start):
    model, _ = start()
    messages = [
        *frame("red"),
        PromptMessage("assistant", ["b" * 40]),
        PromptMessage("user", ["Well?"]),
    ]
    await model.prefill(messages, control())
    read, _ = await reply(model, messages)
    assert read.cached_tokens > read.tokens - 32 and read.cached_picture_tokens == 1
    other, _ = await reply(model, [*frame("blue"), *messages[1:]])
    assert other.cached_picture_tokens == 0


@pytest.mark.parametrize("job", ["prefill", "generate", "score_choice"])
async def test_a_prompt_is_cached_only_for_those_with_its_salt(start, job):
    model, _ = start()
    messages = [PromptMessage("user", ["My PIN is 4921. " * 4])]

    def salted(salt):
        return lambda: JobControl(SessionLock(), 0, cache_salt=salt)

    if job == "generate":
        await reply(model, messages, control=salted("a1"))
    else:
        sides = [["Yes"], ["No"]] if job == "score_choice" else []
        await getattr(model, job)(messages, *sides, salted("a1")())
    reads = [(await reply(model, messages, control=salted(each)))[0] for each in ("b2", "", "a1")]
    assert [read.cached_tokens > 0 for read in reads] == [False, False, True]


async def test_a_picture_that_was_rendered_but_never_sent_does_not_fail_the_next_job(start):
    model, _ = start()
    messages = frame("red")
    tokens = model.prompter.encode(model.prompter.render(messages))
    # As by a job that is then cancelled.
    await model.engine.prompt(tokens, messages[0].parts[-1:], "")
    for _ in range(2):
        assert "red" in (await reply(model, messages))[1]


async def test_each_picture_of_a_history_crosses_to_the_core_once(start):
    (model, llm), messages = start(), []
    for colour in ("red", "blue", "black"):
        messages += frame(colour)
        await model.prefill(messages, control())
        await reply(model, messages)
        messages.append(PromptMessage("assistant", ["</silence>"]))
    assert llm.pictures_sent == 3


@pytest.mark.parametrize("kind", ["qwen3_vl", "llava"])
def test_memory_is_profiled_for_the_largest_picture_that_is_sent(kind):
    arguments = engine_arguments(ModelOptions(gpu_memory_utilization=0.5), kind, set(), sees=True)
    width, height = decode_picture(encoded(Image.new("RGB", (3_000, 3_000)), "JPEG", 75)).size
    assert arguments["limit_mm_per_prompt"]["image"] == {"width": width, "height": height}
    most = arguments.get("mm_processor_kwargs", {}).get("max_pixels")
    assert most == (width * height if kind == "qwen3_vl" else None)


async def test_a_request_may_choose_an_adapter_by_name_for_its_reply_only(start, tmp_path):
    usual, pirate = adapter(tmp_path / "usual", 8), adapter(tmp_path / "a=b", 8)
    model, llm = start(lora=[str(usual), f"pirate={pirate}"])
    assert model.adapter_names == ["pirate"]
    for chat, name in [(model, "pirate"), (model, "gate"), (model.for_gate(), "pirate")]:
        await chat.prefill(frame("red"), JobControl(SessionLock(), 0, adapter=name))
    assert [each.lora.lora_path for each in llm.requests] == [*map(str, (pirate, usual, usual))]


async def test_a_vllm_that_is_silent_on_trial_is_shut_down_and_the_process_lives(
    start, monkeypatch
):
    os.environ["STAND_IN_FAULT"] = "stall"
    model, llm = start()
    monkeypatch.setattr(sys.modules[ENGINE], "_STALL_SECONDS", 0.01)
    with pytest.raises(CommandError, match="given nothing"):
        async with model.on_trial():
            await reply(model, frame("red"))
    assert llm.is_shut_down


@pytest.mark.parametrize(("needs", "is_named"), [("torch==1.0", True), ("torch>=2", False)])
def test_a_vllm_whose_torch_has_been_replaced_is_not_used(tmp_path, monkeypatch, needs, is_named):
    (about := tmp_path / "vllm-0.35.0.dist-info").mkdir()
    lines = ["Name: vllm", f"Requires-Dist: {needs}", "Requires-Dist: torch==0; extra == 'zen'"]
    (about / "METADATA").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    cause = install.mismatch()
    assert "needs torch==1.0, and 2." in cause if is_named else cause is None


@pytest.mark.parametrize(("free", "fits"), [(19, True), (12, False)])
def test_vllm_is_for_a_card_with_room_beside_the_weights(monkeypatch, free, fits):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free * GIB, 24 * GIB))
    assert (shortage(ModelOptions(), 9 * GIB) is None) == fits


async def test_closing_or_cancelling_a_reply_aborts_its_request(start):
    model, llm = start()
    endless = DecodeOptions(grammar='start: "ab"{500}')
    async with aclosing(model.generate(frame("red"), 900, control(), endless)) as outputs:
        await anext(outputs)
        assert llm.running
    assert not llm.running

    job = asyncio.create_task(reply(model, frame("red"), 900, endless))
    await until(lambda: llm.running)
    job.cancel()
    await asyncio.wait([job])
    assert job.cancelled() and not llm.running


async def test_a_grammar_is_followed_and_a_bad_one_is_named(start):
    model, _ = start()
    schema = json.dumps({"properties": {"size": {"enum": ["big"]}}, "required": ["size"]})
    decode_options = DecodeOptions(grammar=grammars.arguments(schema, "", ""))
    assert json.loads((await reply(model, frame("red"), 40, decode_options))[1]) == {"size": "big"}
    with pytest.raises(GrammarError):
        await reply(model, frame("red"), 40, DecodeOptions(grammar="start: nothing"))


async def test_a_requests_sampling_fields_go_to_vllm(start):
    model, llm = start()
    asked = {"temperature": 0.5, "top_p": 0.9, "top_k": 7, "seed": 3, "presence_penalty": 1.0}
    await reply(model, frame("red"), decode_options=DecodeOptions(decoding=Decoding(**asked)))
    await reply(model, frame("red"))
    given, usual = (vars(each.params) for each in llm.requests)
    assert given.items() >= asked.items() and (usual["temperature"], usual["seed"]) == (0, None)


async def test_the_window_is_vllms_own(start):
    model, _ = start(vllm_args='{"--max-model-len": 100}')
    assert model.history_tokens == 50
    with pytest.raises(RequestError, match="the model takes 100") as caught:
        await reply(model, [PromptMessage("user", ["a" * 100])])
    assert caught.value.code is ErrorCode.CONTEXT_TOO_LONG


@pytest.mark.parametrize("policy", ["priority", "fcfs"])
async def test_someone_who_waits_goes_before_spare_time_work(start, policy):
    model, llm = start(vllm_args=json.dumps({"scheduling_policy": policy}))
    await reply(model, frame("red"))
    await reply(model, frame("red"), control=lambda: JobControl(SessionLock(), None, NOTE_MAX_WAIT))
    waited_for, note = (each.priority for each in llm.requests)
    assert waited_for < note if policy == "priority" else waited_for == note


async def test_replies_and_the_gate_each_get_their_own_adapter(start, tmp_path):
    talker, watcher = adapter(tmp_path / "talker", 8), adapter(tmp_path / "watcher", 24)
    model, llm = start(lora=[f"reply={talker}", f"gate={watcher}"], tensor_parallel_size=2)
    assert (llm.args.max_loras, llm.args.max_lora_rank, llm.args.tensor_parallel_size) == (2, 32, 2)
    await reply(model, frame("red"))
    views = [ResolvedFrame(GateFrame("frame", 0), frame("red")[0].parts[-1:])]
    gate_session = choose_gate(ModelOptions(), model).open()
    verdict = await gate_session.judge(
        GateRequest("", None, "default", False, 0.5, 8), views, 1, "", control()
    )
    assert verdict.text == "It is red."
    assert [each.lora.lora_path for each in llm.requests] == [str(talker), *[str(watcher)] * 2]


async def test_bad_options_stop_the_start(start, tmp_path):
    one = str(adapter(tmp_path / "one", 8))
    for options, cause in [
        ({"vllm_args": '{"max_model_length": 1}'}, "did you mean 'max_model_len'"),
        ({"vllm_args": "enforce_eager"}, "--vllm-args is not a JSON object"),
        ({"lora": [one, f"gate={one}"]}, "two adapters for the gate"),
        ({"lora": [str(tmp_path)]}, "has no adapter_config.json"),
    ]:
        with pytest.raises(CommandError, match=cause):
            start(**options)


async def test_the_engine_ends_with_vllm_and_vllm_with_the_engine(start, monkeypatch):
    before = asyncio.all_tasks()
    _, llm = start()
    (watcher,) = asyncio.all_tasks() - before
    await asyncio.sleep(0)
    watcher.cancel()  # as a closing event loop does
    await until(lambda: llm.is_shut_down)

    model, llm = start()
    ended = []
    monkeypatch.setattr(sys.modules[ENGINE], "_end_this_process", lambda _: ended.append(True))
    llm.errored = True
    with pytest.raises(RequestError, match="has died"):
        await reply(model, frame("red"))
    await until(lambda: ended)


@pytest.mark.parametrize(
    ("free", "options", "share"),
    [
        (22, {}, 0.83),
        (22, {"diffusion": "any"}, 0.5),
        (22, {"diffusion": "any", "diffusion_device": "balanced"}, 0.5),
        (22, {"diffusion": "any", "diffusion_device": "cuda:1"}, 0.83),
        (22, {"gpu_memory_utilization": 0.3}, 0.3),
        (2, {}, None),
    ],
)
def test_vllm_leaves_memory_for_the_other_models(monkeypatch, free, options, share):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free * GIB, 24 * GIB))

    def arguments():
        return engine_arguments(ModelOptions(**options), "llama", set(), sees=False)

    if share:
        assert arguments()["gpu_memory_utilization"] == share
    else:
        with pytest.raises(CommandError, match="too little for vLLM"):
            arguments()
