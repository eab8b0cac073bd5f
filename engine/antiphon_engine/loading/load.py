"""Loads each model of the plan into its back end, downloading any that is not here."""

import dataclasses
import gc
import importlib.util
import json
import logging
import re
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from huggingface_hub.constants import HF_HUB_DISABLE_PROGRESS_BARS
from huggingface_hub.utils.tqdm import enable_progress_bars
from msgspec.structs import replace

from antiphon_engine.backends.asr.silero import Silero
from antiphon_engine.backends.asr.whisper import Whisper
from antiphon_engine.backends.asr.whisper_int8 import Int8Whisper
from antiphon_engine.backends.asr.whisper_torch import TorchWhisper
from antiphon_engine.backends.common import hardware, hub
from antiphon_engine.backends.common.load_errors import json_object, loading, require_vocabulary
from antiphon_engine.backends.llm.int8 import llama
from antiphon_engine.backends.llm.int8.chat import Int8Model
from antiphon_engine.backends.llm.local_chat import LocalModel
from antiphon_engine.backends.llm.vllm.chat import VllmModel
from antiphon_engine.backends.omni.checkpoint import has_talker, is_omni
from antiphon_engine.backends.omni.speakers import Speakers
from antiphon_engine.backends.omni.thinker import OmniModel
from antiphon_engine.backends.onnx import runtime
from antiphon_engine.backends.remote import connecting
from antiphon_engine.backends.remote.chat import RemoteModel
from antiphon_engine.backends.tts.kokoro import Kokoro
from antiphon_engine.backends.tts.piper import Piper
from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.backends.turn.smart_turn import SmartTurn, model_file
from antiphon_engine.backends.turn.turn_text import TurnText
from antiphon_engine.interfaces import Diffuser, LanguageModel, Models, Transcriber, Voice
from antiphon_engine.loading.downloads import fetch, without_hub_if_downloaded
from antiphon_engine.loading.language import (
    add_draft,
    choose_gate,
    load_config,
    load_language_model,
    load_small_model,
)
from antiphon_engine.loading.plan import (
    ModelPlan,
    ModelRole,
    by_role,
    choose_backend,
    choose_device,
    is_tuned,
    plan_models,
)
from antiphon_engine.scheduling.scheduler import Scheduler
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import TURN_MODEL, TURN_TEXT_MODEL, ModelOptions
from antiphon_protocol.process.presets import PRESETS
from antiphon_protocol.process.printable import one_line

_log = logging.getLogger(__name__)

_T = TypeVar("_T")
_CUTS_IN = "semantic_vad will cut in more often"
_WITHOUT = {
    "draft model": "Replies will be slower",
    "turn model": _CUTS_IN,
    "turn text model": _CUTS_IN,
}


def load_all(options: ModelOptions, scheduler: Scheduler) -> tuple[Models | None, Diffuser | None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not HF_HUB_DISABLE_PROGRESS_BARS:
        enable_progress_bars()  # for downloads only
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    hub.go_offline_if_cut_off(options)
    if options.device == "auto" and (cause := hardware.cuda_obstacle()):
        _log.warning("Running on the CPU, since %s.", cause)
    plan = plan_models(options)
    print(
        f"The preset is {options.preset}, on {hardware.describe(choose_device(options))}.",
        flush=True,
    )
    only_draws = not plan.in_role("model")
    if only_draws and options.diffusion:
        raise CommandError("--model is a diffusion model already, so leave out --diffusion.")
    diffuser = load_diffuser(plan, scheduler) if plan.in_role("diffusion model") else None
    with without_hub_if_downloaded(plan):
        models = None if only_draws else load_models(plan, scheduler)
    runtime.dismiss_torch_helpers()
    gc.collect()  # the float weights are in cycles
    gc.freeze()  # or each later collection walks the libraries' million objects
    runtime.release_free_memory()
    return models, diffuser


def reload_on_torch(options: ModelOptions, models: Models, scheduler: Scheduler) -> Models:
    """Replaces a vLLM that has ended, and any gate that it served."""
    chat_options = replace(by_role(options)[0], backend="torch")
    language = _LanguageLoader("model", chat_options, scheduler).load()
    gate = models.gate if models.vision else choose_gate(chat_options, language)
    return dataclasses.replace(models, language=language, gate=gate)


def load_diffuser(plan: ModelPlan, scheduler: Scheduler) -> Diffuser:
    if not importlib.util.find_spec("diffusers"):
        raise CommandError("A diffusion model needs: pip install '.[diffusion]'.")
    from antiphon_engine.backends.diffusion.diffuser import Pipeline
    from antiphon_engine.backends.diffusion.setup import set_up

    (model,) = plan.in_role("diffusion model")
    with loading(model.role, name := model.name):
        if name.endswith((".safetensors", ".ckpt")) or (
            Path(name).is_dir() and not hub.is_pipeline(name)
        ):
            raise ValueError("expected a folder with a model_index.json")
        pipeline = Pipeline(set_up(name, plan.options, choose_device(plan.options)), scheduler)
    _announce(model.role, name, plan.options.diffusion_device or plan.device, model.backend)
    return pipeline


def load_models(plan: ModelPlan, scheduler: Scheduler) -> Models:
    options, (asr,) = plan.options, plan.in_role("speech recogniser")
    chat_options, vision_options = by_role(options)
    chat = _LanguageLoader("model", chat_options, scheduler)
    eyes = vision_options and _LanguageLoader("vision model", vision_options, scheduler)
    summarizer = _connect_summarizer(options, scheduler)
    talks = chat.hears and has_talker(chat.config)
    with loading(asr.role, asr.name):
        kind = "whisper" if asr.backend == "remote" else load_config(asr.name, options).model_type
        if kind != "whisper":
            raise ValueError(f"it is a {kind} model, and --asr takes a Whisper")

    detector = Silero()  # first, so that its runs every 32 ms do not keep the shared pool awake
    if is_tuned(options) and not (chat.needs_torch or (eyes and eyes.needs_torch)):
        runtime.share_threads()
    with ThreadPoolExecutor(1) as beside:
        opening = None if talks and not options.tts_url else _start_voices(plan, scheduler, beside)
        # On a CPU the chat model's graphs open while the rest loads. It may fill a GPU, so is last.
        is_first = is_tuned(options) and not chat.needs_torch and asr.backend != "remote"
        language = chat.load() if is_first else None
        with loading(asr.role, asr.name):
            transcriber = load_transcriber(plan, scheduler)
        _announce(asr.role, asr.name, plan.device, asr.backend)
        voices = opening.result() if opening else None
    vision = eyes.load() if eyes else None
    language, seeing = language or chat.load(), eyes or chat
    drafts = {preset.draft_model for preset in PRESETS.values()}
    _load_optional(plan, "draft model", drafts, partial(add_draft, target=language))
    turn_model, turn_text_model = _load_turn_models(plan, language, scheduler)
    for loader, model in ((chat, language), (eyes, vision)):
        if loader and isinstance(model, Int8Model):
            with loading(loader.role, loader.options.model):
                model.network.finish_loading()
    with loading(seeing.role, seeing.options.model):
        if vision and not vision.sees:
            raise ValueError("it reads text only")
        gate = choose_gate(seeing.options, vision or language)
    if voices is None:
        assert isinstance(language, OmniModel)
        voices = Speakers(language)
    return Models(
        detector,
        transcriber,
        language,
        voices,
        gate,
        hears=chat.hears,
        vision=vision,
        hears_ahead=asr.backend != "remote",
        turn_model=turn_model,
        turn_text_model=turn_text_model,
        summarizer=summarizer,
    )


def _connect_summarizer(options: ModelOptions, scheduler: Scheduler) -> RemoteModel | None:
    url, key = options.summarizer_backend_url, options.summarizer_key
    if not (url or options.summarizer_model):
        return None
    if not url:
        url, key = options.remote_url, options.remote_key
    if not url:
        raise CommandError("--summarizer-model needs --summarizer-backend-url or --remote-url.")
    name = options.summarizer_model or ""
    as_eyes = replace(options, model=name, vision_url=url, vision_key=key, remote_args=None)
    try:
        model = connecting.connect_model(as_eyes, scheduler, for_vision=True)
    except CommandError as error:
        cause = str(error).replace("--vision-url", "--summarizer-backend-url")
        raise CommandError(re.sub(r"vision(?=-| server)", "summarizer", cause)) from None
    _announce("summarizer", model.name, None, "remote")
    return model


def _with_temperature(options: ModelOptions) -> ModelOptions:
    """Makes --temperature a field of each request to a remote server."""
    if options.temperature is None:
        return options
    fields = json_object(options.remote_args, "--remote-args")
    return replace(options, remote_args=json.dumps(fields | {"temperature": options.temperature}))


def _load_turn_models(
    plan: ModelPlan, language: LanguageModel, scheduler: Scheduler
) -> tuple[SmartTurn | None, TurnText | None]:
    def by_sound(name: str) -> SmartTurn:
        return SmartTurn(model_file(name), scheduler)

    def by_words(name: str) -> TurnText:
        draft = language.draft if isinstance(language, Int8Model) else None
        if draft and name == plan.options.draft_model:
            return TurnText(draft.network, draft.tokenizer, scheduler)
        return TurnText(*load_small_model(name), scheduler)

    return (
        _load_optional(plan, "turn model", {TURN_MODEL}, by_sound),
        _load_optional(plan, "turn text model", {TURN_TEXT_MODEL}, by_words),
    )


def _load_optional(
    plan: ModelPlan, role: ModelRole, defaults: set[str], load: Callable[[str], _T]
) -> _T | None:
    """Loads a model that calls can do without. Only one that the operator named must load."""
    for model in plan.in_role(role):
        try:
            with loading(role, model.name):
                loaded = load(model.name)
            _announce(role, model.name, "cpu", model.backend)
            return loaded
        except CommandError as error:
            if model.name not in defaults:
                raise
            _log.warning("%s, with no %s. %s", _WITHOUT[role], role, error)
    return None


class _LanguageLoader:
    """This refuses a chat or vision model that cannot run, before any wait. `load` comes later."""

    def __init__(self, role: ModelRole, options: ModelOptions, scheduler: Scheduler) -> None:
        self.role, self.options, self._scheduler = role, options, scheduler
        self._remote: RemoteModel | None = None
        self.config: Any = None
        self._device = choose_device(options)
        backend = choose_backend(options, self._device)
        with loading(role, options.model):
            if backend == "remote":
                for_vision = role == "vision model"
                self._remote = connecting.connect_model(
                    _with_temperature(options), scheduler, for_vision=for_vision
                )
            else:
                self.config = load_config(options.model, options)
            self.hears = self.config is not None and is_omni(self.config)
        is_int8 = backend == "torch" and llama.is_supported(self.config)
        self.needs_torch = not (self._remote or is_int8)

    def load(self) -> LocalModel | VllmModel | RemoteModel:
        with loading(self.role, self.options.model):
            model = self._remote or load_language_model(
                self.options, self._scheduler, is_last=self.role == "model"
            )
        name = self._remote.name if self._remote else self.options.model
        _announce(self.role, name, self._device, model.backend)
        return model


def _announce(role: ModelRole, name: str, device: str | None, backend: str) -> None:
    place = "another server" if backend == "remote" else f"{device}, with the {backend} back end"
    subject = f"The {role} {one_line(name)}".rstrip()
    print(f"{subject} runs on {place}.\n", end="", flush=True)  # one write, as two threads print


def _start_voices(plan: ModelPlan, scheduler: Scheduler, beside: Executor) -> Future[Voices]:
    """Finds the voices at once, so that a wrong name costs no wait, and loads them `beside`."""
    if plan.options.tts_url:
        voices = connecting.connect_voices(plan.options, scheduler)
        _announce("voice", ", ".join(voices.names), None, "remote")
        return beside.submit(lambda: voices)
    for voice in plan.in_role("voice"):
        with loading(voice.role, voice.name):
            fetch(voice, with_code=False)
    return beside.submit(load_voices, plan, scheduler)


def load_voices(plan: ModelPlan, scheduler: Scheduler) -> Voices:
    named: dict[str, Voice] = {}
    loaded: dict[str, Voice] = {}
    for voice in plan.in_role("voice"):
        with loading(voice.role, name := voice.name):
            if name not in loaded and voice.backend == "kokoro":
                loaded[name] = Kokoro(hub.kokoro_files(name), scheduler, plan.device)
            elif name not in loaded:
                loaded[name] = Piper(hub.voice_file(name), scheduler)
        _announce(voice.role, name, getattr(loaded[name], "device", "cpu"), voice.backend)
        alias = voice.alias or Path(name).stem
        if named.setdefault(alias, loaded[name]) is not loaded[name]:
            raise CommandError(f"Two voices are named '{alias}'; tell them apart with ALIAS=VOICE.")
        named.setdefault(Path(name).stem, loaded[name])
    return Voices(named)


def load_transcriber(plan: ModelPlan, scheduler: Scheduler) -> Transcriber:
    (asr,), device = plan.in_role("speech recogniser"), plan.device
    if asr.backend == "remote":
        return connecting.connect_transcriber(plan.options)
    dtype = torch.float16 if device == "cuda" else torch.float32
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        asr.name, dtype=dtype, **hardware.placement(device)
    )
    processor = transformers.WhisperProcessor.from_pretrained(asr.name)
    require_vocabulary(processor.tokenizer)
    network = Int8Whisper(model) if asr.backend == "int8" else TorchWhisper(model)
    # The models with a cut-down decoder, large-v3-turbo and Distil-Whisper, were trained only to
    # transcribe. They keep the token for translation, and take no notice of it.
    translates = model.config.decoder_layers >= model.config.encoder_layers
    generation = model.generation_config
    return Whisper(network, processor, generation, scheduler, device, translates=translates)
