"""The default gate on real pictures, and a watch beside a second server."""

import asyncio
import contextlib
import json
import random
from pathlib import Path
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from PIL import Image

import antiphon_client
from antiphon_client import Alert, Trouble
from antiphon_protocol.server_events import WatchDecision
from tests.support import footage
from tests.support.media import b64, encoded, photograph
from tests.support.servers import SMALL_SPEECH, calling, running, words_of
from tests.support.upstream import upstream

pytestmark = pytest.mark.slow
needs_opencv = pytest.mark.skipif(not footage.OPENCV.exists(), reason="needs Debian's opencv-doc")


async def decisions(server, request, frames):
    async with calling(server) as call:
        await call.update(watch={"query": request}, output_modalities=["text"])
        await call.until("watch.requests")
        for second, frame in enumerate(frames):
            await call.send(
                "input_video_buffer.append", image=b64(encoded(frame)), timestamp_ms=second * 1000
            )
            if (await call.until("watch.decision"))["action"] == "response":
                print(f"  {request!r} at {second}: {words_of(await call.response())}")
        return call.of("watch.decision")


@needs_opencv
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("half", ["TUNED_ON", "SET_ASIDE"])
async def test_events_are_announced_within_two_frames_and_few_others_fire(cpu_server, half):
    events = announced = others = wrong = 0
    for pair in getattr(footage, half):
        frames, on = zip(*footage.stream(*pair), strict=True)
        found = await decisions(cpu_server, pair[0], frames)
        print(pair[0], [each["score"] and round(each["score"], 2) for each in found])
        fired = {at for at, each in enumerate(found) if each["action"] == "response"}
        starts = [at for at in range(1, len(on)) if on[at] and not on[at - 1]]
        timely = {min(hits) for at in starts if (hits := fired & {at, at + 1})}
        events, announced = events + len(starts), announced + len(timely)
        others, wrong = others + len(on) - len(timely), wrong + len(fired - timely)
    print(f"{half}: {announced} of {events} events; {wrong} of {others} other frames fired")
    assert wrong <= 0.02 * others and announced >= 0.9 * events


@pytest.fixture(scope="module")
def empty_square(cpu_server):
    """The decisions on an hour of an empty square, and on a distant figure who then comes."""
    with av.open(footage.OPENCV / "data/vtest.avi") as clip:
        pixels = [frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)][::20]
    empty = np.median(pixels, axis=0).astype(np.uint8)  # the square, without its passers-by
    visited = empty.copy()
    visited[210:320, 240:300] = pixels[0][210:320, 240:300]  # one of them, a seventh of the height
    rng, scene = random.Random(0), Image.fromarray(empty)

    def frames():
        for second in range(3_600):
            light = 1 + 0.1 * np.sin(second / 300)  # clouds
            yield footage.filmed(scene.point(lambda v, light=light: v * light), rng, noise=6)
        yield footage.filmed(Image.fromarray(visited).point(lambda v: v * light), rng, noise=6)

    *hour, last = asyncio.run(decisions(cpu_server, "Tell me if anyone comes by.", frames()))
    cpu_server.wait_idle()
    judged = [round(each["score"], 2) for each in hour if not each["unchanged"]]
    print(f"Judged {len(judged)} of {len(hour)} frames: {judged}; the figure: {last['score']:.2f}")
    return hour, last


@needs_opencv
def test_an_hour_of_noise_raises_no_alert(empty_square):
    hour, _ = empty_square
    assert not [each for each in hour if each["action"] != "silence"]


@needs_opencv
def test_a_figure_who_comes_after_that_hour_raises_an_alert(empty_square):
    _, figure = empty_square
    assert figure["action"] == "response"


@needs_opencv
def test_noise_and_clouds_are_not_judged_again_but_a_distant_figure_is(empty_square):
    (_, *later), figure = empty_square
    assert all(each["unchanged"] and each["action"] == "silence" for each in later)
    assert not figure["unchanged"]


async def test_a_second_antiphon_answers_a_hard_question_while_the_first_goes_on_watching(server):
    flags = ["--port=0", f"--delegation-backend-url={server.http}/v1", *SMALL_SPEECH]
    with running("serve", *flags) as first:
        async with calling(first.wait_ready()) as call:
            await call.update(watch={"query": "Tell me when you see a rocket."})
            await call.send("input_video_buffer.append", image=b64(encoded(photograph("chelsea"))))
            await call.until("watch.decision")
            assert (
                await call.ask("Explain in one sentence which animal this is.")
                == "Let me look into that."
            )
            await call.send("input_video_buffer.append", image=b64(encoded(photograph("chelsea"))))
            await call.until("watch.decision")
            ready = await call.until("watch.delegation")
            assert ready["status"] == "ready" and "cat" in ready["digest"]
            spoken = await call.response()
            assert words_of(spoken) == ready["digest"] and call.of("output_audio.delta")


async def test_a_watch_outlasts_its_server_and_does_not_tell_the_same_thing_again(joyvl):
    red, black = (encoded(Image.new("RGB", (64, 48), each)) for each in ("red", "black"))
    flags, told = ["serve", f"--model={joyvl}", "--no-memory", *SMALL_SPEECH], []
    with upstream() as camera, contextlib.ExitStack() as servers:
        camera.picture = lambda: red
        server = servers.enter_context(running(*flags, "--port=0")).wait_ready()
        async with contextlib.aclosing(
            antiphon_client.watch(camera.url, "Watch.", url=server.url)
        ) as news:
            async for each in news:
                if isinstance(each, Alert | Trouble):
                    told.append(getattr(each, "kind", "alert"))
                if told == ["alert"]:
                    await asyncio.to_thread(servers.close)
                elif isinstance(each, Trouble) and each.kind == "server_lost":
                    servers.enter_context(running(*flags, f"--port={urlsplit(server.url).port}"))
                elif isinstance(each, WatchDecision) and told[-1:] == ["server_back"]:
                    told += ["gone"] * (each.score < 0.5)
                    camera.picture = lambda lit=each.score < 0.5: red if lit else black
                elif told.count("alert") == 2:
                    break
    assert told == ["alert", "server_lost", "server_back", "gone", "alert"]


async def test_only_a_turn_about_an_alert_changes_the_watch(cpu_server):
    standing = {
        "Let me know if a dog comes in.": 1,
        "Also shout when someone sits down.": 2,
        "I need to stop eating so late.": 2,
        "Stop looking out for cats.": 2,
        "Forget about the dog.": 1,
        "Stop watching.": 0,
    }
    async with calling(cpu_server) as call:
        await call.update(watch={}, output_modalities=["text"])
        for turn, count in standing.items():
            await call.send("input_video_buffer.append", image=b64(encoded(photograph("rocket"))))
            await call.ask(turn)
            assert len(call.of("watch.requests")[-1]["requests"]) == count, turn


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("Say when the light is on", "watch.requests"),
        ("Alert me if the stove is on", "watch.requests"),
        ("Tell me when the phone rings", "error"),
        ("Let me know if you smell smoke", "error"),
    ],
)
async def test_only_what_cannot_be_seen_is_refused(cpu_server, query, answer):
    async with calling(cpu_server) as call:
        await call.send("session.update", session={"watch": {"query": query}})
        assert await call.until(answer)


async def test_a_request_keeps_its_state_its_place_and_what_it_waits_for(cpu_server):
    """A model wrote the requests and their labels, with no sight of the reader's examples."""
    cases, misread = json.loads(Path(__file__).with_name("watch_requests.json").read_bytes()), []
    for case in cases:
        async with calling(cpu_server) as call:
            await call.update(watch={"query": case["request"]})
            (read,) = (await call.until("watch.requests"))["requests"]
        words = read["question"].lower().removesuffix(" in this image?")
        is_whole = all(any(stem in words for stem in stems) for stems in case["needs"])
        if not is_whole or [each["answer"] for each in read["conditions"]] != [case["answer"]]:
            misread.append((case["request"], read["conditions"]))
    assert len(misread) <= 0.1 * len(cases), misread
