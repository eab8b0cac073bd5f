from types import SimpleNamespace

import pytest
import torch

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.hardware import with_preset
from antiphon_protocol import limits
from antiphon_protocol.process.options import EngineOptions
from antiphon_protocol.process.presets import PRESETS


def settled(monkeypatch, gib, **options):
    card = SimpleNamespace(total_memory=gib * 2**30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gib > 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    return with_preset(EngineOptions(bind="ipc://engine", **options))


@pytest.mark.parametrize(
    ("gib", "options", "preset"),
    [
        (0, {}, "cpu"),
        (14.6, {}, "cpu"),
        (22.0, {}, "24gb"),
        (44.4, {}, "24gb"),
        (79.2, {}, "80gb"),
        (79.2, {"device": "cpu"}, "cpu"),
        (79.2, {"diffusion": "any"}, "cpu"),
        (79.2, {"diffusion": "any", "diffusion_device": "cuda:1"}, "80gb"),
        (0, {"preset": "24gb"}, "24gb"),
    ],
)
def test_the_hardware_chooses_the_models(monkeypatch, gib, options, preset):
    chosen, wanted = settled(monkeypatch, gib, **options), PRESETS[preset]
    assert (chosen.model, chosen.asr, *chosen.voice) == (wanted.model, wanted.asr, *wanted.voices)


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
