"""What the Python client makes of things that a later server has added."""

import json

import msgspec
import pytest

from antiphon_client._decoding import known_event
from antiphon_protocol.items import OutputText

NEW = {"type": "hologram"}
WORDS = {"type": "output_text", "text": "Hello."}


def done(**response):
    return json.dumps({"type": "response.done", "response": {"id": "r", **response}}).encode()


def test_unknown_items_and_parts_are_left_out_of_an_event_that_still_arrives():
    message = {"type": "message", "role": "assistant", "content": [NEW, WORDS, NEW]}
    (item,) = known_event(done(output=[NEW, message, message | {"role": "oracle"}])).response.output
    assert item.content == [OutputText("Hello.")]


@pytest.mark.parametrize("event", [NEW, {"type": "conversation.item.added", "item": NEW}])
def test_an_event_about_nothing_known_is_skipped(event):
    assert known_event(json.dumps(event).encode()) is None


def test_a_malformed_event_is_not_hidden():
    with pytest.raises(msgspec.ValidationError, match=r"response\.output"):
        known_event(done(output=7))
