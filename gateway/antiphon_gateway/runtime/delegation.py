"""Does delegated work: on the servers that the operator named, or on our own pipeline."""

import asyncio
import contextlib
import functools
import logging
from typing import Annotated, Any, TypeVar

import httpx
import msgspec
from msgspec import Meta, Struct

from antiphon_gateway.conversation.watch.delegation import Delegation, DelegationOutcome
from antiphon_gateway.engines.pool import DRAWER, TALKER, EnginePool
from antiphon_gateway.options import WatchOptions
from antiphon_gateway.parsing import UNREADABLE
from antiphon_gateway.runtime.drawing import Drawing, data_url
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_protocol import limits
from antiphon_protocol.control_text import USUAL_TOKENS, broken_up
from antiphon_protocol.errors import CommandError, RequestError
from antiphon_protocol.process.options import is_http_url
from antiphon_protocol.sampling import Sampling

_log = logging.getLogger(__name__)
_T = TypeVar("_T")

_SOLVER = (
    "You answer questions for an assistant that is watching live video and will read your answer "
    "aloud. Use the frames where they help. Be correct and brief."
)
_DEFAULT_EDIT = "Make this picture a cartoon."
_HANDED_OVER = {"image": "Here is the picture.", "edit": "Here is the edited picture."}


class _Url(Struct):
    url: str


class _Part(Struct):
    text: str | None = None
    image_url: _Url | None = None


class _Message(Struct):
    content: str | list[_Part] | None = None

    @property
    def parts(self) -> list[_Part]:
        return self.content if isinstance(self.content, list) else [_Part(self.content)]


class _Choice(Struct):
    message: _Message


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class _Image(Struct):
    b64_json: str


class _Images(Struct):
    data: Annotated[list[_Image], Meta(min_length=1)]


class _Failed(Exception):
    """The cause, in words that a client may see: no address, and nothing from the answer."""


class DelegationClient:
    def __init__(self, options: WatchOptions, pool: EnginePool) -> None:
        self._options, self._pool = options, pool
        for url in options.delegation_urls.values():
            if not is_http_url(url):
                raise CommandError(f"Cannot delegate to {url!r}: expected http://HOST:PORT/v1.")

    async def run(self, delegation: Delegation) -> DelegationOutcome:
        work = {"chat": self._chat, "image": self._image, "edit": self._edit}[delegation.kind]
        if delegation.kind not in self._options.delegation_urls:
            work = self._own_pipeline
        try:
            async with asyncio.timeout(self._options.delegation_timeout):
                return await work(delegation)
        except TimeoutError:
            cause = f"did not answer within {self._options.delegation_timeout:g} seconds"
        except httpx.HTTPError as error:
            cause = f"could not be reached ({type(error).__name__})"
        except UNREADABLE:
            cause = "gave an answer that is not in OpenAI's format"
        except RequestError as error:
            return DelegationOutcome(delegation.id, error=error.message)
        except _Failed as error:
            cause = str(error)
        except Exception:  # every delegation must have an outcome
            _log.exception("A delegation failed")
            cause = "could not be called; see the log"
        _log.warning("The %s delegation server %s", delegation.kind, cause)
        return DelegationOutcome(
            delegation.id, error=f"The {delegation.kind} delegation server {cause}."
        )

    async def _chat(self, delegation: Delegation) -> DelegationOutcome:
        content = []
        for seconds, jpeg in delegation.stills:
            content += [_text(f"<{seconds:.1f} seconds>"), _picture(jpeg)]
        asked = {"role": "user", "content": [*content, _text(delegation.question)]}
        # The salt opens the prompt, which parts callers in any server's prefix cache. As a field,
        # some servers would ignore it and others refuse it.
        system = f"[Client {delegation.cache_salt}]\n{_SOLVER}"
        body = {
            "model": self._options.delegation_model or self._own_model,
            "messages": [{"role": "system", "content": system}, asked],
            "max_tokens": 512,
            "temperature": 0.2,
        }
        answer = await self._post("chat", "/chat/completions", body, _Completion)
        text = "".join(part.text or "" for part in answer.choices[0].message.parts)
        if not (digest := text.rpartition("</think>")[2].strip()):
            raise _Failed("gave an empty answer")
        return DelegationOutcome(delegation.id, digest[: limits.DELEGATED_CHARS])

    async def _image(self, delegation: Delegation) -> DelegationOutcome:
        prompt = broken_up(delegation.question, USUAL_TOKENS)
        body = {"prompt": prompt, "size": "1024x1024", "response_format": "b64_json"}
        answer = await self._post("image", "/images/generations", body, _Images)
        media = f"data:image/png;base64,{answer.data[0].b64_json}"
        return DelegationOutcome(delegation.id, _HANDED_OVER["image"], media)

    async def _edit(self, delegation: Delegation) -> DelegationOutcome:
        content = [
            _picture(_frame_to_edit(delegation)),
            _text(delegation.question or _DEFAULT_EDIT),
        ]
        model = self._options.delegation_edit_model or self._options.delegation_model
        body = {
            "model": model or self._own_model,
            "messages": [{"role": "user", "content": content}],
        }
        answer = await self._post("edit", "/chat/completions", body, _Completion)
        for part in answer.choices[0].message.parts:
            url = part.image_url.url if part.image_url else part.text or ""
            if url.startswith("data:image/"):
                return DelegationOutcome(delegation.id, _HANDED_OVER["edit"], url)
        raise _Failed("gave no picture")

    async def _own_pipeline(self, delegation: Delegation) -> DelegationOutcome:
        drawing = Drawing((delegation.question or _DEFAULT_EDIT)[: limits.PROMPT_CHARS], Sampling())
        if delegation.kind == "edit":
            drawing.pictures = [("frame", _frame_to_edit(delegation))]
        with contextlib.closing(EngineJobs(self._pool, DRAWER, delegation.cache_salt)) as jobs:
            drawing.check(jobs.engine)
            ((data, _),) = [file async for file in drawing.run(jobs)]
        return DelegationOutcome(delegation.id, _HANDED_OVER[delegation.kind], data_url(data))

    async def _post(self, kind: str, path: str, body: dict[str, Any], shape: type[_T]) -> _T:
        url, data = self._options.delegation_urls[kind] + path, bytearray()
        async with self._client.stream("POST", url, json=body) as response:
            if not response.is_success:
                raise _Failed(f"answered with HTTP {response.status_code}")
            async for piece in response.aiter_bytes():
                data += piece
                if len(data) > limits.DELEGATED_BYTES:
                    raise _Failed(f"sent more than {limits.DELEGATED_BYTES} bytes")
        return msgspec.json.decode(data, type=shape)

    @functools.cached_property
    def _client(self) -> httpx.AsyncClient:
        key = self._options.delegation_api_key or "EMPTY"
        return httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=None)

    @property
    def _own_model(self) -> str:
        return info.model if (info := self._pool.info(TALKER)) else "default"


def _frame_to_edit(delegation: Delegation) -> bytes:
    if not delegation.stills:
        raise _Failed("was not asked, since there is no frame to edit")
    return delegation.stills[-1][1]


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": broken_up(text, USUAL_TOKENS)}


def _picture(jpeg: bytes) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(jpeg, "jpeg")}}
