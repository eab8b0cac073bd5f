"""Servers that only draw, with tiny random-weight pipelines."""

import base64
import io
import zipfile

import av
import httpx
import numpy as np
import openai
import pytest
import websockets
from PIL import Image

import antiphon_client
from antiphon_protocol import server_events as events
from tests.support.media import b64, encoded, frames_of, image_url, photograph
from tests.support.servers import antiphon, running
from tests.support.video_socket import filming

CAT = encoded(photograph("chelsea").resize((48, 32)), "PNG")
ENDLESS = {"prompt": "red", "n": 10, "num_inference_steps": 200, "size": "256x256"}


@pytest.fixture(scope="module")
def drawing_server(helios):
    with running("serve", "--port=0", f"--model={helios}") as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


@pytest.fixture
def server(drawing_server):
    yield drawing_server
    drawing_server.wait_idle()


def opened(data):
    return Image.open(io.BytesIO(base64.b64decode(data.rpartition(",")[2])))


async def test_a_video_comes_as_one_mp4_with_every_frame(server, helios):
    start = {"prompt": "red", "model": helios, "size": "80x48", "fps": 16, "num_frames": 150}
    async with filming(server, **start) as video:
        await video.steer("A", "blue")  # before the server has said a word
        done = await video.until("session.done")
        with pytest.raises(websockets.ConnectionClosedOK):
            await video.socket.recv()
    told = [(c["kind"], c["generation_chunk_index"], c["num_frames"]) for c in video.chunks]
    assert told == [*(("media", n, 33) for n in range(4)), ("media", 4, 18), ("trailer", None, 0)]
    assert [c["transport_chunk_index"] for c in video.chunks] == list(range(6))
    assert [c["active_event_ids"] for c in video.chunks] == [[], ["A"], ["A"], ["A"], [], []]
    assert (done["chunks"], done["stopped"]) == (6, False)
    assert {event["request_id"] for event in video.events} == {done["request_id"]}
    assert frames_of(video.data).shape == (150, 48, 80, 3) and video.data.count(b"moov") == 1
    with av.open(io.BytesIO(video.data)) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.has_b_frames) == ("h264", "yuv420p", False)
        assert np.diff([frame.time for frame in file.decode(video=0)]) == pytest.approx(1 / 16)


async def test_a_stopped_video_is_whole_and_bad_messages_did_not_end_it(server):
    picture = {"image_url": f"data:image/png;base64,{b64(CAT)}"}
    async with filming(server, prompt="red", num_frames=10**6, image_reference=picture) as video:
        await video.until("video.chunk_metadata")
        await video.socket.send("{")
        assert (await video.until("error"))["code"] == "invalid_json"
        await video.send("session.ping")
        await video.until("session.pong")
        assert server.load == 1
        await video.steer("late", "blue")
        await video.send("session.stop")
        done = await video.until("session.done")
    assert done["stopped"] and done["superseded_event_ids"] == ["late"]
    assert len(frames_of(video.data)) == sum(chunk["num_frames"] for chunk in video.chunks)


async def test_a_damaged_reference_ends_the_socket_with_its_cause(server):
    async with filming(server, prompt="red", image_reference={"image_url": "data:,AAAA"}) as video:
        assert "image_reference.image_url: It is not" in (await video.until("error"))["message"]
        await video.socket.wait_closed()


async def test_a_socket_that_closes_stops_its_video(server):
    async with filming(server, prompt="red", num_inference_steps=200, size="512x512") as video:
        await video.until("video.start")
        server.wait_for(lambda ready: ready.json()["engine_tasks"])
    server.wait_idle()


def test_the_python_client_steers_and_saves(server):
    with antiphon_client.connect_sync(server.url) as session:
        session.start_video("red", max_chunks=3, seed=1)
        steer, chunks = session.steer("blue", transition_chunks=1), []
        while not isinstance(event := session.receive(60), events.OutputVideoDone):
            chunks += [event] * isinstance(event, events.OutputVideoChunk)
    assert [steer in chunk.completed_event_ids for chunk in chunks].count(True) == 1
    assert len(chunks) == 3 and len(frames_of(b"".join(each.video for each in chunks))) == 99


def test_talk_steers_by_text_and_a_refusal_leaves_the_file_alone(server, tmp_path):
    talk = ["talk", "--url", server.url, "--save-video", file := tmp_path / "a.mp4"]
    assert "You: blue" in antiphon(*talk, "--draw", "red", "--text", "blue").stdout
    assert len(frames := frames_of(saved := file.read_bytes())) >= 132 and len(frames) % 33 == 0
    refused = antiphon(*talk, "--draw", " ", "--chunks", "1")
    assert "prompt: It is blank" in refused.stderr and file.read_bytes() == saved


def test_the_sdk_generates_pictures(server):
    images, seeded = server.sdk().images, {"extra_body": {"seed": 5}}
    one, two = images.generate(model="gpt-image-1", prompt="red", n=2, **seeded).data
    assert opened(one.b64_json).size == (64, 64) and one.b64_json != two.b64_json
    (again,) = images.generate(prompt="red", response_format="url", **seeded).data
    assert again.url == f"data:image/png;base64,{one.b64_json}"
    (event,) = images.generate(prompt="red", stream=True, size="100x50", output_format="webp")
    assert (opened(event.b64_json).format, opened(event.b64_json).size) == ("WEBP", (100, 50))
    assert (event.type, event.size) == ("image_generation.completed", "100x50")


def test_pictures_come_as_files_too(server):
    body = {"prompt": "red", "response_format": "file", "output_format": "jpg"}
    assert (
        Image.open(io.BytesIO(server.post("/v1/images/generations", body).content)).format == "JPEG"
    )
    several = server.post("/v1/images/generations", body | {"n": 2})
    assert len(zipfile.ZipFile(io.BytesIO(several.content)).namelist()) == 2


def test_the_sdk_edits_a_picture(server):
    images = server.sdk().images
    assert opened(images.edit(image=CAT, prompt="red").data[0].b64_json).size == (48, 32)
    (event,) = images.edit(image=[CAT], prompt="red", size="64x64", stream=True)
    assert event.type == "image_edit.completed" and opened(event.b64_json).size == (64, 64)
    form = {"prompt": "red", "url[]": f"data:image/png;base64,{b64(CAT)}", "seed": "3"}
    assert server.post("/v1/images/edits", data=form).json()["size"] == "48x32"


def test_a_chat_is_answered_with_pictures(server):
    content = [{"type": "text", "text": "red"}, image_url("blue")]
    body = {"messages": [{"role": "user", "content": content}]}
    more = {"extra_body": {"width": 32, "height": 32}, "num_outputs_per_prompt": 2}
    parts = server.post("/v1/chat/completions", body | more).json()["choices"][0]["message"][
        "content"
    ]
    assert [opened(part["image_url"]["url"]).size for part in parts] == [(32, 32)] * 2
    sdk = openai.OpenAI(base_url=f"{server.http}/v1", api_key="any")
    chunks = sdk.chat.completions.create(model="any", **body, stream=True)
    ((part,),) = [each.choices[0].delta.content for each in chunks if each.modality == "image"]
    assert opened(part["image_url"]["url"]).size == (64, 48)
    with sdk.chat.completions.stream(model="any", **body, n=2) as stream:
        assert len(stream.until_done().current_completion_snapshot.choices[0].message.content) == 2
    twice = server.post("/v1/chat/completions", body | more | {"width": 64})
    assert twice.json()["error"]["param"] == "width"


@pytest.mark.parametrize(
    ("param", "value"),
    [
        ("n", 11),
        ("size", "8192x8192"),
        ("size", "0x0"),
        ("num_inference_steps", 201),
        ("output_format", "gif"),
        ("background", "transparent"),
        ("layers", 3),
        ("prompt", " "),
    ],
)
def test_limits_hold_on_both_image_routes(server, param, value):
    fields = {"prompt": "red", param: value}
    for response in (
        server.post("/v1/images/generations", fields),
        server.post("/v1/images/edits", data=fields, files={"image": CAT}),
    ):
        assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_bad_edit_names_its_field(server):
    def refusal(files, **fields):
        response = server.post("/v1/images/edits", data={"prompt": "red", **fields}, files=files)
        return "{message}".format(**response.json()["error"])

    assert refusal({"other": CAT}).startswith("image: Upload")
    assert refusal({"image": CAT[:99]}).startswith("image: The picture is damaged")
    assert refusal([("image[]", CAT)] * 2) == "image: The pipeline takes one picture."
    assert refusal({"image": CAT, "mask": CAT}) == "mask: The pipeline takes none."
    assert refusal({"other": CAT}, url="http://127.0.0.1:1/a").startswith("url: URLs are not")
    assert "multipart" in server.post("/v1/images/edits", {"prompt": "red"}).text
    broken = {"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=a"}}
    assert server.post("/v1/images/edits", **broken).status_code == 400


@pytest.mark.parametrize("route", ["generations", "edits", "chat"])
def test_a_client_that_leaves_stops_its_picture(server, route):
    chat = ENDLESS | {"messages": [{"role": "user", "content": "red"}]}
    path, how = {
        "generations": ("/v1/images/generations", {"json": ENDLESS}),
        "edits": ("/v1/images/edits", {"data": ENDLESS, "files": {"image": CAT}}),
        "chat": ("/v1/chat/completions", {"json": chat}),
    }[route]
    with server.abandoned(path, **how):
        pass
    server.wait_idle()


def test_routes_with_no_model_name_the_flag(server, helios):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "modalities": ["text"]}
    for response in (
        server.post("/v1/audio/speech", {"input": "Hi"}),
        server.post("/v1/audio/transcriptions", files={"file": b"x"}),
        server.post("/v1/chat/completions", chat),
        server.get("/v1/audio/voices"),
    ):
        assert response.status_code == 404 and "--model" in response.json()["error"]["message"]
    assert [model.id for model in server.sdk().models.list()] == [helios]


def test_other_faults_have_openais_shape_too(server):
    for status, response in [
        (404, server.get("/v1/embeddings")),
        (404, server.get("/v1/models/other")),
        (405, server.get("/v1/images/generations")),
        (413, server.post("/v1/images/generations", content=iter([b" " * 2**20, b"{}"]))),
        (
            413,
            httpx.post(f"{server.http}/v1/images/edits", content=bytes(33 << 20), trust_env=False),
        ),
    ]:
        assert response.status_code == status and response.json()["error"]["message"]


@pytest.mark.slow
def test_a_picture_pipeline_takes_openais_mask_and_makes_no_video(stable_diffusion):
    (mask := Image.new("RGBA", (48, 32), "black")).paste((0, 0, 0, 0), (0, 0, 16, 32))
    with running("serve", "--port=0", f"--model={stable_diffusion}") as server:
        edit = (
            server.wait_ready()
            .sdk()
            .images.edit(image=CAT, mask=encoded(mask, "PNG"), prompt="red")
        )
        with antiphon_client.connect_sync(server.url) as session:
            session.start_video("red")
            error = next(each for each in session if isinstance(each, events.Error))
    changed = (np.asarray(opened(edit.data[0].b64_json)) != np.asarray(opened(b64(CAT)))).any(
        axis=2
    )
    assert changed[:, :16].all() and not changed[:, 16:].any() and "Helios" in error.error.message
