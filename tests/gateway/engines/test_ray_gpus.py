import pytest

from antiphon_gateway.engines.ray.gpus import gpu_variables, gpus_needed
from antiphon_protocol.process.options import ModelOptions


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 1),
        ({"device": "cpu"}, 0),
        ({"tensor_parallel_size": 2, "pipeline_parallel_size": 2}, 4),
        ({"usp": 2, "ring": 3}, 6),
        ({"diffusion_device": "cuda:1"}, 2),
        ({"diffusion_device": "balanced"}, 1),
    ],
)
def test_an_engine_asks_for_the_gpus_that_its_flags_use(options, count):
    assert gpus_needed(ModelOptions(**options)) == count


def test_an_engine_is_held_to_what_it_was_given():
    name = "PYTORCH_CUDA_ALLOC_CONF"
    assert gpu_variables(0, {}) == {"CUDA_VISIBLE_DEVICES": ""} and gpu_variables(2, {}) == {}
    assert gpu_variables(0.5, {name: "a:b"}) == {name: "a:b,per_process_memory_fraction:0.5"}
