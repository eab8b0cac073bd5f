"""A watch with the default model: over the realtime socket, in ticks, and by `antiphon watch`."""

import base64
import contextlib
import io
import json
import random

import openai
import pytest
from PIL import Image

import antiphon_client
from antiphon_client import Alert, Trouble
from antiphon_protocol.server_events import WatchDecision
from tests.support.footage import filmed
from tests.support.media import b64, clip, encoded, image_url, photograph, silence, speech
from tests.support.servers import antiphon, calling, words_of
from tests.support.upstream import upstream

CAT = "Let me know if the cat shows up."


async def show(call, name, second, rng=random.Random(0)):  # noqa: B008
    frame = b64(encoded(filmed(photograph(name), rng)))
    await call.send("input_video_buffer.append", image=frame, timestamp_ms=second * 1000)
    return await call.until("watch.decision")


@pytest.mark.slow
@pytest.mark.parametrize("reads_notes_out", [True, False], ids=["small", "cpu"])
async def test_asked_aloud_it_speaks_up_once_and_recalls_it_300_frames_later(
    request, reads_notes_out
):
    server = request.getfixturevalue("server" if reads_notes_out else "cpu_server")
    async with calling(server) as call:
        await call.update(watch={})
        await call.stream(speech(CAT) + silence(0.7))
        promise = "Okay. I have no picture yet, so I'll watch once the camera is on."
        assert words_of(await call.response()) == promise
        assert (await show(call, "rocket", 0))["action"] == "silence"
        assert (await show(call, "chelsea", 1))["action"] == "response"
        remark = await call.response()
        assert "cat" in words_of(remark) and words_of(remark)[0].isupper()
        assert remark["output"][0]["content"][0]["type"] == "output_audio"
        await call.send("input_video_buffer.append", image="AAAA")
        assert (await call.until("error"))["error"]["code"] == "invalid_media"

        names = ["chelsea", "coffee", *["rocket"] * 300]
        later = [await show(call, name, second) for second, name in enumerate(names, start=2)]
        assert {each["action"] for each in later} == {"silence"}
        assert sum(not each["unchanged"] for each in later) == 2
        told = await call.ask("What happened earlier?")
        assert "cat" in told
        if reads_notes_out:
            assert "At 1 second" in told
            assert (await call.ask("Did you see any coffee?")).startswith("At 3 seconds: ")
        else:
            assert "1 second" in await call.ask("When did the cat come?")
            assert "3 seconds" in await call.ask("When did you see the coffee?")
        summaries = call.of("watch.memory")[-1]["mid_term_summaries"]
        assert len(summaries) == 3 and "coffee" in summaries[0]["summary_text"]


@pytest.mark.slow
def test_ticks_work_with_any_vision_model_and_other_chats_are_plain(server):
    sdk = openai.OpenAI(base_url=f"{server.http}/v1", api_key="unused")

    def chat(*parts, **how):
        parts = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        return sdk.chat.completions.create(
            model="any", messages=[{"role": "user", "content": parts}], **how
        )

    def tick(name, *text):
        return chat(image_url(photograph(name)), *text, extra_body={"session_id": "a"}).interaction

    assert tick("coffee", "is there a cat?")["action"] == "silence"
    assert "coffee" in tick("coffee", "What is in the cup?")["text"].lower()
    assert "cat" in tick("chelsea")["text"]
    server.post("/reset", {"session_id": "a"})

    reply = chat("What is the capital of France?", max_tokens=3, user="someone")
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 3)
    assert not hasattr(reply, "interaction")
    chunks = chat("What is the capital of France?", max_tokens=9, stream=True)
    assert "Paris" in "".join(each.choices[0].delta.content or "" for each in chunks)
    with pytest.raises(openai.BadRequestError, match=r"messages\[0\].content\[0\].image_url"):
        chat({"type": "image_url", "image_url": {"url": "data:,AAAA"}})


@pytest.mark.slow
async def test_the_mage_dialect_comments_with_any_vision_model(server):
    async with calling(server, path="/v1/mage-vl/duplex", check=lambda event: event) as call:
        window = {"data": {"video_base64": b64(clip([photograph("chelsea")] * 3))}}
        await call.send("input.append", modality="video", data=window)
        await call.until("response.done")
        assert "cat" in "".join(each["data"] for each in call.of("response.delta"))


def test_the_command_reads_a_file_and_sends_each_alert_with_its_frame(server, tmp_path):
    scenes = [photograph(name) for name in ["coffee"] * 2 + ["chelsea"] * 2]
    (video := tmp_path / "door.mp4").write_bytes(clip(scenes, rate=1))
    with upstream() as hook:
        hook.answer = lambda *_: (200 if len(hook.requests) > 1 else 503, {})
        flags = ["--url", server.url, "--webhook", hook.url, "--jsonl", tmp_path / "alerts.jsonl"]
        result = antiphon("watch", video, CAT, *flags)
    assert result.returncode == 0, result.stderr
    (alert,) = map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines())
    assert [body for _, _, body in hook.requests] == [alert, alert]
    assert (alert["type"], alert["version"], alert["timestamp_ms"]) == ("alert", 1, 2000)
    assert Image.open(io.BytesIO(base64.b64decode(alert["frame"].partition(",")[2]))).size == (
        320,
        240,
    )
    assert "0:00:00  " in result.stdout and f"0:00:02  {alert['text']}" in result.stdout

    missing = antiphon("watch", tmp_path / "none.mp4", CAT, "--url", server.url)
    assert missing.returncode == 2 and "No such file" in missing.stderr


@pytest.mark.slow
def test_the_blocking_client_watches_too(server, tmp_path):
    photograph("chelsea").save(file := tmp_path / "cat.png")
    news = antiphon_client.watch_sync(str(file), CAT, url=server.url, threshold=1.0)
    assert [(each.action, each.threshold) for each in news] == [("silence", 1.0)]
    *_, answer = antiphon_client.watch_sync(str(file), "What animal is this?", url=server.url)
    assert "cat" in answer.text.lower()


@pytest.mark.slow
async def test_a_camera_that_is_lost_is_told_of_and_taken_up_again(server):
    coffee, cat = (encoded(photograph(name)) for name in ("coffee", "chelsea"))
    with upstream() as camera:
        camera.picture, told = lambda: coffee, []
        source = camera.url.replace("//", "//admin:hunter2@") + "/video"
        async with contextlib.aclosing(antiphon_client.watch(source, CAT, url=server.url)) as news:
            async for each in news:
                if isinstance(each, WatchDecision) and not told:
                    camera.picture = lambda: None
                elif isinstance(each, Trouble):
                    told.append(each)
                    camera.picture = lambda: cat
                elif isinstance(each, Alert):
                    break
    assert [each.kind for each in told] == ["source_lost", "source_back"]
    assert "hunter2" not in told[0].message
