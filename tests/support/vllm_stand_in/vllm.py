"""The part of vLLM 0.35 that Antiphon calls, on transformers and a CPU.

Its folder goes on the path in vLLM's place. It keeps the habits that a caller could trip over:
output is cumulative unless asked otherwise, only whole blocks are cached, a request runs on until
it is aborted, and a rendered picture is taken to have reached the core until that misses it.
`STAND_IN_FAULT` has it fail at `start`, `die` at its first request, or `stall` there.
"""

import asyncio
import enum
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import SimpleNamespace

import llguidance
import llguidance.hf
import numpy as np
import torch
import transformers

from antiphon_engine.loading.language import load_processor
from antiphon_engine.util import shared_prefix

BLOCK, CACHE_TOKENS = 16, 40_960
TokensPrompt = EngineInput = dict
RequestOutput = SimpleNamespace
RequestOutputKind = enum.Enum("RequestOutputKind", "CUMULATIVE DELTA")

__path__ = []
for _name in (
    *("config", "engine.arg_utils", "exceptions", "inputs", "lora.request", "outputs"),
    *("sampling_params", "v1.engine.async_llm", "v1.engine.exceptions"),
):
    sys.modules[f"vllm.{_name}"] = sys.modules[__name__]


class VLLMClientError(Exception): ...


class GracefulHTTPError(Exception): ...


class EngineDeadError(Exception): ...


@dataclass
class StructuredOutputsConfig:
    backend: str = "auto"


@dataclass
class StructuredOutputsParams:
    grammar: str


@dataclass
class LoRARequest:
    lora_name: str
    lora_int_id: int
    lora_path: str


@dataclass
class SamplingParams:
    max_tokens: int = 16
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    stop_token_ids: list = field(default_factory=list)
    logprob_token_ids: list | None = None
    structured_outputs: StructuredOutputsParams | None = None
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    detokenize: bool = True


@dataclass
class AsyncEngineArgs:
    model: str
    trust_remote_code: bool = False
    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1
    gpu_memory_utilization: float | None = None
    max_model_len: int = -1
    scheduling_policy: str = "fcfs"
    disable_log_stats: bool = False
    limit_mm_per_prompt: dict | None = None
    mm_processor_kwargs: dict | None = None
    enable_lora: bool = False
    max_loras: int = 1
    max_lora_rank: int = 16
    structured_outputs_config: StructuredOutputsConfig = field(
        default_factory=StructuredOutputsConfig
    )


class Renderer:
    def __init__(self, processor):
        self.processor, self.taken_as_sent = processor, set()

    async def render_cmpl_async(self, prompts, *, skip_mm_cache=False):
        ((tokens, given),) = [(each["prompt_token_ids"], each) for each in prompts]
        salt = {"cache_salt": given["cache_salt"]} if given.get("cache_salt") else {}
        if "multi_modal_data" not in given:
            return [{"type": "token", "prompt_token_ids": tokens, **salt}]
        images, ids = given["multi_modal_data"]["image"], given["multi_modal_uuids"]["image"]
        text = self.processor.tokenizer.decode(tokens)
        inputs = self.processor(
            text=text, images=[images], add_special_tokens=False, return_tensors="pt"
        )
        tokens = inputs.pop("input_ids")[0].tolist()
        marks = np.flatnonzero(np.equal(tokens, self.processor.tokenizer.image_token_id))
        places = [
            SimpleNamespace(offset=int(run[0]), length=len(run))
            for run in np.split(marks, len(images))
        ]
        left_out = set() if skip_mm_cache else self.taken_as_sent & set(ids)
        self.taken_as_sent |= set() if skip_mm_cache else set(ids)
        return [
            {
                "type": "multimodal",
                "prompt_token_ids": tokens,
                "mm_kwargs": {key: inputs[key] for key in inputs if key != "attention_mask"},
                "mm_hashes": {"image": ids},
                "mm_placeholders": {"image": places},
                "left_out": left_out,
                "skip_mm_cache": skip_mm_cache,
                **salt,
            }
        ]


class AsyncLLM:
    latest = None

    def __init__(self, args):
        AsyncLLM.latest, self.args = self, args
        if (fault := os.environ.get("STAND_IN_FAULT")) == "start":
            raise RuntimeError("Engine core initialization failed. See root cause above.")
        self._fault, cache = fault, SimpleNamespace(kv_cache_size_tokens=CACHE_TOKENS)
        self.vllm_config = SimpleNamespace(cache_config=cache)
        config = transformers.AutoConfig.from_pretrained(args.model)
        sees = hasattr(config, "vision_config")
        auto = transformers.AutoModelForCausalLM
        auto = transformers.AutoModelForImageTextToText if sees else auto
        self.model = auto.from_pretrained(args.model, dtype=torch.float32)
        self.renderer = Renderer(load_processor(args.model, config) if sees else None)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
        text = config.get_text_config()
        self.vocabulary = llguidance.hf.from_tokenizer(self.tokenizer, text.vocab_size)
        window = text.max_position_embeddings if args.max_model_len < 0 else args.max_model_len
        self.model_config = SimpleNamespace(max_model_len=window)
        self.errored = self.is_shut_down = False
        self.requests, self.running, self.pictures_sent = [], set(), 0
        self._received, self._cached, self._device = set(), {}, ThreadPoolExecutor(1)

    @classmethod
    def from_engine_args(cls, args):
        return cls(args)

    def shutdown(self):
        self.is_shut_down = True

    async def generate(self, prompt, params, request_id, *, lora_request=None, priority=0):
        if self._fault == "stall":
            await asyncio.Event().wait()
        self.errored |= self._fault == "die"
        if self.errored:
            raise EngineDeadError
        if len(prompt["prompt_token_ids"]) >= self.model_config.max_model_len:
            raise VLLMClientError("The prompt is longer than the maximum model length")
        assert request_id not in self.running
        assert self.args.enable_lora or not lora_request
        assert self.args.scheduling_policy == "priority" or not priority
        self.requests.append(SimpleNamespace(params=params, lora=lora_request, priority=priority))
        if lora_request:
            print("The adapter is", lora_request.lora_path, file=sys.stderr, flush=True)
        steps = self._steps(prompt, params, self._matcher(params))
        self.running.add(request_id)
        try:
            loop = asyncio.get_running_loop()
            while output := await loop.run_in_executor(self._device, next, steps, None):
                yield output
        finally:
            self.running.remove(request_id)

    def _matcher(self, params):
        if not params.structured_outputs:
            return None
        assert self.args.structured_outputs_config.backend == "guidance"
        grammar = llguidance.grammar_from("grammar", params.structured_outputs.grammar)
        if error := llguidance.LLMatcher.validate_grammar(grammar, self.vocabulary):
            raise VLLMClientError(f"Grammar error: {error}")
        return llguidance.LLMatcher(self.vocabulary, grammar)

    def _steps(self, prompt, params, matcher):
        tokens, pictures = prompt["prompt_token_ids"], prompt.get("mm_hashes", {}).get("image", [])
        if missed := prompt.get("left_out", set()) - self._received:
            self.renderer.taken_as_sent -= missed
            yield _output([], "error")
            return
        self.pictures_sent += len(set(pictures) - prompt.get("left_out", set()))
        if not prompt.get("skip_mm_cache"):
            self._received.update(pictures)
        keys = list(tokens)
        places = prompt.get("mm_placeholders", {}).get("image", [])
        for place, picture in zip(places, pictures, strict=True):
            keys[place.offset] = picture
        cached = self._cached.setdefault(prompt.get("cache_salt"), [])
        shared = max((shared_prefix(keys[:-1], each) for each in cached), default=0)
        cached.append(keys)

        inputs, written = {"input_ids": torch.tensor([tokens]), **prompt.get("mm_kwargs", {})}, []
        stops, ended = {self.tokenizer.eos_token_id, *params.stop_token_ids}, None
        while not ended:
            with torch.inference_mode():
                result = self.model(**inputs, use_cache=True, logits_to_keep=1)
            scores = result.logits[0, -1].log_softmax(-1).numpy()
            wanted = {t: SimpleNamespace(logprob=scores[t]) for t in params.logprob_token_ids or ()}
            written.append(token := _pick(scores, params, matcher))
            ended = "stop" if token in stops else None
            ended = ended or ("length" if len(written) == params.max_tokens else None)
            new = [token] if params.output_kind is RequestOutputKind.DELTA else list(written)
            yield _output(new, ended, shared // BLOCK * BLOCK, [wanted] if wanted else None)
            inputs = {"input_ids": torch.tensor([[token]]), "cache": result.cache}


def _pick(scores, params, matcher):
    if params.temperature:
        scores = scores / params.temperature + np.random.default_rng(0).gumbel(size=len(scores))
    if matcher:
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        scores = np.where(
            np.unpackbits(bits, count=len(scores), bitorder="little"), scores, -np.inf
        )
        matcher.consume_token(int(scores.argmax()))
    return int(scores.argmax())


def _output(tokens, ended, cached=0, logprobs=None):
    only = SimpleNamespace(token_ids=tokens, finish_reason=ended, logprobs=logprobs)
    return RequestOutput(outputs=[only], num_cached_tokens=cached)
