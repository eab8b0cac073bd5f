"""Defines a subcommand, and the options that the gateway and the engine share.

Each field of an options struct is a flag, an `ANTIPHON_*` variable and a config key.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from antiphon_protocol import limits
from antiphon_protocol.decoding import HIGHEST_TEMPERATURE
from antiphon_protocol.process.presets import PRESETS


@dataclass(frozen=True)
class Subcommand:
    """A package declares a subcommand in a module that is quick to import, as --help loads all."""

    summary: str
    options: tuple[type[Struct], ...]
    run: Callable[..., None]  # takes one of each of `options`


def about(description: str, **bounds: Any) -> Meta:
    return Meta(description=description, **bounds)


def with_aliases(description: str, *aliases: str, **bounds: Any) -> Meta:
    """Describes a flag that another server has under another name."""
    return Meta(description=description, extra={"aliases": aliases}, **bounds)


def needing(other: str, description: str, **bounds: Any) -> Meta:
    """Describes a flag that does nothing without another option, given as NAME or as NAME=VALUE."""
    return Meta(description=description, extra={"needs": other}, **bounds)


def unless(other: str, description: str) -> Meta:
    """Describes a flag that does nothing with another option."""
    return Meta(description=description, extra={"unless": other})


def positional(description: str) -> Meta:
    return Meta(description=description, extra={"positional": True})


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


TURN_MODEL, TURN_TEXT_MODEL = "smart-turn-v3.2-cpu", "HuggingFaceTB/SmolLM2-135M-Instruct"
DRAIN_SECONDS = 30.0
DrainTimeout = Annotated[
    float, about("seconds that calls are given after SIGTERM", ge=0, le=86_400)
]
LinkKeysFile = Annotated[str | None, about("for a tcp:// link: a file from `antiphon keys`")]
ServerUrl = Annotated[str, about("the server, as ws://, wss://, http:// or https://")]
# A server's list of keys, in a file or a variable that both read, gives a client its first.
ClientKey = Annotated[str | None, Meta(description="the server's API key", extra={"first": True})]


class ModelOptions(Struct, kw_only=True):
    preset: Annotated[
        Literal["auto", "small", "cpu", "8gb", "12gb", "16gb", "24gb", "80gb"],
        about("the hardware for which to choose the models that are not named"),
    ] = "auto"
    model: Annotated[
        str,
        with_aliases(
            "a chat, vision-chat or diffusion model: a hub name or a folder", "--main-model"
        ),
    ] = ""
    vision_model: Annotated[
        str, about("a vision-chat model that sees for --model: a hub name or a folder")
    ] = ""
    draft_model: Annotated[
        str, unless("remote_url", "a small model whose guesses speed int8 up; or none")
    ] = ""
    asr: Annotated[str, about("a Whisper model: a hub name or a folder")] = ""
    turn_model: Annotated[
        str, about("for semantic_vad, a Smart Turn model: a name or an .onnx file; or none")
    ] = TURN_MODEL
    turn_text_model: Annotated[
        str, about("for semantic_vad, a small Llama-family model that reads the words; or none")
    ] = TURN_TEXT_MODEL
    voice: Annotated[
        list[str],
        about("Piper or Kokoro voices, by name or file; ALIAS=VOICE names one"),
    ] = []
    temperature: Annotated[
        Annotated[float, Meta(ge=0, le=HIGHEST_TEMPERATURE)] | None,
        about("for requests that give none (default: the preset's or the model's)"),
    ] = None
    chat_template: Annotated[str | None, about("a Jinja file to use in place of the model's")] = (
        None
    )
    trust_remote_code: Annotated[bool, about("run Python code that comes with the model")] = False
    device: Annotated[Literal["auto", "cpu", "cuda"], about("where the torch models run")] = "auto"
    plain: Annotated[bool, about("use plain transformers, not the int8 path")] = False
    no_cuda_graphs: Annotated[bool, about("decode on a GPU without capturing graphs")] = False
    history_tokens: Annotated[
        Annotated[int, Meta(ge=64)] | None,
        about("tokens of conversation kept before the oldest are summarised"),
    ] = None
    prefix_cache_mib: Annotated[
        int, about("memory in which each local model keeps prompts for later sessions", ge=0)
    ] = 384
    attn_impl: Annotated[
        Literal["sdpa", "flash_attention_2", "eager"] | None,
        about("the attention of a model that transformers runs: sdpa, flash_attention_2 or eager"),
    ] = None
    gate: Annotated[
        Literal["auto", "question", "joyvl", "mage"], about("how the model decides when to speak")
    ] = "auto"
    gate_prompt: Annotated[
        str | None, about("a text file to use as a JoyVL gate's system prompt")
    ] = None
    window_size: Annotated[
        int, about("clips that a Mage-VL gate looks at together", ge=1, le=limits.WATCH_WINDOW)
    ] = 4
    video_backend: Annotated[Literal["frames", "codec"], about("how Mage-VL reads a clip")] = (
        "frames"
    )
    num_frames: Annotated[int, about("the most frames that Mage-VL takes from a clip", ge=1)] = 8
    target_fps: Annotated[float, about("frames a second that Mage-VL takes", gt=0)] = 1.0
    engine_sessions: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        about("how many calls one engine holds (default: by its cache, or a turn's cost)"),
    ] = None
    warmup_frames: Annotated[
        int,
        about("camera frames in the warm-up; -1 skips all of it", ge=-1, le=limits.WATCH_WINDOW),
    ] = 1

    backend: Annotated[
        Literal["auto", "torch", "vllm", "remote"], about("what runs the language model")
    ] = "auto"
    remote_url: Annotated[str | None, about("an OpenAI-compatible server that generates")] = None
    remote_key: Annotated[str | None, needing("remote_url", "its API key")] = None
    remote_args: Annotated[
        str | None, about('fields for its every request, as JSON: {"temperature": 0.6}')
    ] = None
    vision_url: Annotated[str | None, about("an OpenAI-compatible server that sees")] = None
    vision_key: Annotated[str | None, needing("vision_url", "its API key")] = None
    summarizer_backend_url: Annotated[
        str | None, about("an OpenAI-compatible server that sees, and writes a watch's notes")
    ] = None
    summarizer_key: Annotated[str | None, needing("summarizer_backend_url", "its API key")] = None
    summarizer_model: Annotated[
        str | None, about("its model; alone, another model of the server at --remote-url")
    ] = None
    asr_url: Annotated[str | None, about("an OpenAI-compatible server that transcribes")] = None
    asr_key: Annotated[str | None, needing("asr_url", "its API key")] = None
    tts_url: Annotated[str | None, about("an OpenAI-compatible server that speaks")] = None
    tts_key: Annotated[str | None, needing("tts_url", "its API key")] = None
    tts_model: Annotated[str | None, needing("tts_url", "its model")] = None
    remote_timeout: Annotated[
        float, about("seconds for which any of those servers may be silent", gt=0)
    ] = 60.0

    lora: Annotated[
        list[str],
        with_aliases(
            "vLLM's LoRA adapters; as reply=ADAPTER or gate=ADAPTER, for that job only; "
            "as NAME=ADAPTER, for requests whose model is NAME",
            "--lora-modules",
        ),
    ] = []
    tensor_parallel_size: Annotated[
        Annotated[int, Meta(ge=1)] | None, about("GPUs that vLLM splits each layer over")
    ] = None
    pipeline_parallel_size: Annotated[
        Annotated[int, Meta(ge=1)] | None, about("stages that vLLM deals the layers into")
    ] = None
    gpu_memory_utilization: Annotated[
        Annotated[float, Meta(gt=0, le=1)] | None,
        about("vLLM's share of each GPU; by default, what the other models leave"),
    ] = None
    vllm_args: Annotated[
        str | None, about('its other engine arguments, as JSON: {"max_model_len": 16384}')
    ] = None

    diffusion: Annotated[str | None, about("a diffusers pipeline: a hub name or a folder")] = None
    diffusion_device: Annotated[
        str | None, about("its own device, such as cuda:1; balanced spreads it over every GPU")
    ] = None
    diffusion_lora: Annotated[
        list[str], about("its LoRA adapters; as NAME=ADAPTER, only for requests that name one")
    ] = []
    default_sampling_params: Annotated[
        str | None, about('defaults for its calls, as JSON: {"num_inference_steps": 4}')
    ] = None
    max_generated_image_size: Annotated[int, about("the most pixels in a picture", ge=1)] = 2048**2
    usp: Annotated[
        int, with_aliases("GPUs that share each of its passes by head", "--ulysses-degree", ge=1)
    ] = 1
    ring: Annotated[
        int, with_aliases("GPUs that share each of its passes in a ring", "--ring-degree", ge=1)
    ] = 1
    enable_cpu_offload: Annotated[bool, about("keep only its running part on the GPU")] = False
    enable_sequential_cpu_offload: Annotated[bool, about("or only its running layer")] = False
    vae_use_slicing: Annotated[bool, about("decode a batch one picture at a time")] = False
    vae_use_tiling: Annotated[bool, about("decode a picture in tiles")] = False
    cache_backend: Annotated[
        str | None, about("one of diffusers' caches, such as FirstBlockCache")
    ] = None
    cache_config: Annotated[
        str | None, needing("cache_backend", "that cache's arguments, as JSON")
    ] = None

    def __post_init__(self) -> None:
        # The engine settles "auto", by its own GPU. Another server has its own models.
        if preset := PRESETS.get(self.preset):
            if not (self.model or self.remote_url):  # these suit only the preset's own chat model
                self.vision_model = self.vision_model or (
                    "" if self.vision_url else preset.vision_model
                )
                self.draft_model = self.draft_model or preset.draft_model
                self.temperature = (
                    preset.temperature if self.temperature is None else self.temperature
                )
            self.model = self.model or ("" if self.remote_url else preset.model)
            self.asr = self.asr or ("" if self.asr_url else preset.asr)
            self.voice = self.voice or ([] if self.tts_url else list(preset.voices))


class EngineOptions(ModelOptions, kw_only=True):
    bind: Annotated[str, about("where gateways connect: ipc://PATH or tcp://ADDRESS:PORT")]
    link_keys: LinkKeysFile = None
    drain_timeout: DrainTimeout = DRAIN_SECONDS


class LogOptions(Struct, kw_only=True):
    log_format: Annotated[Literal["text", "json"], about("the form of each log line")] = "text"
    log_level: Annotated[
        Literal["info", "warning", "error"], about("with info, each session and response is logged")
    ] = "warning"
