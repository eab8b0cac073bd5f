"""The engine's decoders and the client's, on the files that people really have."""

import base64
import io
import json
import textwrap

import av
import numpy as np
import pytest
from PIL import Image

from antiphon_client.internal.files import read_audio, read_frames
from antiphon_engine.media.pictures import MediaError, decode_clip, decode_picture
from antiphon_engine.media.sound_files import decode_sound
from antiphon_gateway.dialects.beta import Beta
from antiphon_gateway.dialects.duplex import Duplex
from antiphon_gateway.dialects.ga import Ga
from antiphon_protocol import link
from antiphon_protocol.errors import CommandError, RequestError
from tests.faults.samples import COLOURS, PICTURES, UPRIGHT, corners, scene, sound, video
from tests.support.media import b64, encoded
from tests.support.scripted import Script

DATA = bytes(range(240))
SPELLINGS = {
    "bare": b64(DATA),
    "data URL": f"data:application/octet-stream;base64,{b64(DATA)}",
    "with parameters": f"data:video/webm;codecs=vp8,opus;base64,{b64(DATA)}",
    "in lines": base64.encodebytes(DATA).decode(),
    "both": "data:;base64," + "\r\n".join(textwrap.wrap(b64(DATA), 64)),
}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Under a name with no ending, and a colon as in a time of day."""
    monkeypatch.chdir(tmp_path)

    def save(data, name="take-10:30"):
        (tmp_path / name).write_bytes(data)
        return name

    return save


def client_frames(path):
    return [Image.open(io.BytesIO(jpeg)) for jpeg in read_frames(path)]


@pytest.mark.parametrize("kind", PICTURES)
def test_a_picture_is_seen_upright_and_in_its_colours(kind, saved):
    for seen in decode_picture(PICTURES[kind]), *client_frames(saved(PICTURES[kind])):
        assert (seen.size, corners(seen)) == ((16, 24), UPRIGHT)


def test_the_client_keeps_the_level_of_sixteen_bit_grey(saved):
    grey = Image.fromarray(np.full((8, 8), 128 * 257, np.uint16))
    [seen] = client_frames(saved(encoded(grey, "PNG")))
    assert seen.getpixel((0, 0)) == pytest.approx((128,) * 3, abs=2)


@pytest.mark.parametrize(("orientation", "rotation"), [(6, -90), (3, 180), (8, 90)])
def test_a_phones_video_is_seen_upright(orientation, rotation, saved):
    data = video({0: scene(orientation), 100: scene(orientation)}, "mov", rotation)
    for [seen] in decode_clip(data), client_frames(saved(data)):
        assert (seen.size, corners(seen)) == ((16, 24), UPRIGHT)


@pytest.mark.parametrize("container", ["mp4", "webm"])
def test_a_scene_that_is_one_long_frame_keeps_its_time(container, saved):
    red, blue = (Image.new("RGB", (32, 32), COLOURS[name]) for name in ("red", "blue"))
    data = video({0: red} | dict.fromkeys(range(3_000, 3_900, 50), blue), container)
    assert (av.open(io.BytesIO(data)).duration is None) == (container == "webm")
    assert [corners(each)[0] for each in decode_clip(data)] == ["red", "blue"]
    assert [corners(each)[0] for each in client_frames(saved(data))] == [*["red"] * 3, "blue"]


@pytest.mark.parametrize(
    "kind",
    [
        ("wav", "pcm_s16le", 44_100, "stereo"),
        ("wav", "pcm_s24le", 96_000, "mono"),
        ("wav", "pcm_f32le", 48_000, "stereo"),
        ("wav", "pcm_u8", 8_000, "mono"),
        ("mp3", "libmp3lame", 44_100, "stereo"),
        ("ipod", "aac", 44_100, "stereo"),
        ("webm", "libopus", 48_000, "mono"),
    ],
    ids=str,
)
def test_a_sound_keeps_its_length_and_pitch(kind, saved):
    data = sound(*kind)
    clients = np.frombuffer(read_audio(saved(data)), "<i2") / 32_768
    for samples in np.concatenate([*decode_sound(data, 24_000)]), clients:
        assert len(samples) / 24_000 == pytest.approx(1, abs=0.06)
        assert np.abs(np.fft.rfft(samples, 24_000)).argmax() == 440
        assert 0.15 < samples.std() < 0.4


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile {}\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "HLS"],
)
def test_a_playlist_opens_no_other_file(playlist, saved):
    of_sound = playlist.format(saved(sound("mp3", "libmp3lame", 24_000, "mono"), "a.mp3")).encode()
    of_video = playlist.format(saved(video({0: scene()}, "mpegts"), "a.ts")).encode()
    with pytest.raises(RequestError):
        list(decode_sound(of_sound, 16_000))
    with pytest.raises(MediaError):
        decode_clip(of_video)
    for read, data in (read_audio, of_sound), (read_frames, of_video):
        with av.open(name := saved(data, "list.m3u8")) as unguarded:
            assert next(unguarded.demux()).size
        with pytest.raises(CommandError, match="Cannot read"):
            read(name)


@pytest.mark.parametrize("dialect", [Ga, Beta, Duplex])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_base64_is_read_however_it_is_spelt(dialect, spelling):
    call, text = Script(dialect=dialect, auto_sync=False), SPELLINGS[spelling]
    call.send("input_audio_buffer.append", audio=text)
    call.send("input_video_buffer.append", image=text)
    call.send("input_video_buffer.append", video=text)
    parts = [{"type": "input_audio", "audio": text}, {"type": "input_image", "image_url": text}]
    call.send(
        "conversation.item.create", item={"type": "message", "role": "user", "content": parts}
    )
    sent = call.all(link.Audio | link.Show | link.Recording)
    assert [each.data for each in sent] == [DATA] * 5


@pytest.mark.parametrize("audio", ["not base64!", "data:audio/pcm;base64,#", "data:"])
def test_what_is_not_base64_is_still_named(audio):
    event = {"type": "input_audio_buffer.append", "audio": audio, "event_id": "mine"}
    [refused] = Ga().decode(json.dumps(event))
    assert (refused.error.param, refused.event_id) == ("audio", "mine")
