"""What the int8 path keeps: built graphs on disk, and prefixes across conversations."""

import os

import huggingface_hub
import pytest

from antiphon_engine.backends.llm.int8 import llama
from antiphon_engine.backends.onnx import graph_cache
from antiphon_engine.interfaces import PromptMessage
from antiphon_engine.loading.language import load_language_model
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.process.options import ModelOptions
from tests.engine.backends.llm.test_other_models import text_model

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


async def test_a_prefix_is_shared_within_a_salt_only_and_changes_no_reply(load):
    model = load()
    assert (await reply(model, "Why?", "one"))[0] == 0
    cached, words = await reply(model, "And how?", "one")
    assert cached > 100
    assert await reply(model, "And how?", "two") == (0, words)


async def test_graphs_are_built_again_only_if_damaged_or_out_of_date(load, tmp_path, monkeypatch):
    assets, built, build = tmp_path / "assets", [], llama._between
    (own := assets / "model").mkdir(parents=True)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *_: own)
    monkeypatch.setattr(graph_cache, "_LEAST_WEIGHT_BYTES", 0)
    monkeypatch.setattr(llama, "_between", lambda *pair: built.append(1) or build(*pair))
    words = await reply(load(), "Why?")
    assert (await reply(load(), "Why?"), len(built)) == (words, 3)

    (file,) = assets.rglob("layer-1")
    file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    assert (await reply(load(), "Why?"), len(built)) == (words, 4)

    os.utime(tmp_path / "model/model.safetensors", (1, 1))
    load()
    assert len(built) == 7 and not file.exists()


def test_a_model_that_cannot_fit_is_refused_before_it_is_loaded(load, monkeypatch):
    monkeypatch.setattr("antiphon_engine.backends.common.hardware.memory_bytes", lambda: 2**20)
    with pytest.raises(ValueError, match="GiB of memory on the cpu"):
        load()
