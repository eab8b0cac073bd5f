"""Posts records to a webhook, in order, without holding up the watch that makes them."""

import asyncio
import base64
import hmac
import time
from collections.abc import Callable
from typing import Self

import httpx

from antiphon_protocol.errors import CommandError
from antiphon_protocol.ids import new_id

_MOST_UNSENT = 64
_RETRY_SECONDS = (1, 4, 15)


class Webhook:
    def __init__(self, url: str, warn: Callable[[str], None], secret: str | None = None) -> None:
        self._url, self._warn, self._key = url, warn, _key_of(secret or "")
        self._client = httpx.AsyncClient(headers={"Content-Type": "application/json"}, timeout=10)
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue(_MOST_UNSENT)

    async def __aenter__(self) -> Self:
        self._poster = asyncio.create_task(self._post_all())
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        """What is unsent is still posted if the source or the server fails, but not on Ctrl-C."""
        try:
            if error is None or isinstance(error, CommandError):
                await self._unsent.join()
        finally:
            self._poster.cancel()
            await self._client.aclose()

    def post(self, record: bytes) -> None:
        try:
            self._unsent.put_nowait(record)
        except asyncio.QueueFull:
            self._warn("The webhook is too far behind to get this.")

    async def _post_all(self) -> None:
        while True:
            await self._post(await self._unsent.get())
            self._unsent.task_done()

    async def _post(self, record: bytes) -> None:
        name = new_id("msg")  # the same on each try, so that a receiver can drop a repeat
        for wait in (*_RETRY_SECONDS, None):
            try:
                signed = self._signature(name, record) if self._key else {}
                answer = await self._client.post(self._url, content=record, headers=signed)
                status = answer.status_code
                cause = f"it answered with HTTP {status}"
            except Exception as error:  # nothing may end the posting
                status, cause = 503, f"it cannot be reached ({type(error).__name__})"
            if wait is None or (status < 500 and status != 429):
                break
            await asyncio.sleep(wait)
        if status >= 300:
            self._warn(f"The webhook did not get an alert: {cause}.")

    def _signature(self, name: str, record: bytes) -> dict[str, str]:
        """Returns the headers of the Standard Webhooks scheme, which OpenAI's webhooks use too."""
        now = str(int(time.time()))
        digest = hmac.digest(self._key, f"{name}.{now}.".encode() + record, "sha256")
        signature = f"v1,{base64.b64encode(digest).decode()}"
        return {"webhook-id": name, "webhook-timestamp": now, "webhook-signature": signature}


def _key_of(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        raise CommandError("--webhook-secret is not valid: Expected base64 after whsec_.") from None
