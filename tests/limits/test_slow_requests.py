"""HTTP requests that come slowly, or that the server has no room for."""

import pytest

from antiphon_protocol import limits
from tests.limits.rig import settle

HEAD = b"POST /size HTTP/1.1\r\nhost: 127.0.0.1\r\n"
RATE, PAUSE = limits.SLOWEST_BODY_BYTES_A_SECOND, limits.BODY_PAUSE_SECONDS


def statuses(connection):
    return [int(each[:3]) for each in connection.written.split(b"HTTP/1.1 ")[1:]]


@pytest.mark.parametrize("earlier", [0, 1], ids=["first request", "second request"])
@pytest.mark.parametrize(("late", "status"), [(-0.1, 200), (0.1, 408)])
async def test_headers_have_a_deadline_that_a_trickle_does_not_move(
    rig, clock, earlier, late, status
):
    connection = rig().connect()
    if earlier:
        await clock.wait(limits.HEAD_SECONDS / 2)
        await connection.send(HEAD + b"\r\n")
    await connection.send(HEAD)
    await clock.wait(limits.HEAD_SECONDS - 1)
    await connection.send(b"a: b\r\n")
    await clock.wait(1 + late)
    if connection.closed:
        assert b"headers did not arrive within 10 seconds" in connection.written
    else:
        await connection.send(b"\r\n")
    assert statuses(connection) == [200] * earlier + [status]


async def test_the_headers_deadline_spares_an_open_socket(rig, clock):
    call = await rig().call()
    await clock.wait(limits.HEAD_SECONDS + 1)
    await call.say("session.heartbeat")
    assert call.events[-1]["type"] == "session.heartbeat_ack" and not call.closed


@pytest.mark.parametrize(("late", "status"), [(-0.1, 200), (0.1, 408)])
async def test_a_body_may_pause_only_so_long_however_fast_it_began(rig, clock, late, status):
    connection = await rig().post(50 * RATE + 1)
    await connection.send(bytes(50 * RATE))
    await clock.wait(PAUSE + late)
    await connection.send(b"!")
    assert statuses(connection) == [status]
    assert (b"came too slowly" in connection.written) == (status == 408)


@pytest.mark.parametrize(("share", "status"), [(1, 200), (0.5, 408)])
async def test_a_body_that_never_pauses_must_still_keep_up(rig, clock, share, status):
    piece, count = bytes(int(10 * RATE * share)), 12
    connection = await rig().post(count * len(piece))
    for _ in range(count):
        await clock.wait(10)
        if not connection.written:
            await connection.send(piece)
    assert statuses(connection) == [status]


async def test_a_refused_body_that_goes_on_coming_is_cut_off_with_no_second_answer(rig, clock):
    connection = await rig().post(limits.BODY_BYTES + 1)
    await connection.send(b"more")
    await clock.wait(limits.HEAD_SECONDS + 0.1)
    assert statuses(connection) == [413] and connection.closed


async def test_a_body_with_no_stated_length_is_counted(rig):
    for size, status in (limits.BODY_BYTES, 200), (limits.BODY_BYTES + 1, 413):
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (size, bytes(size))
        connection = rig().connect()
        await connection.send(HEAD + b"transfer-encoding: chunked\r\n\r\n" + body)
        assert statuses(connection) == [status]


@pytest.mark.parametrize("ending", ["answered", "gone", "too slow"])
async def test_bodies_share_a_bound_and_give_their_room_back(rig, clock, monkeypatch, ending):
    monkeypatch.setattr(limits, "BODIES_BYTES", 1_000)
    server = rig()

    async def answer(size):
        await (connection := await server.post(size)).send(bytes(size))
        return connection

    await (holder := await server.post(601)).send(bytes(600))
    refused = await answer(401)
    assert statuses(refused) == [503] and b"already holds 1000 bytes" in refused.written
    assert statuses(await answer(400)) == [200]
    if ending == "answered":
        await holder.send(b"!")
    elif ending == "gone":
        holder.close()
        await settle()
    else:
        await clock.wait(PAUSE + 1)
    assert statuses(await answer(1_000)) == [200]


async def test_a_key_has_its_share_of_bodies_whatever_another_holds(rig, monkeypatch):
    monkeypatch.setattr(limits, "BODIES_BYTES", 1_600)
    server, share = rig(), 1_600 // limits.KEY_SHARE
    await (await server.post(1_601)).send(bytes(1_600))
    for owner, size, status in (0, 1, 503), (1, share, 200), (1, share + 1, 503):
        server.owner = owner
        await (connection := await server.post(size)).send(bytes(size))
        assert statuses(connection) == [status]
