"""A request after "Stop watching", by each way in."""

import pytest
from PIL import Image

from tests.support.media import b64, clip, encoded, image_url
from tests.support.servers import calling

RED = "Tell me when you see red."
PICTURE = Image.new("RGB", (64, 64), "red")


@pytest.fixture(scope="module")
def server(gateway):
    with gateway() as server:
        yield server.wait_ready()


@pytest.mark.parametrize("by_turn", [False, True])
async def test_on_the_realtime_socket(server, by_turn):
    async with calling(server) as call:
        await call.update(output_modalities=["text"], watch={"query": RED})
        assert await call.ask("Stop watching") == "Okay, I've stopped watching."
        assert (await call.update())["watch"]["query"] is None
        await (call.write(RED) if by_turn else call.update(watch={"query": RED}))
        await call.send("input_video_buffer.append", image=b64(encoded(PICTURE)))
        assert (await call.until("watch.decision"))["action"] == "response"


def test_in_ticks(server):
    def tick(text):
        content = [image_url("red"), {"type": "text", "text": text}]
        body = {"session_id": "again", "messages": [{"role": "user", "content": content}]}
        return server.post("/v1/chat/completions", body).json()["interaction"]["spoke"]

    said = [RED, "Never mind", "Never mind", RED, "Stop watching", "Let me know if red shows up."]
    assert [tick(text) for text in said] == [True, False, False, True, False, True]


async def test_on_the_mage_socket(server):
    async with calling(server, "?scores=1", dict, "/v1/mage-vl/duplex") as call:

        async def show(colour):
            video = clip([Image.new("RGB", (64, 64), colour)] * 2)
            data = {"data": {"video_base64": b64(video)}}
            await call.send("input.append", modality="video", data=data)
            return (await call.until("gate.score"))["score"]

        async def say(text):
            await call.send("input.append", modality="text", data=text)
            while (await call.until("response.created"))["trigger"] != "query":
                pass
            await call.until("response.done")

        await show("green")
        for _ in range(2):
            await say("Stop watching")
            await say(RED)
            await call.send("response.cancel")
            await call.until("response.cancelled")
            assert await show("red") == 1
            await show("green")
