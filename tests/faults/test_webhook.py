"""The webhook of `antiphon watch`, when it or the watch goes wrong."""

import pytest

from antiphon_client import _webhook
from antiphon_protocol.errors import CommandError
from tests.support.upstream import upstream


@pytest.mark.parametrize(("status", "tries"), [(503, 4), (429, 4), (404, 1)])
async def test_only_a_failure_that_may_pass_is_tried_again(monkeypatch, status, tries):
    monkeypatch.setattr(_webhook, "_RETRY_SECONDS", (0, 0, 0))
    warnings = []
    with upstream() as hook:
        hook.answer = lambda *_: (status, {})
        async with _webhook.Webhook(hook.url, warnings.append) as webhook:
            webhook.post(b"{}")
    assert len(hook.requests) == tries
    assert warnings == [f"The webhook did not get an alert: it answered with HTTP {status}."]


async def test_the_records_that_had_room_are_posted_in_order_though_the_watch_fails():
    warnings = []
    with upstream() as hook, pytest.raises(CommandError):
        async with _webhook.Webhook(hook.url, warnings.append) as webhook:
            for number in range(65):
                webhook.post(b"%d" % number)
            raise CommandError("The file is damaged.")
    assert [body for _, _, body in hook.requests] == list(range(64))
    assert warnings == ["The webhook is too far behind to get this."]
