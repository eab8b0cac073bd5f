"""The diffuse loop's back end against diffusers' own calls, on tiny random-weight pipelines."""

import asyncio
import itertools

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from antiphon_engine.backends.diffusion import setup
from antiphon_engine.loading.load import load_diffuser
from antiphon_engine.loading.plan import plan_models
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock, SessionTasks
from antiphon_protocol.errors import CommandError, RequestError
from antiphon_protocol.process.options import ModelOptions
from antiphon_protocol.sampling import Lora, Sampling
from tests.support import pipelines
from tests.support.media import photograph
from tests.support.waiting import until

PYRAMID = {"pyramid_num_inference_steps_list": [2, 1, 2], "guidance_scale": 2.0}
DISTILLED = {"pyramid_num_inference_steps_list": [2, 2, 2], "is_amplify_first_chunk": True}


def load(folder, scheduler, **options):
    return load_diffuser(
        plan_models(ModelOptions(diffusion=folder, device="cpu", **options)), scheduler
    )


def control():
    return JobControl(SessionLock(), None)


async def filmed(diffuser, sampling, chunks, picture=None, blend=None):
    film = diffuser.film(sampling, picture)
    drawn = [await film.chunk(blend or {"a red ball": 1.0}, control()) for _ in range(chunks)]
    return np.concatenate(drawn).astype(int)


def plainly(folder, **arguments):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline(**arguments, generator=torch.Generator().manual_seed(7))


@pytest.mark.parametrize("form", ["plain", "plain from a picture", "pyramid", "distilled"])
async def test_with_no_update_the_frames_are_those_of_diffusers_own_call(
    form, helios, scheduler, tmp_path
):
    picture = photograph("chelsea").resize((64, 64)) if "picture" in form else None
    folder, ours, theirs = helios, {}, pipelines.SMALL
    if "plain" not in form:
        folder = pipelines.helios_pyramid(tmp_path, distilled=form == "distilled")
        ours = PYRAMID if form == "pyramid" else {}
        theirs = {"width": 128, "height": 128, "max_sequence_length": 16, "guidance_scale": 1.0}
        theirs |= ours or DISTILLED
    asked = {"prompt": "a red ball", "negative_prompt": "", "image": picture, "num_frames": 132}
    expected = np.round(plainly(folder, **asked, **theirs).frames[0] * 255)
    frames = await filmed(load(folder, scheduler), Sampling(seed=7, **ours), 4, picture)
    assert len(frames) == 132 and len(expected) == 129  # diffusers trims to 4k + 1
    assert expected.std() > 5 and np.abs(frames[:129] - expected).max() <= 1


async def test_a_pyramid_draws_with_its_released_noise(scheduler, tmp_path):
    diffuser = load(pipelines.helios_pyramid(tmp_path, distilled=True, gamma=1 / 3), scheduler)
    assert (await diffuser.draw("red", Sampling(), None, None, control())).size == (128, 128)


async def test_a_blend_is_the_weighted_sum_of_the_embeddings(helios, scheduler):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(helios)
    with torch.no_grad():
        red, blue = (
            pipeline.encode_prompt(text, max_sequence_length=16)[0] for text in ("red", "blue box")
        )
    blended = {"prompt_embeds": red / 4 + blue * 0.75, "negative_prompt": "", "num_frames": 33}
    expected = np.round(plainly(helios, **blended, **pipelines.SMALL).frames[0] * 255)
    diffuser, seeded = load(helios, scheduler), Sampling(seed=7)
    frames = await filmed(diffuser, seeded, 1, blend={"red": 0.25, "blue box": 0.75})
    assert np.abs(frames - expected).max() <= 1
    assert np.abs(await filmed(diffuser, seeded, 1, blend={"red": 1.0}) - expected).max() > 1


@pytest.mark.slow
async def test_videos_at_once_do_not_disturb_each_other(helios, scheduler):
    diffuser = load(helios, scheduler)
    both = Sampling(seed=1), Sampling(seed=2, num_inference_steps=2, width=96, height=32)
    alone = [await filmed(diffuser, each, 2) for each in both]
    together = await asyncio.gather(*(filmed(diffuser, each, 2) for each in both))
    assert all(map(np.array_equal, alone, together))


async def test_a_cancel_takes_effect_within_a_pass_and_spoils_nothing(helios, scheduler):
    diffuser, passes = load(helios, scheduler), []
    before = await filmed(diffuser, Sampling(seed=1), 1)
    diffuser._pipeline.transformer.register_forward_hook(lambda *_: passes.append(1))
    film, work = diffuser.film(Sampling(num_inference_steps=200), None), SessionTasks(scheduler)
    work.start(lambda control: film.chunk({"red": 1.0}, control))
    await until(lambda: len(passes) > 2)
    closing, done = asyncio.ensure_future(work.close()), len(passes)
    await closing
    assert len(passes) <= done + 2 and scheduler.task_count == 0
    assert np.array_equal(await filmed(diffuser, Sampling(seed=1), 1), before)


async def test_a_picture_is_that_of_diffusers_own_call(stable_diffusion, scheduler):
    diffuser = load(stable_diffusion, scheduler, vae_use_slicing=True)
    settings = {"guidance_scale": 3.0, "negative_prompt": "blue", "width": 48, "height": 32}
    expected = plainly(stable_diffusion, prompt="red", num_inference_steps=4, **settings).images[0]
    drawn = await diffuser.draw("red", Sampling(seed=7, **settings), None, None, control())
    assert drawn.tobytes() == expected.tobytes() and diffuser.info.video is None
    usual = await diffuser.draw("red", Sampling(), None, None, control())
    odd = await diffuser.draw("red", Sampling(width=37, height=21), None, None, control())
    assert (usual.size, odd.size) == ((32, 32), (37, 21))


async def test_an_edit_keeps_the_size_and_all_that_is_outside_its_mask(stable_diffusion, scheduler):
    diffuser, cat = load(stable_diffusion, scheduler), photograph("chelsea").resize((50, 30))
    (mask := Image.new("RGB", (50, 30))).paste("white", (0, 0, 20, 30))
    edited = await diffuser.draw("red", Sampling(), cat, None, control())
    painted = await diffuser.draw("red", Sampling(), cat, mask, control())
    changed = (np.asarray(painted) != np.asarray(cat)).any(axis=2)
    assert edited.size == cat.size and changed[:, :20].all() and not changed[:, 20:].any()


async def test_an_adapter_acts_always_or_only_when_it_is_named(
    stable_diffusion, scheduler, tmp_path
):
    adapter = pipelines.lora(stable_diffusion, tmp_path)

    async def drawn(diffuser, lora=None):
        return (
            await diffuser.draw("red", Sampling(seed=1, lora=lora), None, None, control())
        ).tobytes()

    bare = await drawn(load(stable_diffusion, scheduler))
    always = await drawn(load(stable_diffusion, scheduler, diffusion_lora=[adapter]))
    named = load(stable_diffusion, scheduler, diffusion_lora=[f"my style.v2={adapter}"])
    assert await drawn(named, Lora("my style.v2")) == always != bare
    assert await drawn(named) == bare
    assert await drawn(named, Lora("my style.v2", 0.5)) not in (bare, always)


async def test_settings_that_a_pipeline_refuses_fail_alone(stable_diffusion, scheduler):
    diffuser, cat = load(stable_diffusion, scheduler), photograph("chelsea").resize((32, 32))
    with pytest.raises(RequestError, match="strength"):
        await diffuser.draw("red", Sampling(strength=0.001), cat, cat, control())
    assert await diffuser.draw("red", Sampling(), cat, None, control())


async def test_an_edit_of_one_step_is_not_rounded_down_to_none(stable_diffusion, scheduler):
    diffuser, cat = load(stable_diffusion, scheduler), photograph("chelsea").resize((32, 32))
    one, two = [
        await diffuser.draw(
            "red", Sampling(seed=1, num_inference_steps=steps), cat, None, control()
        )
        for steps in (1, 2)
    ]
    assert one.tobytes() == two.tobytes() != cat.tobytes()


async def test_a_cached_pipeline_still_edits(scheduler, tmp_path):
    folder, cat = pipelines.flux(tmp_path), photograph("chelsea").resize((32, 32))
    cached = load(folder, scheduler, cache_backend="FirstBlockCache")
    ours, plain = [
        await each.draw("red", Sampling(seed=1), cat, None, control())
        for each in (cached, load(folder, scheduler))
    ]
    assert ours.tobytes() == plain.tobytes() and cached._pipeline.transformer.is_cache_enabled
    assert await cached.draw("red", Sampling(), None, None, control())


async def test_kontext_draws_at_the_size_asked_for(scheduler, tmp_path):
    folder = pipelines.flux(tmp_path, diffusers.FluxKontextPipeline)
    expected = plainly(folder, prompt="red", max_area=64 * 64, **pipelines.SMALL).images[0]
    drawn = await load(folder, scheduler).draw("red", Sampling(seed=7), None, None, control())
    assert drawn.tobytes() == expected.tobytes()


async def test_a_chunk_waits_behind_one_picture_at_most(helios, scheduler):
    diffuser = load(helios, scheduler)
    pictures = [
        asyncio.create_task(diffuser.draw("red", Sampling(), None, None, control()))
        for _ in range(4)
    ]
    await asyncio.sleep(0)
    await filmed(diffuser, Sampling(), 1)
    assert sum(each.done() for each in pictures) == 1
    await asyncio.gather(*pictures)


async def test_defaults_act_as_a_requests_fields_do(scheduler, tmp_path):
    async def drawn(diffuser, **fields):
        return await diffuser.draw("red", Sampling(seed=1, **fields), None, None, control())

    folder = pipelines.flux(tmp_path)
    defaults = '{"0": {"size": "48x32", "flow_shift": 5}}'
    plain, set_up = (
        load(folder, scheduler),
        load(folder, scheduler, default_sampling_params=defaults),
    )
    size = {"width": 48, "height": 32}
    assert (
        await drawn(set_up)
        == await drawn(plain, **size, flow_shift=5)
        != await drawn(plain, **size)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"enable_cpu_offload": True}, "needs one GPU"),
        ({"cache_backend": "quick"}, "FirstBlockCache"),
        ({"cache_backend": "FirstBlockCache"}, "no transformer"),
        ({"default_sampling_params": "steps=4"}, "--default-sampling-params"),
        ({"default_sampling_params": '{"steps": 4}'}, "'steps'"),
        ({"default_sampling_params": '{"size": "big"}'}, "size"),
        ({"diffusion_lora": ["./missing"]}, "missing"),
    ],
)
async def test_options_that_cannot_be_met_are_named(stable_diffusion, scheduler, options, cause):
    with pytest.raises(CommandError, match=cause):
        load(stable_diffusion, scheduler, **options)


async def test_a_folder_that_is_no_pipeline_is_named(scheduler, tmp_path):
    with pytest.raises(CommandError, match=r"model_index\.json"):
        load(str(tmp_path), scheduler)


async def test_a_step_on_a_gpu_is_timed_by_the_work_that_it_has_queued(
    helios, scheduler, monkeypatch
):
    diffuser, events = load(helios, scheduler), []
    diffuser._stepper._device = "cuda"
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: events.append("waited"))
    for block in diffuser._pipeline.transformer.blocks:
        block.register_forward_hook(lambda *_: events.append("queued"))
    await filmed(diffuser, Sampling(), 1)
    assert "queued" in events and ("queued", "queued") not in itertools.pairwise(events)


@pytest.mark.slow
async def test_a_video_goes_on_in_the_precisions_of_a_gpu(tmp_path, scheduler, monkeypatch):
    folder = pipelines.helios_pyramid(tmp_path, distilled=True)
    exact = await filmed(load(folder, scheduler), Sampling(seed=7), 2)
    precision = setup._precision
    monkeypatch.setattr(setup, "_precision", lambda name, _: precision(name, "cuda"))
    diffuser = load(folder, scheduler)
    assert diffuser._pipeline.transformer.dtype == torch.bfloat16
    assert np.abs(await filmed(diffuser, Sampling(seed=7), 2) - exact).mean() < exact.std() / 4


@pytest.mark.parametrize(
    ("options", "gpus", "cause"),
    [
        ({"usp": 2, "ring": 2}, 2, "ask for 4 GPUs, and there are 2"),
        ({"usp": 2, "cache_backend": "FirstBlockCache"}, 2, "do not work with --cache-backend"),
        ({"ring": 2, "diffusion_device": "balanced"}, 2, "leave out --diffusion-device"),
        ({"usp": 2}, 2, "no transformer whose passes"),
    ],
)
def test_a_split_that_cannot_work_is_refused(stable_diffusion, monkeypatch, options, gpus, cause):
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: gpus)
    with pytest.raises(CommandError, match=cause):
        load(stable_diffusion, None, **options)


@pytest.mark.parametrize(
    ("device", "offloads", "wanted"),
    [("cuda:1", False, "cuda"), ("cuda", True, None), ("cpu", False, None)],
)
def test_a_pipeline_is_read_straight_to_a_gpu_that_it_stays_on(helios, device, offloads, wanted):
    assert setup._device_map(helios, ModelOptions(enable_cpu_offload=offloads), device) == wanted
