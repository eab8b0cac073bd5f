"""A chat model with a vision model as its eyes. The chat model repeats what it is told."""

import pytest
from PIL import Image

from tests.server.test_sight import image_part
from tests.support.eyes import WITH_EYES
from tests.support.media import b64, encoded, photograph
from tests.support.servers import SMALL_MODELS, calling, running


@pytest.fixture(scope="module")
def server():
    with running("serve", "--port=0", env=WITH_EYES) as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


def painted(colour):
    return encoded(Image.new("RGB", (64, 64), colour))


async def show(call, *colours):
    for colour in colours:
        await call.send("input_video_buffer.append", image=b64(painted(colour)))


async def told(call, text, *parts):
    """What the chat model was told before the words, and after them."""
    before, _, after = (await call.ask(text, *parts, max_output_tokens=400)).rpartition(text)
    return before, after


async def test_it_looks_only_when_asked_remembers_what_it_saw_and_knows_when_it_cannot(server):
    async with calling(server) as call:
        await show(call, "red")
        assert await told(call, "Hello.") == ("", "")
        assert "Red" in (await told(call, "What do you see?"))[1]
        await call.send("input_video_buffer.clear")
        before, after = await told(call, "What do you see now?")
        assert "Red" in before and "turned off" in before
        assert "cannot see" in after


async def test_a_video_is_told_from_several_frames_and_not_with_the_one_before(server):
    async with calling(server) as call:
        await show(call, "red", "green", "blue")
        assert "First: Red. Then: Green. Then: Blue." in (await told(call, "The video?"))[1]
        await show(call, "green", "blue")
        assert "First: Green. Then: Blue." in (await told(call, "This video?"))[1]
        await show(call, "red")
        await call.send("input_video_buffer.clear")
        await show(call, "blue", "green")
        before, after = await told(call, "That video?")
        assert "something else" in before and "First: Blue. Then: Green." in after


async def test_an_attached_picture_is_always_described(server):
    async with calling(server) as call:
        assert "Green" in (await told(call, "Hello.", image_part(painted("green"))))[0]
    url = image_part(painted("blue"))["image_url"]
    content = [{"type": "image_url", "image_url": {"url": url}}]
    completion = server.sdk().chat.completions.create(
        model="any", messages=[{"role": "user", "content": content}]
    )
    assert "Blue" in completion.choices[0].message.content


@pytest.mark.slow
async def test_either_role_may_be_on_another_server():
    cat = image_part(encoded(photograph("chelsea")))
    with running("serve", "--port=0") as other:
        url = f"{other.wait_ready().http}/v1"
        eyes = "--vision-model=HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
        for flags in ([*SMALL_MODELS, f"--vision-url={url}"], [f"--remote-url={url}", eyes]):
            with running("serve", "--port=0", *flags) as server:
                async with calling(server.wait_ready()) as call:
                    assert "cat" in (await call.ask("Which animal is this?", cat)).lower()
