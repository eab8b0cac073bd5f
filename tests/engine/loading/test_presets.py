from types import SimpleNamespace

import pytest
import torch
import transformers

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.hardware import with_preset
from antiphon_engine.loading import load
from antiphon_engine.loading.plan import plan_models
from antiphon_protocol import limits
from antiphon_protocol.process.options import EngineOptions
from antiphon_protocol.process.presets import PRESETS
from tests.support.checkpoints import checkpoint


def settled(monkeypatch, gib, memory=24, engines=1, **options):
    monkeypatch.setattr(hardware, "memory_bytes", lambda: memory * 2**30)
    card = SimpleNamespace(total_memory=gib * 2**30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gib > 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    return with_preset(EngineOptions(bind="ipc://engine", **options), engines)


@pytest.mark.parametrize(
    ("gib", "options", "preset"),
    [
        (0, {}, "cpu"),
        (11.6, {}, "12gb"),
        (14.6, {}, "16gb"),
        (22.0, {}, "24gb"),
        (44.4, {}, "24gb"),
        (79.2, {}, "80gb"),
        (79.2, {"device": "cpu"}, "cpu"),
        (79.2, {"diffusion": "any"}, "small"),
        (7.6, {}, "8gb"),
        (5.8, {}, "small"),
        (0, {"memory": 7.7}, "small"),
        (0, {"memory": 15.5, "engines": 2}, "small"),
        (0, {"memory": 15.5, "plain": True}, "small"),
        (79.2, {"diffusion": "any", "diffusion_device": "cuda:1"}, "80gb"),
        (0, {"preset": "24gb"}, "24gb"),
    ],
)
def test_the_hardware_chooses_the_models(monkeypatch, gib, options, preset):
    chosen, wanted = settled(monkeypatch, gib, **options), PRESETS[preset]
    assert (chosen.model, chosen.asr, *chosen.voice) == (wanted.model, wanted.asr, *wanted.voices)


def test_a_presets_eyes_and_temperature_go_with_its_own_chat_model_only(monkeypatch):
    def roles(**options):
        chosen = settled(monkeypatch, 0, **options)
        return chosen.model, chosen.vision_model, chosen.temperature

    cpu = PRESETS["cpu"]
    assert roles() == (cpu.model, PRESETS["small"].model, cpu.temperature)
    assert roles(model="mine") == ("mine", "", None)
    assert roles(remote_url="http://127.0.0.1:1") == ("", "", None)
    assert roles(vision_model="eyes", temperature=0) == (cpu.model, "eyes", 0)


def test_a_flag_beats_the_preset_for_its_own_part_only(monkeypatch):
    chosen = settled(monkeypatch, 79.2, model=PRESETS["cpu"].model, voice=["mine.onnx"])
    assert (chosen.model, chosen.voice) == (PRESETS["cpu"].model, ["mine.onnx"])
    assert (chosen.asr, chosen.bind) == (PRESETS["80gb"].asr, "ipc://engine")


@pytest.mark.parametrize(
    ("cores", "gib", "options", "calls"),
    [
        (2, 0, {}, 2 * limits.CALLS_A_CORE),
        (64, 0, {}, limits.CALLS),
        (2, 22, {}, limits.CALLS),
        (2, 0, {"engine_sessions": 40}, 40),
    ],
)
def test_the_hardware_sets_the_number_of_calls(monkeypatch, cores, gib, options, calls):
    monkeypatch.setattr(hardware, "THREADS", cores)
    assert hardware.capacity(settled(monkeypatch, gib, **options)) == calls


@pytest.mark.parametrize(
    ("cache", "options", "calls", "history"),
    [
        (45_000, {}, 8, 4_601),
        (3_000, {}, 1, 1_976),
        (400_000, {}, 64, 5_226),
        (9_000_000, {}, 64, 16_384),
        (45_000, {"engine_sessions": 2}, 2, 16_384),
        (45_000, {"engine_sessions": 20}, 20, 1_226),
        (45_000, {"history_tokens": 16_384}, 2, 16_384),
    ],
)
def test_on_a_gpu_the_calls_and_their_histories_fit_the_cache(cache, options, calls, history):
    options = EngineOptions(bind="ipc://engine", **options)
    assert hardware.capacity(options, cache_tokens=cache) == calls
    assert hardware.history_in_cache(options, 16_384, cache) == history


def test_a_part_of_a_gpu_counts_as_a_smaller_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda: 0.5)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (70 << 30, 80 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 10 << 30)
    assert settled(monkeypatch, 80).preset == "24gb"
    assert hardware.free_bytes(torch.device("cuda")) == 30 << 30


class Asked(Exception):
    pass


@pytest.mark.parametrize("role", ["model", "asr"])
def test_weights_are_read_straight_to_the_card(monkeypatch, tmp_path, role):
    def refuse(name, **how):
        raise Asked(how["device_map"])

    options = EngineOptions(bind="", model=checkpoint(tmp_path, "qwen3"), backend="torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(hardware, "free_bytes", lambda _: 1 << 30)
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", refuse)
    with pytest.raises(Asked, match="cuda"):
        if role == "model":
            load.load_language_model(options, None)
        else:
            load.load_transcriber(plan_models(options), None)
