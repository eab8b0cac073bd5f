"""The size of each part of an event: taken at its limit, and refused by name one past it."""

import base64
import gc
import json
import tracemalloc
from functools import partial

import msgspec
import pytest

from antiphon_gateway.dialects.duplex import Duplex
from antiphon_gateway.dialects.mage import Mage
from antiphon_gateway.dialects.video import Video
from antiphon_gateway.options import WatchOptions
from antiphon_gateway.parsing import inline_bytes
from antiphon_protocol import limits, link
from tests.gateway.conversation.test_bad_input import item, text, update
from tests.gateway.conversation.video.test_video import DRAWS
from tests.support.scripted import Script

PICTURE = {"type": "input_image", "image_url": "AAAA"}
MAGE = partial(Mage, None, WatchOptions(), scores=False)


def x(count):
    return "x" * count


def media(size):
    return base64.b64encode(bytes(size)).decode()


def event(kind, **fields):
    return {"type": kind, **fields}


def response(**fields):
    return event("response.create", response=fields)


def inputs(*contents):
    return response(input=[item(*content)["item"] for content in contents])


def video(**fields):
    return event("output_video.start", **{"prompt": "P", **fields})


def tools(count):
    return [{"type": "function", "name": f"tool{number}"} for number in range(count)]


def nested(depth):
    return update(tracing=json.loads('{"a":' * (depth - 2) + "{}" + "}" * (depth - 2)))


def values(count):
    return event("input_audio_buffer.clear", unknown=[0] * count)


def characters(count):
    whole, rest = divmod(count, limits.TEXT_CHARS)
    return inputs(*[[text(x(limits.TEXT_CHARS))]] * whole, [text(x(rest))])


def padded(fields, size):
    return fields | {"pad": x(size - len(json.dumps(fields | {"pad": ""})))}


def sound(**fields):
    return event("input_audio_buffer.append", **fields)


def frame(**fields):
    return event("input_video_buffer.append", **fields)


def shoot(**fields):
    return event("session.start", prompt="P", **fields)


# The limit, the field that a refusal names, and an event of a given size.
GA = [
    ("MEDIA_BYTES", "audio", lambda n: sound(audio=media(n))),
    ("MEDIA_BYTES", "image", lambda n: frame(image=media(n))),
    ("MEDIA_BYTES", "video", lambda n: frame(video=media(n))),
    ("MEDIA_BYTES", "image_url", lambda n: item(PICTURE | {"image_url": media(n)})),
    ("EVENT_VALUES", "values", values),
    ("TEXT_CHARS", "session.instructions", lambda n: update(instructions=x(n))),
    ("TEXT_CHARS", "response.instructions", lambda n: response(instructions=x(n))),
    ("TEXT_CHARS", "item.content", lambda n: item(text(x(n - 1)), text("x"))),
    ("ID_CHARS", "item.id", lambda n: item(text("x"), id=x(n))),
    ("ITEM_PARTS", "item.content", lambda n: item(*[text("x")] * n)),
    ("LABEL_CHARS", "event_id", lambda n: update() | {"event_id": x(n)}),
    ("METADATA_PAIRS", "metadata", lambda n: response(metadata={str(k): "" for k in range(n)})),
    ("METADATA_KEY_CHARS", "metadata", lambda n: response(metadata={x(n): ""})),
    ("METADATA_VALUE_CHARS", "metadata", lambda n: response(metadata={"key": x(n)})),
    ("SETTINGS_DEPTH", "nested", nested),
    ("OUTPUT_TOKENS", "session.max_output_tokens", lambda n: update(max_output_tokens=n)),
    ("OUTPUT_TOKENS", "response.max_output_tokens", lambda n: response(max_output_tokens=n)),
    ("TOOLS", "session.tools", lambda n: update(tools=tools(n))),
    ("TOOLS", "response.tools", lambda n: response(tools=tools(n))),
    ("ITEMS", "response.input", lambda n: inputs(*[[text("x")]] * n)),
    ("HISTORY_CHARS", "response.input", characters),
    ("PICTURES", "response.input", lambda n: inputs(*[[PICTURE]] * n)),
    ("PROMPT_CHARS", "prompt", lambda n: video(prompt=x(n))),
    ("PROMPT_CHARS", "negative_prompt", lambda n: video(negative_prompt=x(n))),
    ("LONGEST_SIDE", "width", lambda n: video(width=n, height=16)),
    ("LONGEST_SIDE", "size", lambda n: video(size=f"16x{n}")),
    ("VIDEO_PIXELS", "size", lambda n: video(size=f"1920x{-(-n // 3840) * 2}")),
    ("DENOISING_STEPS", "num_inference_steps", lambda n: video(num_inference_steps=n)),
    ("VIDEO_FPS", "fps", lambda n: video(fps=n)),
    ("VIDEO_FRAMES", "max_chunks", lambda n: video(max_chunks=n)),
]
OTHERS = [
    (Duplex, "DUPLEX_FRAMES", "video_frames", lambda n: sound(video_frames=["AAAA"] * n)),
    (Duplex, "DUPLEX_FRAME_CHARS", "video_frames", lambda n: sound(video_frames=["A" * n])),
    (Duplex, "LABEL_CHARS", "event", lambda n: event("turn.signal", event=x(n))),
    (MAGE, "MAGE_MESSAGE_BYTES", "--max-message-bytes", partial(padded, event("input.commit"))),
    (Video, "VIDEO_START_BYTES", "bytes", partial(padded, shoot())),
    (Video, "VIDEO_FRAMES", "num_frames", lambda n: shoot(num_frames=n)),
]


def errors(*events, **how):
    call = Script(info=DRAWS, auto_sync=False, **how)
    for each in events:
        call.raw(json.dumps(each))
    if call.all(link.Sync):
        for show in call.all(link.Show):
            call.engine(link.MediaRead, show.id)
        call.engine(link.Synced)
    return [each.get("error", each)["message"] for each in call.of("error")]


def check(name, cause, make, *earlier, **how):
    limit = getattr(limits, name)
    assert errors(*earlier, make(limit), **how) == []
    (message,) = errors(*earlier, make(limit + 1), **how)
    assert cause in message and str(limit) in message


@pytest.mark.parametrize(("name", "cause", "make"), GA, ids=[f"{c[0]}-{c[1]}" for c in GA])
def test_an_event(name, cause, make):
    check(name, cause, make)


@pytest.mark.parametrize(("dialect", "name", "cause", "make"), OTHERS, ids=[c[1] for c in OTHERS])
def test_an_event_of_another_dialect(dialect, name, cause, make):
    check(name, cause, make, dialect=dialect)


def test_an_event_during_a_video():
    steer = partial(event, "output_video.steer", prompt="Q")
    check("TRANSITION_CHUNKS", "transition_chunks", lambda n: steer(transition_chunks=n), video())
    ping = partial(padded, event("session.interaction", interaction={"event": {"prompt": "Q"}}))
    check("VIDEO_CONTROL_BYTES", "bytes", ping, shoot(), dialect=Video)


def test_the_name_of_a_videos_model():
    name = x(limits.VIDEO_MODEL_CHARS)
    call = Script(info=msgspec.structs.replace(DRAWS, model=name), dialect=Video)
    call.raw(json.dumps(shoot(model=name)))
    assert call.types() == ["video.start"]
    (message,) = errors(shoot(model=name + "x"), dialect=Video)
    assert "model" in message and str(len(name)) in message


def test_the_shortest_side():
    assert errors(video(size=f"{limits.SHORTEST_SIDE}x64")) == []
    (message,) = errors(video(size=f"{limits.SHORTEST_SIDE - 1}x64"))
    assert "16 to 8192 pixels a side" in message


def test_the_settings_as_a_whole():
    def described(size):
        return update(tools=[{"type": "function", "name": "f", "parameters": {"title": x(size)}}])

    call = Script(info=DRAWS)
    call.raw(json.dumps(described(0)))
    rest = len(msgspec.json.encode(call.conversation.settings))
    check("OTHER_EVENT_BYTES", "settings", lambda n: described(n - rest))


def test_base64_with_a_break_after_every_pair_takes_no_more_room_than_its_size():
    broken = "AA\nAA AA\r\nAA\t" * 100_000
    tracemalloc.start()
    try:
        assert inline_bytes(broken, "image") == bytes(600_000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * len(broken)


def test_a_refused_message_is_let_go_without_waiting_for_a_collection():
    call = Script()
    gc.disable(), tracemalloc.start()
    try:
        for _ in range(10):
            call.raw("[" + "0," * 2 * limits.EVENT_VALUES + "0]")
        held, _ = tracemalloc.get_traced_memory()
    finally:
        gc.enable(), tracemalloc.stop()
    assert len(call.of("error")) == 10 and held < limits.EVENT_VALUES
