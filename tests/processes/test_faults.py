"""A fault in one session's command, in a real engine process."""

import pytest

from tests.support.parrot import PARROT
from tests.support.servers import calling, running


async def test_a_session_that_cannot_be_opened_ends_alone(tmp_path):
    fault = tmp_path / "fault"
    with running("serve", "--port=0", env=PARROT | {"PARROT_FAULT": str(fault)}) as server:
        engine = server.wait_ready().engine.pid
        async with calling(server) as other:
            assert await other.ask("One.") == "One."
            fault.touch()
            async with calling(server) as call:
                with pytest.raises(AssertionError, match="The engine failed this session"):
                    await call.until("response.done")
            assert server.post("/v1/audio/speech", {"input": "Hi."}).status_code == 500
            fault.unlink()
            assert await other.ask("Two.") == "One. Two."
        assert server.engine.pid == engine
