"""Speech, photographs and clips for tests. Speech is 24 kHz PCM."""

import base64
import functools
import io

import av
import numpy as np
import piper_tts
import skimage.data
from PIL import Image

from antiphon_engine.backends.common.hub import voice_file
from antiphon_engine.media.pcm import Resampler, to_bytes


@functools.cache
def _voice():
    return piper_tts.PiperVoice.load(voice_file("en_US-john-medium"))


@functools.cache
def speech(text, rate=24_000, length=1.0):
    """The same on every run."""
    style = piper_tts.SynthesisConfig(
        noise_scale=0, noise_w_scale=0, length_scale=length, volume=0.6
    )
    samples = np.concatenate([c.audio_float_array for c in _voice().synthesize(text, style)])
    return to_bytes(Resampler(22_050, rate).convert(samples))


def silence(seconds, rate=24_000):
    return bytes(2 * round(seconds * rate))


def noise(seconds, level, seed=0):
    return to_bytes(np.random.default_rng(seed).normal(0, level, round(seconds * 24_000)))


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def photograph(name):
    """One of scikit-image's: chelsea (a cat), coffee, astronaut, rocket."""
    return Image.fromarray(getattr(skimage.data, name)())


def b64(data):
    return base64.b64encode(data).decode()


def clip(images, container="mp4", codec="libx264", rate=5):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate=rate, width=320, height=240, pix_fmt="yuv420p")
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_image(image.resize((320, 240)))))
        output.mux(stream.encode(None))
    return file.getvalue()


def image_url(image):
    """A chat request's part, of a picture or of a plain colour."""
    image = Image.new("RGB", (64, 48), image) if isinstance(image, str) else image
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/jpeg;base64,{b64(encoded(image))}"},
    }


def frames_of(mp4):
    with av.open(io.BytesIO(mp4)) as file:
        return np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)], int)


def sound_file(pcm, container="wav", codec="pcm_s16le", rate=24_000, layout="mono"):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate = 24_000
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def sound_in(data):
    """A sound file's container, and its seconds."""
    with av.open(io.BytesIO(data)) as file:
        seconds = sum(frame.samples / frame.sample_rate for frame in file.decode(audio=0))
        return file.format.name, seconds


def channels_file(samples, layout):
    """A WAV file of 16-bit [samples, channels]."""
    file = io.BytesIO()
    with av.open(file, "w", "wav") as output:
        stream = output.add_stream("pcm_s16le", rate=24_000, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.astype("<i2").reshape(1, -1), "s16", layout)
        frame.sample_rate = 24_000
        output.mux(stream.encode(frame))
    return file.getvalue()


def placed_file(timed, container="mp4", codec="aac", *, video=False):
    """`timed` has each stretch of sound under its second. The file has no packets between them."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate=48_000, layout="mono")
        if video:
            pictures = output.add_stream("libx264", rate=1, width=32, height=32, pix_fmt="yuv420p")
            output.mux(pictures.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32)))))
            output.mux(pictures.encode(None))
        for second, pcm in timed.items():
            with av.open(io.BytesIO(sound_file(pcm, "nut", codec, 48_000))) as part:
                for packet in part.demux():
                    if packet.size:
                        packet.pts = packet.dts = packet.pts + round(second / packet.time_base)
                        packet.stream = stream
                        output.mux(packet)
    return file.getvalue()
