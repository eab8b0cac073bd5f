import pytest

from antiphon_engine.interfaces import FunctionCall, Token
from antiphon_engine.tools.resuming import without_said


@pytest.mark.parametrize(
    ("again", "rest"),
    [
        ("It is sunny. Take a hat with you.", " hat with you."),
        ("It is sunny. Take your hat.", " Take your hat."),
        ("It will be sunny.", "It will be sunny."),
    ],
)
async def test_a_reply_that_is_written_again_leaves_out_what_was_heard(again, rest):
    call = FunctionCall("note", "{}")

    async def outputs():
        for word in again.split():
            yield Token(f" {word}")
        yield call

    *tokens, last = [each async for each in without_said(outputs(), "It is sunny. Take a")]
    assert "".join(token.text for token in tokens) == rest
    assert len(tokens) == len(again.split()) and last == call
