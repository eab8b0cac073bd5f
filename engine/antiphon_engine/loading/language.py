"""This module loads the language model into the fastest back end for it, and chooses its gate."""

import copy
import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.hardware import history_tokens
from antiphon_engine.backends.common.load_errors import cause_of, require_vocabulary
from antiphon_engine.backends.gates.joyvl import JoyGate
from antiphon_engine.backends.gates.mage import MageGate
from antiphon_engine.backends.gates.question import QuestionGate
from antiphon_engine.backends.llm.int8 import chat as int8
from antiphon_engine.backends.llm.int8 import llama
from antiphon_engine.backends.llm.int8.speculation import DRAFT_WINDOW, DraftModel
from antiphon_engine.backends.llm.local_chat import LocalModel
from antiphon_engine.backends.llm.mage import MageModel, is_mage, load_mage, require_packages
from antiphon_engine.backends.llm.paged import chat as paged
from antiphon_engine.backends.llm.transformers_chat import TransformersModel
from antiphon_engine.backends.llm.vllm import install
from antiphon_engine.backends.llm.vllm.arguments import shortage
from antiphon_engine.backends.llm.vllm.chat import VllmModel
from antiphon_engine.backends.omni.checkpoint import is_omni, load_omni, omni_prompter
from antiphon_engine.backends.omni.thinker import OmniModel
from antiphon_engine.backends.onnx.graph_cache import GraphCache
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.backends.remote.chat import RemoteModel
from antiphon_engine.interfaces import Gate, LanguageModel
from antiphon_engine.loading.plan import choose_backend, choose_device, is_tuned, may_fall_back
from antiphon_engine.scheduling.scheduler import Scheduler
from antiphon_protocol.process.options import ModelOptions

_log = logging.getLogger(__name__)

_INT8_BYTES = 1.2  # for a weight, with its share of the scales and the float16 embeddings
_LONGEST_WINDOW = {"cpu": 32_768, "cuda": 131_072}


class _NoVideo:
    def check_argument_for_proper_class(self, name: str, argument: Any) -> None:
        """Accept the `False` that is given so that transformers loads no video part."""


def load_processor(name: str, config: Any, *, trust_remote_code: bool = False) -> Any:
    known = transformers.PROCESSOR_MAPPING.get(type(config), None)
    if known and "video_processor" in known.get_attributes():
        kind: Any = type(known.__name__, (_NoVideo, known), {})
        processor = kind.from_pretrained(
            name, video_processor=False, trust_remote_code=trust_remote_code
        )
    else:
        processor = transformers.AutoProcessor.from_pretrained(
            name, trust_remote_code=trust_remote_code
        )
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False  # or one frame costs thirteen
    return processor


def load_language_model(
    options: ModelOptions, scheduler: Scheduler, *, is_last: bool = True
) -> LocalModel | VllmModel:
    name, device = options.model, choose_device(options)
    config = load_config(name, options)
    trust = {"trust_remote_code": options.trust_remote_code}
    mage = options.gate == "mage" or is_mage(config)
    if mage:
        require_packages(name)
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
    require_vocabulary(tokenizer)
    if options.chat_template:
        template = Path(options.chat_template).read_text(encoding="utf-8-sig")
    elif not (template := getattr(processor, "chat_template", None) or tokenizer.chat_template):
        raise ValueError("it has no chat template; give one with --chat-template")
    if isinstance(template, dict):
        template = template.get("tool_use") or template["default"]
    window = getattr(config.get_text_config(), "max_position_embeddings", None) or 2_048
    prompter = Prompter(tokenizer, template, min(window, _LONGEST_WINDOW[device]), sees=sees)
    history = history_tokens(options, config.get_text_config(), prompter.window, device)

    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    if choose_backend(options, device, needs_torch=mage or is_omni(config)) == "vllm":
        try:
            if cause := install.mismatch():
                raise ValueError(f"vLLM cannot run, as {cause}")
            is_sized = may_fall_back(options) and device == "cuda"
            if is_sized and (
                cause := shortage(options, _weight_bytes(auto, config, trust, device))
            ):
                raise ValueError(f"vLLM does not fit, as {cause}")
            return VllmModel(options, config, prompter, history, scheduler)
        except Exception as error:
            if not may_fall_back(options):
                raise
            _log.warning("Using torch in place of vLLM: %s.", cause_of(error, name))

    how = {"dtype": _precision(config, device), **trust}
    how |= {"attn_implementation": options.attn_impl} if options.attn_impl else {}
    how |= hardware.placement(device)
    kind: type[LocalModel]
    if is_omni(config):
        prompter = omni_prompter(config, tokenizer, template, prompter.window)
        kind, network = OmniModel, load_omni(name, how)
    elif mage:
        kind, network = MageModel, load_mage(options, how)
    elif is_tuned(options) and llama.is_supported(config):
        hardware.require_memory(_weight_count(auto, config, trust) * _INT8_BYTES, device)
        kind, network = int8.Int8Model, auto.from_pretrained(name, dtype="auto", **trust)
    else:
        hardware.require_memory(_weight_bytes(auto, config, trust, device), device)
        network = auto.from_pretrained(name, **how)
        kind = paged.PagedModel if not options.plain and paged.suits(network) else TransformersModel
    return kind(network, processor, prompter, history, scheduler, options, is_last)


def load_small_model(name: str) -> tuple[llama.Int8Llama, Any]:
    """Return the network and the tokenizer of a draft model or a turn text model."""
    config = transformers.AutoConfig.from_pretrained(name)
    if config.get_text_config() is not config or not llama.is_supported(config):
        raise ValueError("expected a text model of the Llama family")
    require_vocabulary(tokenizer := transformers.AutoTokenizer.from_pretrained(name))
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    graphs = GraphCache(name, llama.Int8Llama)
    network = llama.Int8Llama(model.model, model.lm_head, DRAFT_WINDOW, graphs)
    network.finish_loading()
    return network, tokenizer


def add_draft(name: str, target: LanguageModel) -> None:
    if not isinstance(target, int8.Int8Model):
        raise ValueError("--model does not run on the int8 path, which alone can check guesses")
    target.draft = DraftModel(*load_small_model(name), target.prompter.tokenizer)


def choose_gate(options: ModelOptions, model: LocalModel | VllmModel | RemoteModel) -> Gate | None:
    gate = _gate_for(options, model)
    if options.gate_prompt and not isinstance(gate, JoyGate):
        raise ValueError("it is no JoyVL checkpoint, so --gate-prompt would have no effect")
    return gate


def _gate_for(options: ModelOptions, model: LocalModel | VllmModel | RemoteModel) -> Gate | None:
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
    scorer: LanguageModel = model.for_gate() if isinstance(model, VllmModel) else model
    is_joyvl = "</silence>" in marks or "joyai-vl-interaction" in name.lower()
    if options.gate == "joyvl" or (options.gate == "auto" and is_joyvl):
        prompt = options.gate_prompt and Path(options.gate_prompt).read_text(encoding="utf-8-sig")
        return JoyGate(scorer, prompt and prompt.strip(), options.temperature)
    return QuestionGate(scorer)


def load_config(name: str, options: ModelOptions) -> Any:
    return transformers.AutoConfig.from_pretrained(
        name, trust_remote_code=options.trust_remote_code
    )


def _weight_count(auto: Any, config: Any, trust: dict[str, bool]) -> int:
    """Count a model's weights before any are downloaded."""
    with torch.device("meta"):
        return int(auto.from_config(copy.deepcopy(config), **trust).num_parameters())


def _weight_bytes(auto: Any, config: Any, trust: dict[str, bool], device: str) -> int:
    """Size a model's weights as they will be loaded. A quantised one's are not known, and are 0."""
    if getattr(config, "quantization_config", None):
        return 0
    return _weight_count(auto, config, trust) * _precision(config, device).itemsize


def _precision(config: Any, device: str) -> torch.dtype:
    # Most CPUs emulate bfloat16, and are several times slower in it.
    return hardware.half_precision(config) if device == "cuda" else torch.float32
