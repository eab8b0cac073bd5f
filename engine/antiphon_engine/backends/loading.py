"""Downloads and loads the models, and picks the fastest back end that knows each."""

import contextlib
import gc
import importlib.util
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import (
    GatedRepoError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils.tqdm import enable_progress_bars
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from antiphon_engine.backends import cuda, files, runtime
from antiphon_engine.backends.files import is_pipeline
from antiphon_engine.backends.kokoro import Kokoro
from antiphon_engine.backends.choice import choose_backend
from antiphon_engine.backends.mage import MageModel, is_mage, load_mage
from antiphon_engine.backends.omni.checkpoint import has_talker, is_omni, load_omni, omni_prompter
from antiphon_engine.backends.omni.speakers import Speakers
from antiphon_engine.backends.omni.thinker import OmniModel
from antiphon_engine.backends.packed import chat as packed
from antiphon_engine.backends.packed.whisper import PackedWhisper
from antiphon_engine.backends.paged import chat as paged
from antiphon_engine.backends.piper import Piper
from antiphon_engine.backends.plain_chat import PlainModel
from antiphon_engine.backends.processor import load_processor
from antiphon_engine.backends.prompt import Prompter
from antiphon_engine.backends.remote import connecting
from antiphon_engine.backends.remote.chat import RemoteModel
from antiphon_engine.backends.silero import Silero
from antiphon_engine.backends.torch_whisper import TorchWhisper
from antiphon_engine.backends.vllm.chat import VllmModel
from antiphon_engine.backends.vllm.starting import start_vllm
from antiphon_engine.backends.whisper import Whisper
from antiphon_engine.gates.joyvl import JoyGate
from antiphon_engine.gates.mage import MageGate
from antiphon_engine.gates.question import QuestionGate
from antiphon_engine.models import Diffuser, Gate, LanguageModel, Models, Transcriber, Voice
from antiphon_engine.scheduler import Scheduler
from antiphon_engine.voices import Voices
from antiphon_protocol.errors import CommandError
from antiphon_protocol.options import ModelOptions

_LONGEST_WINDOW = {"cpu": 32_768, "cuda": 131_072}
_HISTORY_TOKENS = {"cpu": 1_024, "cuda": 16_384}  # attention's cost grows with the context


def load_all(options: ModelOptions, scheduler: Scheduler) -> tuple[Models | None, Diffuser | None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    enable_progress_bars()  # for downloads only
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    files.go_offline_if_cut_off(options)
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
        raise CommandError("A diffusion model needs: pip install 'antiphon[diffusion]'.")
    from antiphon_engine.backends.diffusion.diffuser import Pipeline
    from antiphon_engine.backends.diffusion.setup import set_up

    with _loading("diffusion model", name):
        if name.endswith((".safetensors", ".ckpt")) or (
            Path(name).is_dir() and not is_pipeline(name)
        ):
            raise ValueError("expected a folder with a model_index.json")
        return Pipeline(set_up(name, options, _device(options)), scheduler)


def load_models(options: ModelOptions, scheduler: Scheduler) -> Models:
    backend, remote = choose_backend(options, _device(options)), None
    with _loading("model", options.model):
        if backend == "remote":
            remote, config = connecting.connect_model(options, scheduler), None
        else:
            config = _config(options.model, options)
    is_packed = backend == "remote" or (backend == "torch" and packed.is_supported(config))
    with _loading("speech recogniser", options.asr):
        if not options.asr_url and (kind := _config(options.asr, options).model_type) != "whisper":
            raise ValueError(f"it is a {kind} model, and --asr takes a Whisper")

    detector = Silero()  # first, so that its runs every 32 ms do not keep the shared pool awake
    if _is_tuned(options) and is_packed:
        runtime.share_threads()
    if options.tts_url:
        voices = connecting.connect_voices(options, scheduler)
    else:
        voices = None if has_talker(config) else _load_voices(options.voice, scheduler)
    with _loading("speech recogniser", options.asr):
        transcriber = load_transcriber(options, scheduler)
    with _loading("model", options.model):
        language = remote or load_language_model(options, scheduler)
        gate = choose_gate(options, language)
        if voices is None:
            assert isinstance(language, OmniModel)
            voices = Speakers(language)
    return Models(detector, transcriber, language, voices, gate, hears=is_omni(config))


def choose_gate(
    options: ModelOptions, model: LocalModel | RemoteModel
) -> Gate | None:
    if isinstance(model, MageModel):
        if options.gate not in ("auto", "mage"):
            raise ValueError(f"it has a gate of its own, and cannot use --gate {options.gate}")
        return MageGate(model, options.window_size)
    if not model.sees:
        if options.gate != "auto":
            raise ValueError("it reads text only, and --gate needs a vision model")
        return None
    if isinstance(model, RemoteModel):
        name, marks = model.name, {}
    else:
        name, marks = options.model, model.prompter.tokenizer.get_added_vocab()
    judge: LanguageModel = model.for_gate() if isinstance(model, VllmModel) else model
    is_joyvl = "</silence>" in marks or "joyai-vl-interaction" in name.lower()
    if options.gate == "joyvl" or (options.gate == "auto" and is_joyvl):
        return JoyGate(judge)
    return QuestionGate(judge)


def _load_voices(entries: list[str], scheduler: Scheduler) -> Voices:
    named: dict[str, Voice] = {}
    loaded: dict[str, Voice] = {}
    for entry in entries:
        alias, _, voice = entry.rpartition("=")
        with _loading("voice", voice):
            if voice not in loaded and files.is_kokoro(voice):
                loaded[voice] = Kokoro(files.kokoro_files(voice), scheduler)
            elif voice not in loaded:
                loaded[voice] = Piper(files.voice_file(voice), scheduler)
        name = alias or Path(voice).stem
        if named.setdefault(name, loaded[voice]) is not loaded[voice]:
            raise CommandError(f"Two voices are named '{name}'; tell them apart with ALIAS=VOICE.")
        named.setdefault(Path(voice).stem, loaded[voice])
    return Voices(named)


def load_transcriber(options: ModelOptions, scheduler: Scheduler) -> Transcriber:
    if options.asr_url:
        return connecting.connect_transcriber(options)
    device = _device(options)
    dtype = torch.float16 if device == "cuda" else torch.float32
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.asr, dtype=dtype)
    processor = transformers.WhisperProcessor.from_pretrained(options.asr)
    network = PackedWhisper(model) if _is_tuned(options) else TorchWhisper(model.to(device))
    return Whisper(network, processor, model.generation_config, scheduler, device)


def load_language_model(
    options: ModelOptions, scheduler: Scheduler
) -> LocalModel:
    name, device, config = options.model, _device(options), _config(options.model, options)
    trust = {"trust_remote_code": options.trust_remote_code}
    mage = options.gate == "mage" or is_mage(config)
    sees = (
        mage
        or is_omni(config)
        or config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        or ("AutoModelForImageTextToText" in getattr(config, "auto_map", {}))
    )
    processor = load_processor(name, config, **trust) if sees else None
    tokenizer = (
        processor.tokenizer
        if processor
        else transformers.AutoTokenizer.from_pretrained(name, **trust)
    )
    if options.chat_template:
        template = Path(options.chat_template).read_text(encoding="utf-8-sig")
    elif not (template := getattr(processor, "chat_template", None) or tokenizer.chat_template):
        raise ValueError("it has no chat template; give one with --chat-template")
    if isinstance(template, dict):
        template = template.get("tool_use") or template["default"]
    window = getattr(config.get_text_config(), "max_position_embeddings", None) or 2_048
    prompter = Prompter(tokenizer, template, min(window, _LONGEST_WINDOW[device]), sees=sees)
    history = options.history_tokens or min(_HISTORY_TOKENS[device], window // 2)

    if choose_backend(options, device, needs_torch=mage or is_omni(config)) == "vllm":
        return start_vllm(options, config, prompter, history, scheduler)

    how = {"dtype": _precision(config, device), **trust}
    how |= {"attn_implementation": options.attn_impl} if options.attn_impl else {}
    if is_omni(config):
        prompter = omni_prompter(config, tokenizer, template, prompter.window)
        return OmniModel(load_omni(name, how).to(device), processor, prompter, history, scheduler)
    if mage:
        model = load_mage(options, how).to(device)
        return MageModel(model, processor, prompter, history, scheduler, options)
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    if _is_tuned(options) and packed.is_supported(config):
        model = auto.from_pretrained(name, dtype="auto", **trust)
        return packed.PackedModel(model, processor, prompter, history, scheduler)
    model = auto.from_pretrained(name, **how).to(device)
    if not options.plain and paged.suits(model):
        return paged.PagedModel(model, processor, prompter, history, scheduler, options)
    return PlainModel(model, processor, prompter, history, scheduler)


def _config(name: str, options: ModelOptions) -> Any:
    return transformers.AutoConfig.from_pretrained(
        name, trust_remote_code=options.trust_remote_code
    )


def _device(options: ModelOptions) -> str:
    if options.device == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if options.device == "cuda":
        raise CommandError("Cannot use --device cuda: torch finds no CUDA device.")
    return "cpu"


def _precision(config: Any, device: str) -> torch.dtype:
    # Most CPUs emulate bfloat16, and are several times slower in it.
    return cuda.half_precision(config) if device == "cuda" else torch.float32


def _is_tuned(options: ModelOptions) -> bool:
    return _device(options) == "cpu" and not options.plain


@contextlib.contextmanager
def _loading(kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except CommandError:
        raise
    except Exception as error:
        raise CommandError(f"Cannot load the {kind} '{name}': {cause(error, name)}.") from error


def cause(error: Exception, name: str) -> str:
    text = str(error).strip()
    if "trust_remote_code" in text:
        return "it comes with Python code, which runs only with --trust-remote-code"
    origin = error.__cause__ or error  # transformers wraps the hub's errors
    if isinstance(origin, GatedRepoError):
        return "it is gated; accept its terms on the hub, and set HF_TOKEN"
    if isinstance(origin, RepositoryNotFoundError | RemoteEntryNotFoundError):
        return "the hub has nothing by that name"
    if any(isinstance(each, LocalEntryNotFoundError) for each in (error, origin)):
        return "it has not been downloaded, and the hub is out of reach or refuses it"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if "repo id" in text.lower() and not Path(name).exists():
        return "there is no such folder"
    return text.partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__
