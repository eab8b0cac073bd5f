"""A start that could not answer ends with one sentence that names the cause."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers

from antiphon_engine.app.warm_up import warm_up
from antiphon_engine.backends.common.load_errors import loading
from antiphon_engine.interfaces import Heard, Sound, Token, Verdict
from antiphon_engine.loading.language import load_language_model
from antiphon_engine.loading.load import load_diffuser, load_transcriber
from antiphon_engine.loading.plan import plan_models
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions
from tests.support.checkpoints import checkpoint
from tests.support.parrot import PARROT, Parrot
from tests.support.servers import antiphon, assert_one_sentence, running
from tools import random_models

NO_TOKENIZER = "its tokenizer files, such as tokenizer.json, are missing or empty"


def without_tokenizer(folder):
    for file in Path(folder).glob("tokenizer*"):
        file.unlink()
    return str(folder)


@pytest.mark.parametrize("kind", ["qwen3", "llama"])
def test_a_model_with_no_tokenizer_files_is_not_loaded(tmp_path, kind):
    folder = without_tokenizer(checkpoint(tmp_path, kind))
    with pytest.raises(CommandError, match=NO_TOKENIZER), loading("model", folder):
        load_language_model(ModelOptions(model=folder, plain=True), None)


def test_nor_is_a_whisper(tmp_path):
    folder = without_tokenizer(random_models.whisper(tmp_path))
    with pytest.raises(CommandError, match=NO_TOKENIZER), loading("speech recogniser", folder):
        load_transcriber(plan_models(ModelOptions(asr=folder, plain=True)), None)


@pytest.mark.slow
def test_nor_is_a_pipeline(tmp_path, stable_diffusion):
    folder = shutil.copytree(stable_diffusion, tmp_path / "copy")
    transformers.CLIPTokenizer().save_pretrained(without_tokenizer(folder / "tokenizer"))
    with pytest.raises(CommandError, match=NO_TOKENIZER):
        load_diffuser(plan_models(ModelOptions(diffusion=str(folder), device="cpu")), None)


@pytest.mark.slow
def test_random_models_start_and_without_a_tokenizer_the_command_ends(tmp_path):
    flags = ["serve", "--port=0", *random_models.flags(tmp_path)]
    with running(*flags) as server:
        server.wait_ready()
    (tmp_path / "model/tokenizer.json").unlink()
    assert_one_sentence(antiphon(*flags), "Cannot load the model", NO_TOKENIZER)


def giving(*outputs):
    async def stream(*_):
        for output in outputs:
            yield output

    return stream


def returning(result):
    async def call(*_):
        return result

    return call


def sounding(level):
    return giving(Sound(np.full(24_000, level, np.float32), 1.0))


def parrot_with(scheduler, methods):
    vars(parrot := Parrot(scheduler)).update(methods)
    return parrot.models()


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"speak": giving()}, "makes no sound"),
        ({"speak": sounding(0)}, "makes no sound"),
        ({"speak": sounding(math.nan)}, "makes no sound"),
        ({"transcribe": returning(Heard(""))}, "hears no words"),
        ({"generate": giving(Token(" "), Token(""))}, "replies are empty"),
        ({"judge": returning(Verdict([[math.nan]]))}, "not a number"),
        ({"judge": returning(Verdict([]))}, "not a number"),
    ],
)
async def test_a_loop_that_gives_nothing_stops_the_start(scheduler, methods, cause):
    with pytest.raises(CommandError, match=cause):
        await warm_up(parrot_with(scheduler, methods), scheduler)


@pytest.mark.parametrize(
    "methods",
    [
        {"generate": giving(Token("", cut_short=True))},
        {"speak": sounding(0.01), "transcribe": returning(Heard(""))},
    ],
    ids=["still reasoning", "no words in a hum"],
)
async def test_nothing_is_owed_where_nothing_can_be_expected(scheduler, methods):
    await warm_up(parrot_with(scheduler, methods), scheduler)


@pytest.mark.parametrize("frames", [0, 3])
async def test_the_warm_up_judges_as_many_frames_as_it_is_told(scheduler, frames):
    parrot, judged = Parrot(scheduler), []
    judge = parrot.judge
    parrot.judge = lambda *args: judged.extend(args[1]) or judge(*args)
    await warm_up(parrot.models(), scheduler, frames)
    assert len(judged) == frames and all(each.pictures for each in judged)


@pytest.mark.slow
def test_the_warm_up_can_be_skipped(tmp_path):
    (fault := tmp_path / "fault").touch()  # so that a warm-up would fail
    env = PARROT | {"PARROT_FAULT": str(fault)}
    assert antiphon("serve", "--port=0", env=env).returncode == 2
    with running("serve", "--port=0", "--warmup-frames=-1", env=env) as server:
        server.wait_ready()
