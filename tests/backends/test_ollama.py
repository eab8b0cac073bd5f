"""What start-up finds on a real Ollama, and what its own API then does."""

import pytest

from antiphon_engine.backends.remote.connecting import connect_model
from antiphon_engine.interfaces import PromptMessage, generate_text
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.process.options import ModelOptions
from tests.support.ollama import CHATML, ollama
from tests.support.servers import SMALL_SPEECH, running

pytestmark = pytest.mark.slow

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE = [PromptMessage("user", ["What is the capital of France?"])]


@pytest.fixture(scope="module")
def server():
    with ollama() as server:
        yield server


@pytest.fixture
def control():
    return JobControl(SessionLock(), 0)


def connected(server, name, **options):
    given = ModelOptions(remote_url=server.url, model=name, remote_timeout=300, **options)
    return connect_model(given, None)


async def test_thinking_is_switched_off(server, control, capsys):
    # The template opens a thought, so Ollama takes all that this model writes for thinking.
    name = server.create("thinker", SMALL, CHATML + "{{ if .Think }}<think>{{ end }}")
    assert "Paris" in await generate_text(connected(server, name), FRANCE, 16, control)
    assert "thinking: switched off" in capsys.readouterr().out


def test_a_template_with_no_switch_is_found_out(server, caplog):
    # Led by these words, it writes at length, as a real thought is written.
    model = connected(server, server.create("brooder", SMALL, CHATML + "Once upon a time<think>"))
    assert model.thinking_tokens and "cannot stop this model's thinking" in caplog.text


def test_a_model_that_shares_its_weights_has_a_window(server):
    names = [server.create(name, SMALL, CHATML) for name in ("first", "second")]
    assert [connected(server, name).window for name in names] == [4_096, 4_096]


async def test_a_history_that_does_not_fit_is_refused_and_not_cut(server, control):
    name = server.create("narrow", SMALL, CHATML)
    model = connected(server, name, remote_args='{"options": {"num_ctx": 512}}')
    assert (model.window, model.history_tokens) == (512, 256)
    turn = [PromptMessage("user", ["word " * 100]), PromptMessage("assistant", ["Yes."])]
    with pytest.raises(RequestError) as caught:
        await generate_text(model, turn * 6 + FRANCE, 8, control)
    assert caught.value.code is ErrorCode.CONTEXT_TOO_LONG


@pytest.mark.parametrize(("slots", "calls"), [("1", 4), ("2", None)])
def test_one_slot_is_told_from_two(slots, calls):
    with ollama(OLLAMA_NUM_PARALLEL=slots) as server:
        model = connected(server, server.create("plain", SMALL, CHATML))
    assert (model.most_calls, model.window, model.sees) == (calls, 4_096, False)


def test_an_engine_admits_few_calls_to_a_server_with_one_slot():
    with ollama(OLLAMA_NUM_PARALLEL="1") as server:
        remote = ["--remote-url", server.url, "--model", server.create("plain", SMALL, CHATML)]
        with running("serve", "--port", 0, *remote, *SMALL_SPEECH) as antiphon:
            assert [*antiphon.wait_ready().metric("antiphon_engine_room").values()] == [4]


def test_a_model_whose_template_has_no_tools_is_found_out(server, caplog):
    assert not connected(server, server.create("toolless", SMALL, CHATML)).takes_tools
    assert "`ollama show` lists tools" in caplog.text
