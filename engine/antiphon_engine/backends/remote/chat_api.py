"""A chat API carries requests and answers, which are in OpenAI's format everywhere else."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from antiphon_engine.backends.prompt.chat_messages import Json
from antiphon_engine.backends.remote.shapes import Completion
from antiphon_engine.backends.remote.upstream import Upstream


class ChatApi:
    """This is OpenAI's own. A subclass translates for a server whose own API can do more."""

    _route = "/chat/completions"
    _event_prefix = b"data:"

    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream

    def ask(self, body: Json) -> Completion:
        """Block until the answer has come, as a start-up may."""
        return self._completion(self.upstream.ask("POST", self._route, json=self._request(body)))

    async def complete(self, body: Json) -> Completion:
        return self._completion(await self.upstream.post(self._route, json=self._request(body)))

    async def stream(self, body: Json) -> AsyncGenerator[Completion]:
        """Yield an answer's chunks, and raise if it ends before it is whole."""
        body = self._request(body | {"stream": True, "stream_options": {"include_usage": True}})
        has_end_mark, reason = False, None
        async with aclosing(self.upstream.events(self._route, body, self._event_prefix)) as events:
            async for data in events:  # to the very end, or the connection cannot be used again
                if data == b"[DONE]":
                    has_end_mark = True
                    continue
                if (chunk := self._completion(data)).error:
                    raise self.upstream.refusal(data)
                reason = chunk.choice.finish_reason or reason
                yield chunk
        if reason in ("error", "abort") or not (has_end_mark or reason):
            raise self.upstream.error("ended its answer before it was whole")

    def _request(self, body: Json) -> Json:
        return body

    def _completion(self, data: bytes) -> Completion:
        return self.upstream.decoded(data, Completion)
