"""Finds a model's files: in a folder, in the hub's cache, or by downloading them."""

import contextlib
import glob
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError

from antiphon_protocol.process.options import ModelOptions

_log = logging.getLogger(__name__)

_PIPER_VOICES = "rhasspy/piper-voices"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_KOKORO_PARTS = ("onnx/model.onnx", "tokenizer.json")
_KOKORO_NAME = re.compile(r"([a-z])[fm]_[a-z0-9_]+")
# espeak's accent for the first letter of a Kokoro voice's name
_ACCENTS = {"a": "en-us", "b": "en", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}
_PIPELINE_INDEX = "model_index.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # as transformers prefers them
# Settings, vocabularies and templates; and an omni model's speakers.
_SMALL_FILE = re.compile(
    r"(?!.*\.index\.)[^/]+\.(json|jinja|txt|model|tiktoken)|additional_chat_templates/.+|spk_dict\.pt"
)
_HUB_SECONDS = (5, 30)  # to connect, and to answer


@dataclass(frozen=True)
class KokoroFiles:
    styles: Path
    graph: Path
    tokenizer: Path
    accent: str


def is_kokoro(voice: str) -> bool:
    return voice.endswith(".bin") or bool(_KOKORO_NAME.fullmatch(voice))


def kokoro_files(voice: str) -> KokoroFiles:
    letter = named[1] if (named := _KOKORO_NAME.fullmatch(Path(voice).stem)) else "a"
    if letter not in _ACCENTS:
        raise ValueError(f"a Kokoro voice's name must start with one of {', '.join(_ACCENTS)}")
    if voice.endswith(".bin"):
        styles = Path(voice).absolute()
        styles.stat()  # before a download of 300 MB
    else:
        styles = fetch_file(_KOKORO, f"voices/{voice}.bin")
    # A file may lie in a copy of the whole repository.
    graph, tokenizer = (
        near
        if (near := styles.parent.parent / name).exists() and styles.parent.name == "voices"
        else fetch_file(_KOKORO, name)
        for name in _KOKORO_PARTS
    )
    return KokoroFiles(styles, graph, tokenizer, _ACCENTS[letter])


def voice_file(voice: str) -> Path:
    """Returns the .onnx file of a Piper voice. Its settings lie beside it, with .json added."""
    if voice.endswith(".onnx"):
        return Path(voice)
    if voice.count("-") != 2:
        raise ValueError(
            "expected a name such as en_US-ljspeech-medium or af_heart, or an .onnx or .bin file"
        )
    locale, speaker, quality = voice.split("-")
    name = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"
    fetch_file(_PIPER_VOICES, f"{name}.json")
    return fetch_file(_PIPER_VOICES, name)


def is_pipeline(name: str) -> bool:
    """Returns whether a model is one of diffusers', rather than of transformers'."""
    if Path(name).is_dir():
        return (Path(name) / _PIPELINE_INDEX).exists()
    try:
        if isinstance(huggingface_hub.try_to_load_from_cache(name, "config.json"), str):
            return False  # so that a start with no network does not wait for one
        fetch_file(name, _PIPELINE_INDEX)
    except (OSError, ValueError, HfHubHTTPError, EntryNotFoundError):
        return False  # if it is neither, loading it says why
    return True


def model_folder(name: str, *, with_code: bool = False) -> Path:
    """Fetches what transformers reads of a model: its weights in one format, and small files."""
    if Path(name).is_dir():
        return Path(name)
    names = _listing(name)
    if with_code and any(each.endswith(".py") for each in names):
        return _snapshot(name, names)  # its code may open any of them
    wanted = [each for each in names if _SMALL_FILE.fullmatch(each)]
    for weights in _WEIGHTS:
        if weights in names:
            return _snapshot(name, [*wanted, weights])
        if (index := f"{weights}.index.json") in names:
            shards = json.loads((_snapshot(name, [index]) / index).read_bytes())["weight_map"]
            return _snapshot(name, [*wanted, *set(shards.values())])
    raise ValueError("it has no weights in transformers' format")


def adapter_file(adapter: str) -> str:
    """Returns a LoRA adapter's path, since diffusers cannot find one by name without the hub."""
    if Path(adapter).exists():
        return adapter
    names = [
        name
        for name in _listing(adapter)
        if name.endswith((".safetensors", ".bin"))
        and not re.search("checkpoint|optimizer|scheduler", name)
    ]
    if not names:
        raise ValueError("it has no weights")
    best = min(names, key=lambda n: (n.endswith(".bin"), "pytorch_lora_weights" not in n, n))
    return str(_snapshot(adapter, [best]) / best)


def adapter_folder(adapter: str) -> Path:
    """Returns the folder of a language model's LoRA adapter."""
    return Path(adapter if Path(adapter).is_dir() else huggingface_hub.snapshot_download(adapter))


@contextlib.contextmanager
def offline() -> Iterator[None]:
    constants = huggingface_hub.constants
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def go_offline_if_cut_off(options: ModelOptions) -> None:
    """Goes offline if the hub is away, or the libraries would retry each file many times."""
    adapters = [entry.rpartition("=")[2] for entry in options.diffusion_lora + options.lora]
    own = [not options.remote_url and options.model, not options.asr_url and options.asr]
    own.append(not options.vision_url and options.vision_model)
    helpers = options.draft_model, options.turn_model, options.turn_text_model
    own += [name for name in helpers if name != "none"]
    names = [*own, options.diffusion, *adapters]
    if huggingface_hub.is_offline_mode() or all(Path(name).exists() for name in names if name):
        return
    try:
        hub = huggingface_hub.constants.ENDPOINT
        answer = huggingface_hub.get_session().head(hub, timeout=_HUB_SECONDS)  # type: ignore[arg-type]
        if not answer.is_server_error:
            return
        cause = f"status {answer.status_code}"
    except Exception as error:  # which HTTP library raises it depends on the hub client's version
        cause = type(error).__name__
    _log.warning("The model hub does not answer (%s), so only downloaded models can load", cause)
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    os.environ["HF_HUB_OFFLINE"] = "1"  # for child processes


def _listing(repository: str) -> list[str]:
    if huggingface_hub.is_offline_mode():
        return [file.path for file in huggingface_hub.get_cached_repo_tree(repository)]
    return huggingface_hub.list_repo_files(repository)


def _snapshot(repository: str, names: Iterable[str]) -> Path:
    patterns = [glob.escape(name) for name in names]
    return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))


def fetch_file(repository: str, name: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, local_files_only=True))
    except LocalEntryNotFoundError:
        return Path(huggingface_hub.hf_hub_download(repository, name))
