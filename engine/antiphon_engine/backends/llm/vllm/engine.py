"""This module wraps vLLM's async engine, which turns prompts into tokens or their logprobs."""

import asyncio
import contextlib
import dataclasses
import difflib
import logging
import os
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from vllm.config import StructuredOutputsConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.inputs import EngineInput, TokensPrompt
from vllm.lora.request import LoRARequest
from vllm.outputs import RequestOutput
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from antiphon_engine.interfaces import GrammarError, Picture, PromptRead
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_protocol.errors import CommandError, ErrorCode, RequestError

_log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25
_STALL_SECONDS = 120.0  # a kernel may be compiled on its first use


@dataclass(frozen=True)
class VllmPrompt:
    """This is a prompt in which vLLM has widened each picture's placeholder to its tokens."""

    given: TokensPrompt
    input: EngineInput
    tokens: int
    picture_spans: list[range]

    def read(self, cached: int) -> PromptRead:
        spans = self.picture_spans
        cached_pictures = sum(len(range(s.start, min(s.stop, cached))) for s in spans)
        return PromptRead(self.tokens, sum(map(len, spans)), cached, cached_pictures)


class _GivenUp(RequestError):
    pass


class Engine:
    def __init__(self, arguments: dict[str, Any], loras: set[Path]) -> None:
        settings = _settings(arguments)
        self._llm = AsyncLLM.from_engine_args(settings)
        self.window: int = self._llm.model_config.max_model_len
        cache = self._llm.vllm_config.cache_config
        self.cache_tokens: int = cache.kv_cache_size_tokens or self.window
        self._loras = {
            folder: LoRARequest(f"adapter-{number}", number, str(folder))
            for number, folder in enumerate(sorted(loras), start=1)
        }
        self._has_priorities = settings.scheduling_policy == "priority"
        self._waiting, self._progress = 0, 0.0
        self._watcher = asyncio.create_task(self._watch())
        self._on_failure: Callable[[str], None] | None = None  # in place of ending the process

    @contextlib.asynccontextmanager
    async def on_trial(self) -> AsyncIterator[None]:
        """Within this, vLLM's death or silence raises, and any error frees the GPU for another."""
        causes: list[str] = []
        try:
            async with asyncio.timeout(None) as trial:

                def interrupt(cause: str) -> None:
                    causes.append(cause)
                    trial.reschedule(0)

                self._on_failure = interrupt
                yield
                if causes:
                    raise TimeoutError
        except Exception as error:
            self._watcher.cancel()
            self._llm.shutdown()
            if causes and isinstance(error, TimeoutError):
                raise CommandError(f"vLLM's engine has {causes[0]}.") from None
            raise
        finally:
            self._on_failure = None

    async def prompt(self, tokens: list[int], pictures: Sequence[Picture], salt: str) -> VllmPrompt:
        given = TokensPrompt(prompt_token_ids=tokens)
        if salt:  # only prompts with the same salt share blocks of the prefix cache
            given["cache_salt"] = salt
        if pictures:
            for picture in pictures:  # with an id, vLLM finds its encoding without hashing pixels
                picture.encoding = picture.encoding or uuid.uuid4().hex
            given["multi_modal_data"] = {"image": [picture.image for picture in pictures]}
            given["multi_modal_uuids"] = {"image": [picture.encoding for picture in pictures]}
        rendered = await self._render(given)
        assert rendered["type"] == "token" or rendered["type"] == "multimodal"
        places = rendered["mm_placeholders"]["image"] if rendered["type"] == "multimodal" else []
        spans = [range(each.offset, each.offset + each.length) for each in places]
        return VllmPrompt(given, rendered, len(rendered["prompt_token_ids"]), spans)

    async def _render(self, given: TokensPrompt, *, whole: bool = False) -> EngineInput:
        """Unless it is to be `whole`, this leaves out each picture that was rendered before."""
        rendered: EngineInput
        try:
            renderer = self._llm.renderer
            (rendered,) = await renderer.render_cmpl_async([given.copy()], skip_mm_cache=whole)
        except VLLMClientError as error:
            raise _refusal(error) from None
        return rendered

    async def generate(
        self,
        prompt: VllmPrompt,
        sampling: dict[str, Any],
        grammar: str | None,
        lora: Path | None,
        control: JobControl,
    ) -> AsyncGenerator[PromptRead | int]:
        """Stream a reply's tokens. Closing the stream aborts the request."""
        params = SamplingParams(
            **sampling,
            structured_outputs=StructuredOutputsParams(grammar=str(grammar)) if grammar else None,
            output_kind=RequestOutputKind.DELTA,
            detokenize=False,
        )
        has_begun = False
        async with aclosing(self._outputs(prompt, params, lora, control)) as outputs:
            async for output in outputs:
                if not has_begun:
                    has_begun = True
                    yield prompt.read(output.num_cached_tokens or 0)
                for token in output.outputs[0].token_ids:
                    yield token

    async def logprobs(
        self, prompt: VllmPrompt, tokens: list[int], lora: Path | None, control: JobControl
    ) -> dict[int, float]:
        """Return the log probability of each of `tokens`, as the next."""
        params = SamplingParams(
            max_tokens=1, temperature=0.0, logprob_token_ids=tokens, detokenize=False
        )
        *_, last = [output async for output in self._outputs(prompt, params, lora, control)]
        positions = last.outputs[0].logprobs
        assert positions
        return {token: positions[0][token].logprob for token in tokens}

    async def _outputs(
        self, prompt: VllmPrompt, params: SamplingParams, lora: Path | None, control: JobControl
    ) -> AsyncGenerator[RequestOutput]:
        has_begun = False
        try:
            async with aclosing(self._request(prompt.input, params, lora, control)) as outputs:
                async for output in outputs:
                    has_begun = True
                    yield output
            return
        except _GivenUp:
            if has_begun or not prompt.picture_spans:
                raise
        # The core lacks a picture that was left out, if the job that rendered it was cancelled.
        whole = await self._render(prompt.given, whole=True)
        async with aclosing(self._request(whole, params, lora, control)) as outputs:
            async for output in outputs:
                yield output

    async def _request(
        self, prompt: EngineInput, params: SamplingParams, lora: Path | None, control: JobControl
    ) -> AsyncGenerator[RequestOutput]:
        # Lower goes first: someone who is waiting, then spare-time work by how long it may wait.
        priority = 0 if control.deadline is not None else round(control.max_wait * 10)
        outputs = self._llm.generate(
            prompt,
            params,
            uuid.uuid4().hex,
            lora_request=self._loras[lora] if lora else None,
            priority=priority if self._has_priorities else 0,
        )
        try:
            async with aclosing(outputs):
                while output := await self._next(outputs):
                    if output.outputs[0].finish_reason in ("abort", "error"):
                        raise _GivenUp(ErrorCode.ENGINE_ERROR, "vLLM gave up the request.")
                    yield output
        except EngineDeadError:
            raise RequestError(ErrorCode.ENGINE_UNAVAILABLE, "vLLM's engine has died.") from None
        except (VLLMClientError, GracefulHTTPError) as error:
            if params.structured_outputs and "grammar" in str(error).lower():
                raise GrammarError(_one_line(error)) from None
            raise _refusal(error) from None

    async def _next(self, outputs: AsyncGenerator[RequestOutput]) -> RequestOutput | None:
        if not self._waiting:
            self._progress = time.monotonic()
        self._waiting += 1
        try:
            output = await anext(outputs, None)
        finally:
            self._waiting -= 1
        self._progress = time.monotonic()
        return output

    async def _watch(self) -> None:
        """vLLM cannot be started again in this process, so its end is ours too."""
        try:
            while not self._llm.errored:
                if self._waiting and time.monotonic() - self._progress > _STALL_SECONDS:
                    break
                await asyncio.sleep(_CHECK_SECONDS)
        except asyncio.CancelledError:  # the event loop is closing
            self._llm.shutdown()
            raise
        cause = "died" if self._llm.errored else f"given nothing for {_STALL_SECONDS:g} seconds"
        (self._on_failure or _end_this_process)(cause)


def _end_this_process(cause: str) -> None:
    """An orderly end could wait on the GPU for ever."""
    _log.critical("vLLM's engine has %s, so this engine ends", cause)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    os._exit(1)


def _settings(arguments: dict[str, Any]) -> AsyncEngineArgs:
    known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for name in arguments.keys() - known:
        near = difflib.get_close_matches(name, known, n=1)
        hint = f"; did you mean '{near[0]}'?" if near else "."
        raise CommandError(f"--vllm-args has an unknown key {name!r}{hint}")
    settings = AsyncEngineArgs(**arguments)
    # Our grammars are in llguidance's own dialect.
    own = arguments.get("structured_outputs_config", {})
    settings.structured_outputs_config = StructuredOutputsConfig(**own | {"backend": "guidance"})
    return settings


def _refusal(error: Exception) -> RequestError:
    is_long = "maximum context length" in str(error) or "maximum model length" in str(error)
    code = ErrorCode.CONTEXT_TOO_LONG if is_long else ErrorCode.ENGINE_ERROR
    return RequestError(code, f"vLLM refused the request: {_one_line(error)}")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
