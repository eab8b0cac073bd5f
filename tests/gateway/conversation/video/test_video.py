"""Generated video in a scripted conversation, on both surfaces."""

import base64
import random
from collections import Counter

import msgspec
import pytest

from antiphon_gateway.dialects.video import Video
from antiphon_protocol import limits, link
from tests.support.scripted import INFO, Script

PIPELINE = link.DiffusionInfo("tiny", 2048**2, video=link.VideoInfo(33, 132))
DRAWS = msgspec.structs.replace(INFO, diffusion=PIPELINE)


class Filmed(Script):
    def __init__(self, info=DRAWS, **how):
        super().__init__(info=info, **how)

    def start(self, **fields):
        self.send("output_video.start", **{"prompt": "P", "realtime": False, **fields})

    def steer(self, name, **fields):
        self.send("output_video.steer", **{"event_id": name, "prompt": name, **fields})

    @property
    def job(self):
        return self.last(link.StartVideo).job

    def draw(self, count=1, data=b"c"):
        for _ in range(count):
            self.engine(link.ChunkDrawn, self.job)
            self.engine(link.FilePart, self.job, last=True, data=data)

    def end(self, job=None):
        self.engine(link.FilePart, job or self.job, last=True, data=b"t")
        self.engine(link.Ended, job or self.job, "done")

    def video(self):
        return [base64.b64decode(each["video"]) for each in self.of("output_video.chunk")]


def test_a_finite_video_has_as_many_events_as_chunks():
    call = Filmed()
    call.start(max_chunks=3)
    call.draw(3)
    call.end()
    assert call.video() == [b"c", b"c", b"ct"] and len(call.all(link.NextChunk)) == 3
    assert call.events[-1].items() >= {"status": "completed", "chunks": 3}.items()


def test_a_reader_that_stops_stops_the_drawing():
    call = Filmed()
    call.start()
    call.reading = False
    call.draw(2)
    assert len(call.all(link.NextChunk)) == 2
    call.read()
    assert len(call.all(link.NextChunk)) == 3


def test_an_endless_video_keeps_one_chunk_ahead_of_its_player():
    call = Filmed()
    call.start(realtime=None, fps=33)
    call.draw(2)
    call.wait(0.99)
    assert len(call.all(link.NextChunk)) == 2
    call.wait(0.02)
    assert len(call.all(link.NextChunk)) == 3


def test_a_large_chunk_comes_in_events_that_small_clients_can_read():
    call = Filmed()
    call.start()
    call.draw(data=(data := random.Random(0).randbytes(3 * limits.VIDEO_EVENT_BYTES)))
    told = [(each["index"], each["num_frames"]) for each in call.of("output_video.chunk")]
    assert b"".join(call.video()) == data and told == [(0, 33), (0, 0), (0, 0)]


def test_a_video_may_start_while_the_last_is_stopping():
    call = Filmed()
    call.start()
    call.draw()
    call.start()
    assert call.refusal()[0] == "video_already_active"
    first = call.job
    call.send("output_video.stop")
    call.start(prompt="Q")
    assert not call.all(link.NextChunk, job=call.job)
    call.end(first)
    assert call.last(link.NextChunk).blend == {"Q": 1} and call.video() == [b"c", b"t"]


@pytest.mark.parametrize("seed", range(60))
def test_every_queued_steer_ends_once_however_the_video_ends(seed):
    rng, call = random.Random(seed), Filmed()
    call.start(max_chunks=rng.choice([None, 4]))
    drawn = encoded = 0
    for step in range(rng.randrange(30)):
        if (move := rng.random()) < 0.4:
            call.steer(f"s{step}", transition_chunks=rng.randrange(4))
        elif move < 0.7 and drawn < len(call.all(link.NextChunk)):
            call.engine(link.ChunkDrawn, call.job)
            drawn += 1
        elif encoded < drawn:
            call.engine(link.FilePart, call.job, last=True, data=b"c")
            encoded += 1
    if rng.random() < 0.3:
        call.detach()
    else:
        call.send("output_video.stop")
        for _ in range(drawn - encoded):
            call.engine(link.FilePart, call.job, last=True, data=b"c")
        call.end()
    lists = ("completed_event_ids", "superseded_event_ids")
    ends = Counter(name for event in call.events for key in lists for name in event.get(key, ()))
    assert ends == Counter(each["event_id"] for each in call.of("output_video.steer.queued"))
    assert call.one("output_video.done") == call.events[-1]


def test_a_bad_steer_fails_alone():
    call = Filmed()
    call.steer("A")
    assert call.refusal()[0] == "interaction_failed"
    call.start()
    call.steer("A")
    for fields, refusal in [
        ({"event_id": "A"}, ("event_id_conflict", "event_id")),
        ({"prompt": " "}, ("invalid_value", "prompt")),
        ({"transition_chunks": 65}, ("invalid_value", "transition_chunks")),
    ]:
        call.steer("B", **fields)
        assert call.refusal() == refusal and call.events[-1]["error"]["event_id"] in "AB"
    call.draw()
    assert call.last(link.NextChunk).blend == pytest.approx({"P": 2 / 3, "A": 1 / 3})


@pytest.mark.parametrize("follows", [True, False])
def test_turns_steer_only_a_video_that_follows_speech(follows):
    call = Filmed()
    call.start(follow_speech=follows)
    for words in ("a blue ball", ""):
        call.speak(words)
        call.end_turn(words)
    call.write("a green square")
    call.write("Be brief.", role="system")
    queued = [each["prompt"] for each in call.of("output_video.steer.queued")]
    assert queued == ["a blue ball", "a green square"] * follows


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"size": "65x64"}, "size"),
        ({"size": "4096x2160"}, "size"),
        ({"size": "big"}, "size"),
        ({"width": 64}, "height"),
        ({"fps": 0}, "fps"),
        ({"max_chunks": 0}, "max_chunks"),
        ({"num_inference_steps": 201}, "num_inference_steps"),
        ({"lora": {"name": "x", "path": "/etc/passwd"}}, "lora.name"),
        ({"image": "http://127.0.0.1:1/a.png"}, "image"),
        ({"prompt": ""}, "prompt"),
    ],
)
def test_limits_are_checked_before_any_work(fields, param):
    call = Filmed()
    call.start(**fields)
    assert call.refusal()[1] == param and not call.all(link.StartVideo)


def test_a_missing_model_is_named_by_its_flag():
    stills = msgspec.structs.replace(INFO, diffusion=link.DiffusionInfo("sd", 2048**2))
    for info in (INFO, stills):
        (call := Filmed(info)).start()
        assert "--diffusion" in call.events[-1]["error"]["message"]
    call = Filmed(msgspec.structs.replace(DRAWS, only_draws=True))
    call.send("response.create")
    call.start(follow_speech=True)
    assert ["--model" in each["error"]["message"] for each in call.events] == [True, True]
    assert not call.all(link.Prefill)


def test_the_socket_reads_the_fields_from_wherever_its_clients_put_them():
    call = Filmed(dialect=Video)
    call.send(
        "session.start",
        prompt="P",
        model="tiny",
        size="64x32",
        width=128,
        seed=None,
        seconds="3",
        video_params={"fps": 16, "height": 16},
        sampling_params={"seed": 4, "fps": 12},
        extra_params={"is_amplify_first_chunk": True, "video_codec_options": {"x": "y"}},
    )
    start, config = call.last(link.StartVideo), call.one("video.start")["config"]
    wanted = {"width": 64, "height": 32, "seed": 4, "is_amplify_first_chunk": True}
    assert (start.sampling.given(), start.fps, config["prompt"]) == (wanted, 12, "P")
    call.draw(2)
    assert [each.frames for each in call.all(link.NextChunk)] == [33, 3]
    assert None not in config.values()


@pytest.mark.parametrize(
    "start",
    [
        {"type": "session.ping"},
        {"prompt": None},
        {"format": "mp4"},
        {"model": "other"},
        {"num_frames": 10**9},
        {"extra_params": {"preencode_mp4": True}},
        {"sampling_params": 3},
        {"prompt": "x" * (4 << 20)},
    ],
)
def test_a_bad_start_ends_the_socket(start):
    call = Filmed(dialect=Video)
    call.raw(msgspec.json.encode({"type": "session.start", "prompt": "P", **start}))
    assert call.types() == ["error"] and call.events[0]["code"] and call.dialect.is_over


@pytest.mark.parametrize(
    ("interaction", "cause"),
    [
        (None, "interaction"),
        ({"event": []}, "interaction.event"),
        ({"event": {}}, "prompt"),
        ({"event": {"prompt": " "}}, "blank"),
        ({"event": {"prompt": "A"}, "event_id": ""}, "event_id"),
        ({"event": {"prompt": "A", "negative_prompt": "B"}}, "negative_prompt"),
        ({"event": {"multi_modal_data": {}}}, "multi_modal_data"),
        ({"event": {"prompt": "A", "multi_modal_data": {"camera": {}}}}, "'camera'"),
        *(({"event": {"prompt": "A"}, "transition_chunks": n}, "chunks") for n in (-1, True, 1.5)),
    ],
)
def test_a_bad_interaction_is_refused_before_it_is_queued(interaction, cause):
    call = Filmed(dialect=Video)
    call.send("session.start", prompt="P")
    call.send("session.interaction", interaction=interaction and {"event_id": "e", **interaction})
    assert cause in call.events[-1]["message"] and not call.dialect.is_over
    assert call.events[-1].get("event_id") == (
        (interaction or {"event_id": None}).get("event_id", "e") or None
    )
    good = {"event_id": "e", "event": {"prompt": "A"}, "transition_chunks": 2.0}
    call.send("session.interaction", interaction=good)
    assert call.types() == ["video.start", "error", "session.interaction.queued"]


def test_thanks_is_answered_by_a_model_that_knows_it_draws_and_steers_nothing():
    call = Filmed()
    call.start(follow_speech=True)
    call.write("Thanks, that is lovely.")
    call.send("response.create")
    assert not call.of("output_video.steer.queued")
    assert "draw" in str(call.last(link.Generate).request.context)
