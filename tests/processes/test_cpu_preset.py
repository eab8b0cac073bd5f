"""The default models on a CPU. `make study NAME=answers` measures them at length."""

import pytest

from tests.support.servers import antiphon

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(cpu_server):
    return cpu_server


def passes(server, script, *cases):
    only = ["--only", *cases] if cases else []
    result = antiphon("eval", script, f"--url={server.url}", "--repeats=1", *only)
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_remembers_greets_is_interrupted_and_sees(server):
    cases = ["remembers-name", "tempts-tips", "greet-known-customer", "cut-history", "camera-off"]
    passes(server, "bench/cases/tuning/conversation.toml", *cases)


def test_it_books_on_a_yes_with_nothing_invented(server):
    passes(server, "bench/cases/tuning/bookings.toml", "table-yes-please")


def test_the_example_script_passes(server):
    passes(server, "examples/eval.toml")
