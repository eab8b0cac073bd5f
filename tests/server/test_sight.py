import asyncio
import itertools

import pytest

from tests.support.media import b64, clip, encoded, photograph, silence, speech
from tests.support.servers import calling, words_of


def image_part(data):
    return {"type": "input_image", "image_url": f"data:image/jpeg;base64,{b64(data)}"}


async def test_it_names_what_the_camera_shows_and_a_later_turn_still_knows(server):
    async with calling(server) as call:
        await call.update(max_output_tokens=24)
        for _ in range(3):
            await call.send("input_video_buffer.append", image=b64(encoded(photograph("chelsea"))))
        await call.stream(speech("What do you see?") + silence(0.7))
        response = await call.response()
        assert "cat" in words_of(response).lower()
        assert response["usage"]["input_token_details"]["image_tokens"] == 64
        await call.ask("My name is Marta.")
        assert "cat" in (await call.ask("Which animal was in the picture?")).lower()
        assert "Marta" in await call.ask("What is my name?")


@pytest.mark.parametrize("as_clip", [False, True])
@pytest.mark.slow
async def test_it_sees_an_image_part_and_a_clip(server, as_clip):
    async with calling(server) as call:
        parts = [] if as_clip else [image_part(encoded(photograph("coffee"), "PNG"))]
        if as_clip:
            await call.send(
                "input_video_buffer.append", video=b64(clip([photograph("coffee")] * 5))
            )
        answer = (await call.ask("What do you see?", *parts)).lower()
        assert any(word in answer for word in ("coffee", "espresso", "cup")), answer


async def test_bad_input_is_named_and_the_call_loses_nothing(server):
    damaged = encoded(photograph("chelsea"))[:4_000]
    async with calling(server) as call:
        await call.stream(speech("What is the capital")[:-9_600])
        await call.socket.send("{broken")
        await call.send("no.such.event")
        await call.send("input_audio_buffer.append", audio="not base64!")
        await call.send("input_video_buffer.append", image=b64(damaged), event_id="frame")
        await call.write("Look.", image_part(damaged))
        errors = [(await call.until("error"))["error"] for _ in range(5)]
        params = [None, "type", "audio", "image", "item.content[0].image_url"]
        assert [error["param"] for error in errors] == params
        assert errors[3]["event_id"] == "frame" and "truncated" in errors[3]["message"]
        await call.update(max_output_tokens=16)
        await call.stream(speech("of Germany?") + silence(0.7))
        assert "Berlin" in words_of(await call.response())


@pytest.mark.slow
async def test_speech_and_frames_without_end_are_compacted_while_another_call_goes_on(server):
    limit = {
        "type": "retention_ratio",
        "retention_ratio": 0.5,
        "token_limits": {"post_instructions": 250},
    }
    frames = [b64(encoded(photograph(name))) for name in ("chelsea", "coffee", "rocket")]
    sizes = []
    async with calling(server) as call, calling(server) as other:
        await call.update(truncation=limit, output_modalities=["text"], max_output_tokens=12)
        for turn in range(24):
            await call.send("input_video_buffer.append", image=frames[turn % 3])
            await call.stream(speech("Tell me what you see now.") + silence(0.7))
            sizes.append((await call.response())["usage"]["input_tokens"])
            assert "Paris" in await other.ask("What is the capital of France?", max_output_tokens=9)
            if sum(after < before for before, after in itertools.pairwise(sizes)) == 2:
                break
            await asyncio.sleep(2)  # summaries are written in spare time
        else:
            raise AssertionError(sizes)
    # Beyond the budget it may hold the first turn's fixed text, a summary, and two more turns.
    assert max(sizes) <= sizes[0] + 250 + 2 * (sizes[1] - sizes[0]), sizes
