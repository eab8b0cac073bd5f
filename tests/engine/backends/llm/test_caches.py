"""What a local model keeps: built graphs on disk, and prefixes across conversations."""

import itertools
import mmap
import os
import sys

import huggingface_hub
import numpy as np
import psutil
import pytest
import torch

from antiphon_engine.backends.llm.int8 import llama
from antiphon_engine.backends.llm.int8.array_pool import ArrayPool
from antiphon_engine.backends.llm.prefix_cache import BLOCK, PrefixCache
from antiphon_engine.backends.onnx import graph_cache, runtime
from antiphon_engine.interfaces import PUBLIC_SALT, DecodeOptions, PromptMessage
from antiphon_engine.loading.language import load_language_model
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.process.options import ModelOptions
from tests.engine.backends.llm.test_other_models import text_model
from tests.support.waiting import until

UNSALTED = itertools.repeat("")
RULES = PromptMessage("system", ["Answer in one word. " * 20])


async def reply(model, question, salt=""):
    control = JobControl(SessionLock(), 0, cache_salt=salt)
    outputs = model.open().generate([RULES, PromptMessage("user", [question])], 8, control)
    read, *tokens = [each async for each in outputs]
    return read.cached_tokens, "".join(token.text for token in tokens)


@pytest.fixture
def load(tmp_path, scheduler):
    text_model(folder := tmp_path / "model", "llama")
    return lambda: load_language_model(ModelOptions(model=str(folder), device="cpu"), scheduler)


@pytest.mark.parametrize(("kind", "path"), [("llama", "Int8Model"), ("qwen3", "PagedModel")])
async def test_a_prefix_is_shared_within_a_salt_only_and_changes_no_reply(
    tmp_path, scheduler, kind, path
):
    text_model(tmp_path, kind)
    model = load_language_model(ModelOptions(model=str(tmp_path), device="cpu"), scheduler)
    assert type(model).__name__ == path
    assert (await reply(model, "Why?", "one"))[0] == 0
    cached, words = await reply(model, "And how?", "one")
    assert cached == 6 * BLOCK
    assert await reply(model, "And how?", "two") == (0, words)


async def test_any_salt_may_use_the_public_prefix_and_none_adds_to_it(load):
    model = load()
    await reply(model, "", PUBLIC_SALT)
    public, _ = await reply(model, "A secret. " * 20, "one")
    assert public == 6 * BLOCK
    assert (await reply(model, "A secret. " * 20, "two"))[0] == public
    assert (await reply(model, "A secret. " * 20, "one"))[0] > public + 40


async def test_a_reply_starts_from_a_prompt_that_was_read_whole_with_no_further_pass(load):
    model, asked = load(), [RULES, PromptMessage("user", ["Why?"])]
    _, words = await reply(model, "Why?", "one")
    chat, control = model.open(), JobControl(SessionLock(), 0)
    await chat.prefill(asked, control, DecodeOptions(is_whole=True))
    model.read = None
    _, *tokens = [each async for each in chat.generate(asked, 8, control)]
    assert "".join(token.text for token in tokens) == words


async def test_what_an_ended_cache_leaves_in_its_memory_changes_no_reply(load):
    model = load()
    words = await reply(model, "Why?", "one")
    await until(lambda: model.network._memory._spare)
    (spare,) = (each.array for each in model.network._memory._spare)
    spare.fill(float("nan"))
    assert await reply(model, "Why?", "two") == words and not np.isnan(spare).all()


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the oldest is dropped whole.")
def test_spare_memory_keeps_to_its_budget_and_the_oldest_loses_only_the_excess():
    pool, page = ArrayPool(10 * mmap.PAGESIZE), mmap.PAGESIZE // 4
    oldest, old, new, huge = arrays = [pool.take((pages * page,)) for pages in (2, 6, 7, 11)]
    for each in arrays:
        each.fill(1)
        pool.give_back(each)
    taken = [pool.take(each.shape) is each for each in (oldest, huge, old, new, new)]
    assert taken == [0, 0, 1, 1, 0]
    assert old[: 3 * page].all() and not old[3 * page :].any() and new.all()


def test_caches_that_are_not_kept_give_their_memory_back_to_the_system():
    pool, process, others = ArrayPool(0), psutil.Process(), []
    np.ones(30 * 2**20, np.uint8)  # once it is freed, glibc takes smaller arrays from its heap
    runtime.release_free_memory()
    before, caches = process.memory_info().rss, []
    for _ in range(20):
        caches.append(pool.take((10 * 2**18,)))
        caches[-1].fill(1)
        others.append(np.empty(11 * 2**20, np.uint8))  # which outlives the cache beside it
    while caches:
        pool.give_back(caches.pop())
    assert process.memory_info().rss - before < 100 * 2**20


def test_the_prefix_cache_keeps_to_its_budget_and_loses_the_ends_of_old_prompts_first():
    cache = PrefixCache(5 * 100)
    old, new, huge = ([mark] * BLOCK * blocks for mark, blocks in ((1, 3), (2, 3), (3, 9)))

    def add(keys):
        cache.add(keys, UNSALTED, lambda start: torch.full((25,), float(start)))

    add(old), add(new), add(new)
    assert [int(block[0]) for block in cache.find(old, UNSALTED)] == [0, BLOCK]
    assert len(cache.find(new, UNSALTED)) == 3
    add(huge)
    assert (len(cache.find(huge, UNSALTED)), cache.find(new, UNSALTED), cache.size) == (5, [], 500)


def test_nothing_from_a_picture_on_is_kept():
    cache, keys = PrefixCache(2**20), [*[1] * (BLOCK + 1), object(), *[1] * 3 * BLOCK]
    cache.add(keys, UNSALTED, lambda _: torch.zeros(1))
    assert (len(cache.find(keys, UNSALTED)), cache.size) == (1, 4)


async def test_graphs_are_built_again_only_if_damaged_or_out_of_date(load, tmp_path, monkeypatch):
    assets, built, build = tmp_path / "assets", [], llama._between
    (own := assets / "model").mkdir(parents=True)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *_: own)
    monkeypatch.setattr(graph_cache, "_LEAST_WEIGHT_BYTES", 0)
    monkeypatch.setattr(llama, "_between", lambda *pair: built.append(1) or build(*pair))
    words = await reply(load(), "Why?")
    assert (await reply(load(), "Why?"), len(built)) == (words, 3)

    (file,) = assets.rglob("layer-1/*.data")
    file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    assert (await reply(load(), "Why?"), len(built)) == (words, 4)

    os.utime(tmp_path / "model/model.safetensors", (1, 1))
    await reply(load(), "Why?")
    assert len(built) == 7 and not file.exists()


def test_a_model_that_cannot_fit_is_refused_before_it_is_loaded(load, monkeypatch):
    monkeypatch.setattr("antiphon_engine.backends.common.hardware.memory_bytes", lambda: 2**20)
    with pytest.raises(ValueError, match="GiB of memory on the cpu"):
        load()
