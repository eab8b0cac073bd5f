"""The parts of a very small Helios pipeline, before any training.

The VAE shrinks a side 16 times and the transformer takes 2 by 2 patches, so a video's width and
height must be multiples of 32.
"""

from typing import Any

import torch
from diffusers import AutoencoderKLWan, HeliosScheduler, HeliosTransformer3DModel
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

from .words import COLOURS, FILLERS, SHAPES

LATENT_CHANNELS = 8
TEXT_WIDTH = 32
PATCH = 4


def untrained_parts(seed: int = 0) -> dict[str, Any]:
    """The arguments of `HeliosPipeline`, with random weights."""
    tokenizer = _tokenizer()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return {
            "tokenizer": tokenizer,
            "text_encoder": _text_encoder(len(tokenizer)).eval(),
            "vae": _vae().eval(),
            "scheduler": _scheduler(),
            "transformer": _transformer().eval(),
        }


def _tokenizer() -> Any:
    shape_names = [name for names in SHAPES.values() for name in names]
    words = ["<pad>", "<s>", "<unk>", *COLOURS, *shape_names, *FILLERS]
    ids = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\W_]+"), behavior="removed")
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", ids["<s>"])]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", bos_token="<s>", unk_token="<unk>"
    )


def _text_encoder(vocabulary_size: int) -> Any:
    return UMT5EncoderModel(
        UMT5Config(
            vocab_size=vocabulary_size,
            d_model=TEXT_WIDTH,
            d_kv=8,
            d_ff=64,
            num_layers=1,
            num_heads=4,
            dropout_rate=0.0,
        )
    )


def _vae() -> Any:
    return AutoencoderKLWan(
        base_dim=16,
        decoder_base_dim=24,
        z_dim=LATENT_CHANNELS,
        dim_mult=[1, 1, 1],
        num_res_blocks=0,
        temperal_downsample=[True, True],
        # Not 0 and 1, so that code which forgets to undo them gives another picture.
        latents_mean=[0.1] * LATENT_CHANNELS,
        latents_std=[1.5] * LATENT_CHANNELS,
        in_channels=3 * PATCH**2,
        out_channels=3 * PATCH**2,
        patch_size=PATCH,
        scale_factor_spatial=4 * PATCH,
    )


def _scheduler() -> Any:
    # Predicting the clean sample spares a narrow transformer from carrying the noise through.
    return HeliosScheduler(
        stages=1, stage_range=[0, 1], prediction_type="sample", use_dynamic_shifting=True
    )


def _transformer() -> Any:
    return HeliosTransformer3DModel(
        num_attention_heads=4,
        attention_head_dim=16,
        in_channels=LATENT_CHANNELS,
        out_channels=LATENT_CHANNELS,
        text_dim=TEXT_WIDTH,
        freq_dim=32,
        ffn_dim=192,
        num_layers=3,
        rope_dim=(8, 4, 4),
        rope_theta=20.0,  # the default's slow waves cannot tell so few positions apart
    )
