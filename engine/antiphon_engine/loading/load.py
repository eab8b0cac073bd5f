"""Downloads and loads every loop's model."""

import gc
import importlib.util
import logging
from pathlib import Path

import torch
import transformers
from huggingface_hub.constants import HF_HUB_DISABLE_PROGRESS_BARS
from huggingface_hub.utils.tqdm import enable_progress_bars

from antiphon_engine.backends.asr.silero import Silero
from antiphon_engine.backends.asr.whisper import Whisper
from antiphon_engine.backends.asr.whisper_int8 import Int8Whisper
from antiphon_engine.backends.asr.whisper_torch import TorchWhisper
from antiphon_engine.backends.common import hub
from antiphon_engine.backends.common.hub import is_pipeline
from antiphon_engine.backends.common.load_errors import loading, require_vocabulary
from antiphon_engine.backends.llm.int8 import chat as int8
from antiphon_engine.backends.omni.checkpoint import has_talker, is_omni
from antiphon_engine.backends.omni.speakers import Speakers
from antiphon_engine.backends.omni.thinker import OmniModel
from antiphon_engine.backends.onnx import runtime
from antiphon_engine.backends.remote import connecting
from antiphon_engine.backends.tts.kokoro import Kokoro
from antiphon_engine.backends.tts.piper import Piper
from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.interfaces import Diffuser, Models, Transcriber, Voice
from antiphon_engine.loading.language import choose_gate, load_config, load_language_model
from antiphon_engine.loading.plan import choose_backend, choose_device, is_tuned
from antiphon_engine.scheduling.scheduler import Scheduler
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions


def load_all(options: ModelOptions, scheduler: Scheduler) -> tuple[Models | None, Diffuser | None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not HF_HUB_DISABLE_PROGRESS_BARS:
        enable_progress_bars()  # for downloads only
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    hub.go_offline_if_cut_off(options)
    only_draws = not options.remote_url and is_pipeline(options.model)
    if only_draws and options.diffusion:
        raise CommandError("--model is a diffusion model already, so leave out --diffusion.")
    name = options.model if only_draws else options.diffusion
    diffuser = load_diffuser(name, options, scheduler) if name else None
    models = None if only_draws else load_models(options, scheduler)
    runtime.dismiss_torch_helpers()
    gc.collect()  # the float weights are in cycles
    gc.freeze()  # or a full collection stalls a turn, walking the libraries' million objects
    return models, diffuser


def load_diffuser(name: str, options: ModelOptions, scheduler: Scheduler) -> Diffuser:
    if not importlib.util.find_spec("diffusers"):
        raise CommandError("A diffusion model needs: pip install '.[diffusion]'.")
    from antiphon_engine.backends.diffusion.diffuser import Pipeline
    from antiphon_engine.backends.diffusion.setup import set_up

    with loading("diffusion model", name):
        if name.endswith((".safetensors", ".ckpt")) or (
            Path(name).is_dir() and not is_pipeline(name)
        ):
            raise ValueError("expected a folder with a model_index.json")
        return Pipeline(set_up(name, options, choose_device(options)), scheduler)


def load_models(options: ModelOptions, scheduler: Scheduler) -> Models:
    backend, remote = choose_backend(options, choose_device(options)), None
    with loading("model", options.model):
        if backend == "remote":
            remote, config = connecting.connect_model(options, scheduler), None
        else:
            config = load_config(options.model, options)
        hears, talks = (False, False) if remote else (is_omni(config), has_talker(config))
    is_int8 = backend == "remote" or (backend == "torch" and int8.is_supported(config))
    with loading("speech recogniser", options.asr):
        if (
            not options.asr_url
            and (kind := load_config(options.asr, options).model_type) != "whisper"
        ):
            raise ValueError(f"it is a {kind} model, and --asr takes a Whisper")

    detector = Silero()  # first, so that its runs every 32 ms do not keep the shared pool awake
    if is_tuned(options) and is_int8:
        runtime.share_threads()
    voices: Voices | None
    if options.tts_url:
        voices = connecting.connect_voices(options, scheduler)
    else:
        voices = None if talks else load_voices(options.voice, scheduler)
    with loading("speech recogniser", options.asr):
        transcriber = load_transcriber(options, scheduler)
    with loading("model", options.model):
        language = remote or load_language_model(options, scheduler)
        gate = choose_gate(options, language)
        if voices is None:
            assert isinstance(language, OmniModel)
            voices = Speakers(language)
    return Models(detector, transcriber, language, voices, gate, hears=hears)


def load_voices(entries: list[str], scheduler: Scheduler) -> Voices:
    named: dict[str, Voice] = {}
    loaded: dict[str, Voice] = {}
    for entry in entries:
        alias, _, voice = entry.rpartition("=")
        with loading("voice", voice):
            if voice not in loaded and hub.is_kokoro(voice):
                loaded[voice] = Kokoro(hub.kokoro_files(voice), scheduler)
            elif voice not in loaded:
                loaded[voice] = Piper(hub.voice_file(voice), scheduler)
        name = alias or Path(voice).stem
        if named.setdefault(name, loaded[voice]) is not loaded[voice]:
            raise CommandError(f"Two voices are named '{name}'; tell them apart with ALIAS=VOICE.")
        named.setdefault(Path(voice).stem, loaded[voice])
    return Voices(named)


def load_transcriber(options: ModelOptions, scheduler: Scheduler) -> Transcriber:
    if options.asr_url:
        return connecting.connect_transcriber(options)
    device = choose_device(options)
    dtype = torch.float16 if device == "cuda" else torch.float32
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.asr, dtype=dtype)
    processor = transformers.WhisperProcessor.from_pretrained(options.asr)
    require_vocabulary(processor.tokenizer)
    network = Int8Whisper(model) if is_tuned(options) else TorchWhisper(model.to(device))
    return Whisper(network, processor, model.generation_config, scheduler, device)
