"""A real Ray cluster of two nodes.

Ray's head asks the clouds' metadata addresses where it is running, even with usage reports off. So
the test starts itself again in a network namespace that has only loopback.
"""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.browser import program
from tests.support.parrot import PARROT
from tests.support.servers import antiphon, calling, running
from tests.support.waiting import until

pytestmark = pytest.mark.slow
IS_CUT_OFF = os.environ.get("TEST_HAS_NO_NETWORK") and socket.if_nameindex() == [(1, "lo")]


@contextlib.contextmanager
def two_nodes():
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 100 << 20, "include_dashboard": False}
    cluster = Cluster(True, enable_token_auth=False, head_node_args={"num_cpus": 2, **small})
    try:
        cluster.second = cluster.add_node(num_cpus=2, **small)
        cluster.add = lambda: cluster.add_node(num_cpus=2, **small)
        yield cluster
    finally:
        cluster.shutdown()


def lose(cluster, node):
    """As a machine goes: all at once."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in raylet.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    cluster.remove_node(node, allow_graceful=False)


async def scenario(cluster):
    ray = ["--port=0", f"--ray={cluster.address}"]
    async with contextlib.AsyncExitStack() as stack:
        server = stack.enter_context(running("serve", *ray, "--engines=2"))
        server.wait_engines(2)
        calls = [await stack.enter_async_context(calling(server)) for _ in range(4)]

        async def all_remember():
            for number, call in enumerate(calls):
                assert f"Caller-{number}" in await call.ask("Who am I?")

        def spread():
            return sorted(server.metric("antiphon_engine_calls").values())

        for number, call in enumerate(calls):
            await call.ask(f"Caller-{number}")
        assert spread() == [2, 2]

        lose(cluster, cluster.second)
        await until(lambda: spread()[-1] == 4)
        await all_remember()

        cluster.add()
        await asyncio.to_thread(server.wait_engines, 2)
        other = stack.enter_context(running("gateway", *ray))
        await asyncio.to_thread(other.wait_engines, 2)

        scaled = await asyncio.to_thread(antiphon, "scale", ray[1], "--engines=1")
        assert "has 1 engine" in scaled.stdout, scaled.stderr
        await asyncio.to_thread(server.wait_engines, 1)
        await all_remember()

        wrong = await asyncio.to_thread(antiphon, "scale", ray[1], "--model=unloadable")
        assert "did not start" in wrong.stderr and "Retiring" not in wrong.stdout, wrong
        other_model = await asyncio.to_thread(antiphon, "scale", ray[1], "--model=second")
        assert "Retiring" in other_model.stdout, other_model
        await all_remember()
        assert server.get("/v1/models").json()["data"][0]["id"] == "second"
        assert "Traceback" not in server.errors()


def test_calls_spread_over_two_nodes_and_survive_the_loss_of_one():
    if IS_CUT_OFF:
        os.environ.update(PARROT)  # for the nodes' engines, since conftest has cleared it
        with two_nodes() as cluster:
            asyncio.run(scenario(cluster))
        return
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "disabled",
        "TEST_HAS_NO_NETWORK": "1",
    }
    inside = ["sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "sh", sys.executable]
    command = [program("unshare"), "--net", "--map-root-user", *inside, "-m", "pytest", __file__]
    subprocess.run(command, env=PARROT | quiet, check=True, timeout=900)
