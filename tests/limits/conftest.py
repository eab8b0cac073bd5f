import time

import pytest

from tests.limits.rig import Clock, Rig, settle


@pytest.fixture
async def clock():
    """The event loop's too, so nothing may sleep for longer than no time."""
    with pytest.MonkeyPatch.context() as patch:
        clock = Clock()
        patch.setattr(time, "monotonic", lambda: clock.now)
        yield clock


@pytest.fixture
async def rig(clock, caplog):
    rigs = []
    yield lambda **how: rigs.append(Rig(**how)) or rigs[-1]
    for connection in (each for made in rigs for each in made.connections):
        connection.close()
    await settle()
    assert not [each for each in caplog.get_records("call") if each.exc_info]
