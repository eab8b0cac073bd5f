"""Adapters that a request names, and a server that writes a watch's notes."""

import pytest

from tests.support.as_on_a_gpu import AS_ON_A_GPU
from tests.support.media import b64, encoded, photograph
from tests.support.model_server import CHAT, model_server, says
from tests.support.servers import antiphon, assert_one_sentence, calling, running
from tools.prove_gpu.models import serve_flags

pytestmark = pytest.mark.slow
_SERVE = ["serve", "--port=0", "--turn-model=none", "--turn-text-model=none"]


async def test_a_models_name_chooses_an_adapter(tmp_path):
    for name in ("pirate", "poet"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "adapter_config.json").write_text('{"r": 8}')
    loras = ["--lora-modules", f"pirate={tmp_path}/pirate", f"poet={tmp_path}/poet"]
    with running(*_SERVE, *serve_flags(tmp_path, "cpu"), *loras, env=AS_ON_A_GPU) as server:
        cards = server.wait_ready().get("/v1/models").json()["data"]
        assert [card["id"] for card in cards][1:] == ["pirate", "poet"]
        body = {"messages": [{"role": "user", "content": "Hi."}], "max_tokens": 3}
        assert server.post("/v1/chat/completions", body | {"model": "any"}).is_success
        assert "adapter" not in server.errors()
        assert server.post("/v1/chat/completions", body | {"model": "poet"}).is_success
        assert "/poet" in server.errors() and "/pirate" not in server.errors()
        async with calling(server, "?model=pirate") as call:
            await call.ask("Hi.")
        assert server.errors().endswith("/pirate\n")


async def test_another_model_writes_the_notes_and_only_the_first_takes_the_temperature():
    with model_server() as main, model_server() as notes:
        notes.answer = lambda path, body: (
            says("A cat sits on a rug.") if path == CHAT and body.get("stream") else None
        )
        flags = [f"--{part}-url={main.url}" for part in ("remote", "asr", "tts")]
        flags += ["--temperature=0.8", "--chunk-frames=1", "--summarizer-model=a-chat"]
        with running(*_SERVE, *flags, f"--summarizer-backend-url={notes.url}") as server:
            async with calling(server.wait_ready()) as call:
                await call.ask("Hi.")
                assert main.bodies()[-1]["temperature"] == 0.8
                main.next_answers(
                    says("something to look for"), says("present: Is there a dog? Done")
                )
                await call.update(watch={"query": "Tell me if you see a dog."})
                for name in ("chelsea", "coffee"):
                    await call.send(
                        "input_video_buffer.append", image=b64(encoded(photograph(name)))
                    )
                    await call.until("watch.decision")
                while "A cat sits on a rug." not in str(call.of("watch.memory")):
                    await call.until("watch.memory")
        assert "temperature" not in notes.bodies()[-1]
        notes.answer = lambda *_: (401, {"error": {"message": "No."}})
        result = antiphon(*_SERVE, *flags, f"--summarizer-backend-url={notes.url}")
        assert_one_sentence(result, "summarizer server", "--summarizer-backend-url")
