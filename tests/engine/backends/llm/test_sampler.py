"""Sampling fields on each back end that picks its own tokens, with tiny random models."""

import asyncio
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from antiphon_engine.backends.asr import whisper
from antiphon_engine.backends.llm.sampler import Sampler, sampling_params
from antiphon_engine.interfaces import DecodeOptions, PromptMessage, Token
from antiphon_engine.loading.language import load_language_model
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_engine.tools.routing import Router
from antiphon_engine.tools.untrained import UntrainedCaller
from antiphon_protocol.decoding import GREEDY, Decoding
from antiphon_protocol.errors import RequestError
from antiphon_protocol.link import Tool, Toolbox
from antiphon_protocol.process.options import ModelOptions
from tests.support import omni, stand_ins
from tests.support.checkpoints import checkpoint
from tests.support.gpus import DEVICES

ASKED = [PromptMessage("user", ["Hello"])]
CHANCES = np.array([0.5, 0.3, 0.15, 0.05], np.float32)
PATHS = {
    "Int8Model": (lambda folder: checkpoint(folder, "llama"), {"device": "cpu"}),
    "PagedModel": (lambda folder: checkpoint(folder, "qwen3"), {}),
    "TransformersModel": (lambda folder: checkpoint(folder, "qwen3"), {"plain": True}),
    "MageModel": (stand_ins.mage, {"trust_remote_code": True}),
    "OmniModel": (lambda folder: omni.checkpoint(folder, talks=False), {}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", PATHS)
async def test_a_seed_gives_one_reply_whatever_runs_beside_it(tmp_path, scheduler, path, device):
    save, options = PATHS[path]
    options = ModelOptions(model=save(tmp_path), backend="torch", **{"device": device} | options)
    model = load_language_model(options, scheduler)
    assert type(model).__name__ == path

    async def reply(**fields):
        decode_options = DecodeOptions(grammar="start: /[a-z]{12}/", decoding=Decoding(**fields))
        outputs = model.open().generate(ASKED, 12, JobControl(SessionLock(), 0), decode_options)
        return "".join([each.text async for each in outputs if isinstance(each, Token)])

    usual, alone = await reply(), await reply(temperature=2, seed=1)
    beside, other, unseeded, narrowed = await asyncio.gather(
        reply(temperature=2, seed=1),
        reply(temperature=2, seed=2),
        reply(temperature=2),
        reply(temperature=2, top_p=0.001),
    )
    assert beside == alone and len({usual, alone, other, unseeded}) == 4 and narrowed == usual


def picks(count, prompt=(), own=None, **fields):
    settings = sampling_params(
        Decoding(seed=0, **fields), transformers.GenerationConfig(**own or {})
    )
    sampler = Sampler(settings, prompt)
    return [sampler.sample(np.log(CHANCES)) for _ in range(count)]


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({}, [1, 0, 0, 0]),
        ({"top_p": 1, "top_k": -1, "min_p": 0}, [1, 0, 0, 0]),
        ({"temperature": 1}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 1e-40}, [1, 0, 0, 0]),
        ({"temperature": 1, "top_p": 0}, [1, 0, 0, 0]),
        ({"top_p": 0.7}, [0.5, 0.3, 0, 0]),
        ({"top_k": 3}, [0.5, 0.3, 0.15, 0]),
        ({"min_p": 0.5}, [0.5, 0.3, 0, 0]),
        ({"own": {"do_sample": True, "top_k": 2}}, [0.5, 0.3, 0, 0]),
        ({"own": {"do_sample": True, "top_k": 2}, "top_k": 0}, CHANCES),
        ({"own": {"do_sample": True}, "temperature": 0}, [1, 0, 0, 0]),
    ],
    ids=str,
)
def test_tokens_come_as_often_as_the_fields_say(fields, weights):
    counts = Counter(picks(600, **fields))
    assert set(counts) == set(np.flatnonzero(weights))
    shares = [counts[token] / 600 for token in range(4)]
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.06)


def test_penalties_count_what_openai_and_transformers_count():
    assert picks(5, [0], presence_penalty=2) == [0, 1, 2, 0, 0]
    assert picks(5, [0], frequency_penalty=0.3) == [0, 0, 1, 0, 1]
    assert picks(2, [0, "a picture"], repetition_penalty=2) == [1, 0]


def test_scores_that_are_not_numbers_fail_the_reply():
    sampler = Sampler(sampling_params(Decoding(), transformers.GenerationConfig()), ())
    with pytest.raises(RequestError, match="weights may be damaged"):
        sampler.sample(torch.full((4,), torch.nan))


async def test_the_tool_router_takes_no_chances_and_the_arguments_take_the_clients():
    class Recorder:
        def __init__(self, text):
            self.text, self.decodings = text, []

        async def generate(self, messages, max_tokens, control, decode_options):
            self.decodings.append(decode_options.decoding)
            yield Token(self.text)

    chat, routes, hot = Recorder("{}"), Recorder(" look\n"), Decoding(temperature=2)
    toolbox = Toolbox((Tool("look", "", "{}"),))
    async for _ in UntrainedCaller(chat, Router(routes)).generate(ASKED, toolbox, 9, None, hot):
        pass
    assert (routes.decodings, chat.decodings) == ([GREEDY], [hot])


def test_whisper_draws_its_tokens_only_with_a_temperature():
    cold, hot = ({whisper._pick(np.log(CHANCES), t) for _ in range(600)} for t in (0, 1))
    assert (cold, hot) == ({0}, {0, 1, 2, 3})
