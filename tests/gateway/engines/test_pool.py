"""Where the pool puts sessions, with links to nowhere and statuses that the test gives."""

import msgspec
import pytest

from antiphon_gateway.engines.pool import ANY, DRAWER, TALKER, WATCHER, EnginePool, Need
from antiphon_protocol import link
from tests.support.scripted import INFO


class Caller:
    def __init__(self, pool, name, need=TALKER):
        self.can_move, self.model, self.moves, self.expelled = True, None, 0, False
        pool.join(name, self, need, is_call=True)

    def attach(self, engine):
        self.model = engine.model

    def detach(self):
        self.model, self.moves = None, self.moves + 1

    def report(self, report):
        self.can_move = True

    def expel(self):
        self.expelled = True


@pytest.fixture
async def pool():
    yield (pool := EnginePool())
    pool.close()


@pytest.fixture
async def start(pool, tmp_path):
    def start(model, **info):
        engine = pool.add(model, f"ipc://{tmp_path}/{model}")
        engine.send = lambda command: None
        engine.info = msgspec.structs.replace(INFO, model=model, **info)
        tell(engine)
        return engine

    return start


def tell(engine, **more):
    engine._note(link.Status(link.VERSION, "epoch", engine.info, 0.0, 1.0, [], 0, 0, **more))


async def test_calls_go_to_the_least_loaded_engine_counting_other_gateways(pool, start):
    tell(start("a", capacity=4), other_calls=2)
    start("b", capacity=8)
    models = [Caller(pool, f"call {number}").model for number in range(10)]
    assert models[:4] == ["b"] * 4 and models.count("a") == 2
    assert pool.room(TALKER) == 0


async def test_a_session_gets_an_engine_that_has_what_it_needs(pool, start):
    start("painter", only_draws=True, sees=False, diffusion=link.DiffusionInfo("painter", 1))
    start("blind", sees=False)
    start("seer")
    assert Caller(pool, "1", WATCHER).model == Caller(pool, "2", WATCHER).model == "seer"
    assert Caller(pool, "3", Need(talks=True, model="gpt-realtime")).model == "blind"
    assert Caller(pool, "4", Need(talks=True, model="seer")).model == "seer"
    assert pool.require(ANY).model == "blind"
    assert pool.require(DRAWER).model == "painter"


async def test_the_sessions_of_a_lost_engine_move_or_wait_ahead_of_new_calls(pool, start):
    lost = start("a", capacity=2)
    callers = [Caller(pool, "1"), Caller(pool, "2")]
    start("b", capacity=1)
    lost.lose("a test")
    assert [caller.model for caller in callers] == ["b", None]
    assert pool.room(TALKER) < 0
    tell(lost)
    assert [caller.model for caller in callers] == ["b", "a"]
    assert pool.room(TALKER) == 1


async def test_a_leaving_engine_hands_over_between_replies_and_only_if_there_is_room(pool, start):
    leaving = start("a")
    idle, busy = Caller(pool, "idle"), Caller(pool, "busy")
    busy.can_move = False
    tell(leaving, leaves_in=30)
    assert (idle.moves, pool.info()) == (0, None)
    start("b")
    tell(leaving, leaves_in=29)
    assert (idle.model, busy.model) == ("b", "a")
    busy.can_move = True
    tell(leaving, leaves_in=28)
    assert busy.model == "b"


async def test_a_caller_moves_as_its_reply_ends_and_does_not_wait_for_a_status(pool, start):
    leaving, caller = start("a"), Caller(pool, "busy")
    start("b")
    pool.deliver(link.Synced("busy"))
    caller.can_move = False
    tell(leaving, leaves_in=30)
    assert caller.moves == 0
    pool.deliver(link.Synced("busy"))
    assert (caller.moves, caller.model) == (1, "b")


async def test_only_the_one_session_common_to_two_crashes_is_expelled(pool, start):
    start("a")
    callers = {name: Caller(pool, name) for name in "xyz"}
    pool.blame(["x", "x"])  # two steps of one crash
    pool.blame(["y", "z"])
    assert not callers["x"].expelled
    callers = {name: Caller(pool, name) for name in "xyz"}
    pool.blame(["x", "y"])
    pool.blame(["x", "y", "z"])
    assert not any(caller.expelled for caller in callers.values())
    pool.blame(["y", "z"])
    assert [name for name, caller in callers.items() if caller.expelled] == ["y"]


async def test_an_engine_of_another_version_is_named_once(start, caplog):
    engine = start("newer")
    for _ in range(3):
        engine._note(link.Status(link.VERSION + 1, "epoch", engine.info, 0.0, 1.0, [], 0, 0))
    assert caplog.text.count(f"speaks link version {link.VERSION + 1}") == 1


async def test_a_call_frees_room_only_for_what_its_engine_can_do(pool, start):
    start("blind", sees=False, capacity=1)
    Caller(pool, "talk")
    start("sighted", capacity=1)
    Caller(pool, "watch", WATCHER)
    assert [pool.frees_room(name, WATCHER) for name in ("talk", "watch")] == [False, True]
    assert pool.frees_room("talk", TALKER)
