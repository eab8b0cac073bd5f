"""What a call leaves in its record, `antiphon records`, and usage by key."""

import json
import stat
import wave
from datetime import datetime

import pytest

from antiphon_bench.evaluation import script
from antiphon_gateway.runtime import record_format
from antiphon_gateway.runtime.record_writer import RecordFile, RecordWriter
from antiphon_protocol import limits
from tests.public.conftest import OTHER_KEY, bearing, mint
from tests.support.media import silence
from tests.support.parrot import tone
from tests.support.servers import antiphon, assert_one_sentence, calling
from tests.support.waiting import until

AWKWARD = 'Say "\\" \x1b[2J\x7f\u2028 😀 [[cases]]'


def lines_of(records, call_id):
    files = records.glob(f"*{call_id}.jsonl")
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


async def test_a_record_has_the_words_as_heard_and_becomes_a_script(server, records, tmp_path):
    secret = mint(server, prompt={"id": "desk"}, metadata={"user": "7"})
    async with calling(server, additional_headers=bearing(secret)) as call:
        call_id = (await call.until("session.created"))["session"]["id"]
        (greeting,) = (await call.response())["output"]
        await call.send("conversation.item.truncate", item_id=greeting["id"], audio_end_ms=250)
        await call.stream(tone(1) + silence(0.7))
        await call.response()
        await call.write('show_map{"city":"Oslo"}')
        await call.send("response.create", response={"metadata": {"step": "map"}})
        (used,) = (await call.response())["output"]
        output = {"type": "function_call_output", "call_id": used["call_id"], "output": "Shown."}
        await call.send("conversation.item.create", item=output)
        await call.ask(AWKWARD)
        server.post(f"/v1/realtime/calls/{call_id}/hangup", headers=server.auth)
    await until(lambda: [line for line in lines_of(records, call_id) if line["type"] == "end"])

    header, *lines = lines_of(records, call_id)
    assert header.items() >= {"type": "header", "version": 1, "key": "web"}.items()
    of = lambda kind: [line for line in lines if line["type"] == kind]  # noqa: E731
    assert of("settings")[0]["metadata"] == {"user": "7"} and lines[-1]["reason"] == "hangup"
    first, second = of("message")[:2]
    assert (first["text"], first["whole_text"]) == ("Hello", "Hello stranger.")
    assert (second["text"], second["spoken"]) == ("A tone of 1 seconds.", True)
    assert [of("tool_call")[0]["name"], of("tool_output")[0]["output"]] == ["show_map", "Shown."]
    _, spoken, asked, _ = of("response")
    assert "transcribe" in spoken["wait_ms"] and spoken["output_tokens"] >= 5
    assert asked["metadata"] == {"step": "map"}
    (file,) = records.glob(f"*{call_id}*")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (records, file)] == [0o700, 0o600]

    def run(*arguments):
        return antiphon(
            "records", *arguments, f"--records={records}", check=True, cwd=tmp_path
        ).stdout

    (row,) = (row.split() for row in run().splitlines() if call_id in row)
    assert row[3:5] == ["web", "desk"] and row[-1] == "hangup"
    shown = run("show", call_id[:12])
    assert "Agent: Hello [cut short]" in shown and "\x1b" not in shown
    (toml := tmp_path / "call.toml").write_text(run("script", call_id))
    (case,) = script.load(str(toml))
    assert [turn.say or turn.text for turn in case.turns][::2] == ["A tone of 1 seconds.", AWKWARD]
    assert case.turns[1].expect.calls[0].arguments == {"city": "Oslo"}
    run("audio", call_id)
    with wave.open(str(tmp_path / f"{call_id}-caller.wav")) as sound:
        assert sound.readframes(10**6) == tone(1) + silence(0.7)


async def test_metrics_give_usage_by_the_name_of_a_key(server):
    names = ("calls", "input_tokens", "output_tokens", "requests")
    before = [server.metric(f"antiphon_key_{name}_total") for name in names]
    async with calling(server, additional_headers=bearing(mint(server, OTHER_KEY))) as call:
        await call.ask("One two three")
    body = {"messages": [{"role": "user", "content": "Four"}]}
    server.post("/v1/chat/completions", body, headers=bearing(OTHER_KEY)).raise_for_status()
    after = [server.metric(f"antiphon_key_{name}_total") for name in names]
    assert [new["other"] - old["other"] for old, new in zip(before, after)] == [1, 2, 4, 1]  # noqa: B905
    assert [each["web"] for each in before] == [each["web"] for each in after]
    assert OTHER_KEY not in server.get("/metrics", headers=server.auth).text


@pytest.mark.slow
async def test_a_disk_that_fails_costs_lines_and_no_call_and_sound_is_off_by_default(
    gateway, tmp_path
):
    with gateway(f"--records={tmp_path}") as server:
        async with calling(server.wait_ready(), additional_headers=server.auth) as call:
            await call.ask("Before", output_modalities=["audio"], max_output_tokens=1)
            await until(
                lambda: any(b'"response"' in each.read_bytes() for each in tmp_path.iterdir())
            )
            (file,) = tmp_path.iterdir()
            kept = file.read_bytes()
            file.unlink()
            file.symlink_to("/dev/full")
            assert "During" in await call.ask("During")
            await until(lambda: server.metric("antiphon_lost_record_lines")[""] >= 3)
            file.unlink()
            file.write_bytes(kept + b'{"type":"mess')
            await call.ask("After")
        await until(lambda: b'"end"' in file.read_bytes())
        assert server.errors().count("Cannot write records") == 1
    kinds = [type(line).__name__ for line in record_format.read_lines(file)]
    assert kinds[-5:] == ["Gap", "Message", "Message", "Response", "End"] and "Audio" not in kinds


def test_a_record_stops_at_its_limit_and_still_says_why_its_call_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1_000)
    writer = RecordWriter(str(tmp_path), keeps_sound=False)
    file = RecordFile(record_format.Header(1, "sess_1", "web", "websocket", datetime(2030, 1, 1)))
    for line in [
        *[record_format.Message(0, "id", "user", "a" * 300)] * 9,
        record_format.End(0, "idle"),
    ]:
        writer.add(file, line)
    writer.close()
    kinds = [type(line).__name__ for line in record_format.read_lines(*tmp_path.iterdir())]
    assert kinds == ["Message", "Message", "Gap", "End"] and writer.lost_lines == 7


@pytest.mark.slow
def test_the_command_names_what_is_wrong(tmp_path):
    (newer := tmp_path / "a.jsonl").write_text('{"type": "header", "version": 2}\n')
    assert_one_sentence(antiphon("records"), "--records")
    assert_one_sentence(antiphon("records", "show", newer), "version 2")
    assert_one_sentence(antiphon("records", "show", "sess_9", f"--records={tmp_path}"), "sess_9")
    assert_one_sentence(antiphon("records", "play"), "action", "play")
