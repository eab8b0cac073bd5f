"""Finds a model's files: in a folder, in the hub's cache, or by downloading them."""

from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError

_PIPER_VOICES = "rhasspy/piper-voices"
_PIPELINE_INDEX = "model_index.json"


def voice_file(voice: str) -> Path:
    """The .onnx file of a Piper voice; its settings lie beside it, with .json added."""
    if voice.endswith(".onnx"):
        return Path(voice)
    if voice.count("-") != 2:
        raise ValueError("expected a name such as en_US-ljspeech-medium, or an .onnx file")
    locale, speaker, quality = voice.split("-")
    name = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"
    _fetch(_PIPER_VOICES, f"{name}.json")
    return _fetch(_PIPER_VOICES, name)


def is_pipeline(name: str) -> bool:
    """Whether a model is one of diffusers', rather than of transformers'."""
    if Path(name).is_dir():
        return (Path(name) / _PIPELINE_INDEX).exists()
    try:
        if isinstance(huggingface_hub.try_to_load_from_cache(name, "config.json"), str):
            return False  # so that a start with no network does not wait for one
        _fetch(name, _PIPELINE_INDEX)
    except (OSError, ValueError, HfHubHTTPError, EntryNotFoundError):
        return False  # if it is neither, loading it says why
    return True


def _fetch(repository: str, name: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, local_files_only=True))
    except LocalEntryNotFoundError:
        return Path(huggingface_hub.hf_hub_download(repository, name))
