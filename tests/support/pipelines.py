"""Tiny diffusers pipelines with random weights, saved as real ones are."""

import json

import diffusers
import torch
from transformers import CLIPTextConfig, CLIPTextModel, T5Config, T5EncoderModel

from tools.tiny_diffusion.parts import untrained_parts

SMALL = {"width": 64, "height": 64, "num_inference_steps": 3, "max_sequence_length": 16}
_NARROW = {"block_out_channels": (8, 8), "norm_num_groups": 4}


def _saved(pipeline, folder, sampling):
    pipeline.save_pretrained(folder)
    (folder / "antiphon.json").write_text(json.dumps({"version": 1, "sampling": sampling}))
    return str(folder)


def helios(folder):
    return _saved(diffusers.HeliosPipeline(**untrained_parts()), folder, SMALL)


def deep_helios(folder):
    """diffusers' plan for splitting a Helios names each of the released model's 40 blocks."""
    parts = untrained_parts()
    kind = type(small := parts["transformer"])
    parts["transformer"] = kind.from_config(small.config, num_layers=40)
    return _saved(diffusers.HeliosPipeline(**parts), folder, SMALL)


def helios_pyramid(folder, *, distilled=False, gamma=0.3):
    """diffusers' own call fails on some processors at the released gamma, 1/3."""
    kind = diffusers.HeliosDMDScheduler if distilled else diffusers.HeliosScheduler
    parts = untrained_parts() | {
        "scheduler": kind(stages=3, stage_range=[0, 1 / 3, 2 / 3, 1], gamma=gamma)
    }
    pipeline = diffusers.HeliosPyramidPipeline(**parts, is_distilled=distilled)
    return _saved(pipeline, folder, {"width": 128, "height": 128, "max_sequence_length": 16})


def _picture_parts():
    torch.manual_seed(0)
    (tokenizer := untrained_parts()["tokenizer"]).model_max_length = 16
    text = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        shift_factor=0.1,
        **_NARROW,
    )
    return {"vae": vae, "text_encoder": CLIPTextModel(text), "tokenizer": tokenizer}


def flux(folder, kind=diffusers.FluxPipeline):
    parts = _picture_parts()
    text = T5Config(
        vocab_size=len(parts["tokenizer"]), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2
    )
    pipeline = kind(
        **parts,
        text_encoder_2=T5EncoderModel(text),
        tokenizer_2=parts["tokenizer"],
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        transformer=diffusers.FluxTransformer2DModel(
            in_channels=16,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=16,
            num_attention_heads=2,
            joint_attention_dim=16,
            pooled_projection_dim=16,
            axes_dims_rope=[4, 4, 8],
        ),
    )
    return _saved(pipeline, folder, SMALL)


def stable_diffusion(folder):
    pipeline = diffusers.StableDiffusionPipeline(
        **_picture_parts(),
        unet=diffusers.UNet2DConditionModel(
            sample_size=16,
            layers_per_block=1,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=16,
            attention_head_dim=2,
            **_NARROW,
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    return _saved(pipeline, folder, {"num_inference_steps": 4})


def lora(pipeline_folder, folder):
    import peft

    pipeline = diffusers.DiffusionPipeline.from_pretrained(pipeline_folder)
    pipeline.unet.add_adapter(
        peft.LoraConfig(r=2, target_modules=["to_q", "to_v"], init_lora_weights=False)
    )
    pipeline.save_lora_weights(
        folder, unet_lora_layers=peft.get_peft_model_state_dict(pipeline.unet)
    )
    return str(folder)
