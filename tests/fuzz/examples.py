"""Good messages of each dialect, which between them use nearly every field."""

from PIL import Image

from tests.support.media import b64, clip, encoded, silence, sound_file
from tests.support.parrot import tone
from tests.support.scripted import WEATHER

RED, GREEN = (Image.new("RGB", (32, 32), colour) for colour in ("red", "green"))
FRAMES = [b64(encoded(each, "PNG")) for each in (RED, GREEN)]
URL, CLIP = f"data:image/png;base64,{FRAMES[0]}", b64(clip([RED]))
SOUNDS = [b64(tone(0.15)), b64(silence(0.15))]


def event(kind, **fields):
    return {"type": kind, "event_id": "mine", **fields}


def update(**session):
    return event("session.update", session=session)


def create(previous=None, **item):
    return event("conversation.item.create", item=item, previous_item_id=previous)


def message(role, *content, **more):
    return {"type": "message", "role": role, "content": list(content), **more}


VAD = {"type": "server_vad", "threshold": 0.5, "silence_duration_ms": 100, "prefix_padding_ms": 0}
HEARING = {"model": "any", "language": "en", "prompt": "Hi", "keywords": ["Ada"]}
WORDS = {"type": "input_text", "text": "Tell me when you see red."}
SAMPLING = {"size": "32x32", "seed": 1, "num_inference_steps": 1, "guidance_scale": 1.5}
RATIO = {
    "type": "retention_ratio",
    "retention_ratio": 0.5,
    "token_limits": {"post_instructions": 9},
}
COMMON = [
    *(event("input_audio_buffer.append", audio=each) for each in SOUNDS * 2),
    *(event("input_video_buffer.append", image=each, timestamp_ms=5) for each in FRAMES),
    event("input_video_buffer.append", video=CLIP),
    *map(event, ["input_audio_buffer.commit", "input_audio_buffer.clear", "response.create"]),
    *map(event, ["input_video_buffer.clear", "output_audio_buffer.clear", "output_video.stop"]),
    create(**message("user", WORDS, {"type": "input_image", "image_url": URL}, id="a")),
    create("root", **message("user", {"type": "input_audio", "audio": SOUNDS[0]})),
    create("a", **message("assistant", {"type": "output_text", "text": "Yes."}, id="b")),
    create(type="function_call", name="get_weather", call_id="c", arguments='{"city": "Oslo"}'),
    create(type="function_call_output", call_id="c", output="Rain."),
    create(type="mcp_approval_response", approval_request_id="a", approve=True),
    event("conversation.item.retrieve", item_id="a"),
    event("conversation.item.delete", item_id="a"),
    event("conversation.item.truncate", item_id="b", content_index=0, audio_end_ms=10),
    event("response.cancel", response_id=None),
    event("response.create", response={"instructions": "Be brief.", "metadata": {"a": "b"}}),
    event(
        "response.create",
        response={
            "conversation": "none",
            "input": [message("user", WORDS), {"type": "item_reference", "id": "a"}],
            "max_output_tokens": 3,
        },
    ),
    event("output_video.start", prompt="a ball", fps=24, max_chunks=2, **SAMPLING),
    event("output_video.steer", prompt="a cube", transition_chunks=1),
    event("session.event_ack", server_event_seq=0),
    event("session.resume", session_id="a", resume_token="b", last_received_server_event_seq=0),
    update(watch={"query": "Tell me of red.", "threshold": 0.5, "persona": "talkative"}),
    update(watch=None, timings=True, resumable=False, tools=[], tool_choice="none"),
    update(tools=[WEATHER, {"type": "mcp", "server_label": "a", "allowed_tools": ["b"]}]),
    update(tools=[WEATHER], tool_choice={"type": "function", "name": "get_weather"}),
]
GA = [
    *COMMON,
    update(type="realtime", instructions="Hi.", output_modalities=["text"], truncation=RATIO),
    update(audio={"input": {"turn_detection": VAD, "transcription": HEARING}}),
    update(audio={"input": {"format": {"type": "audio/pcm", "rate": 16_000}}}),
    update(audio={"input": {"turn_detection": {"type": "semantic_vad", "eagerness": "high"}}}),
    update(audio={"output": {"format": {"type": "audio/pcmu"}, "voice": {"id": "a"}, "speed": 1}}),
    event("response.create", response={"audio": {"output": {"voice": "b"}}, "tools": []}),
]
BETA = [
    *COMMON,
    update(modalities=["text", "audio"], voice="alloy", temperature=0.7, turn_detection=VAD),
    update(input_audio_format="g711_ulaw", output_audio_format="pcm16", speed=1.2),
    update(input_audio_transcription=HEARING, max_response_output_tokens="inf"),
    event("transcription_session.update", session={"turn_detection": None}),
    event("response.create", response={"modalities": ["text"], "tool_choice": "get_weather"}),
]
DUPLEX = [
    *BETA,
    update(extra_body={"auto_response": True}, overlap_policy="barge_in_on_speech", max_tokens=5),
    update(sample_rate_hz=24_000, initial_user_text="Hi.", playback_commit_policy="ack_only"),
    update(audio={"input": {"format": "pcm_f32le"}, "output": {"format": {"type": "wav"}}}),
    event("input_audio_buffer.append", delta=SOUNDS[0], format="pcm16", sample_rate_hz=8_000),
    event("input_audio_buffer.append", video_frames=FRAMES),
    event("input.commit", response_create=True),
    event("input.text.append", text="Hello."),
    event("playback.ack", played_ms=5, committed_ms=3, response_id=None, item_id=None),
    event("turn.signal", event="session.update", payload={"instructions": "Hi."}),
    event("turn.signal", event="other"),
    *map(event, ["barge_in", "input.cancel"]),
]
MAGE = [
    event("input.append", modality="text", data="What is it?"),
    event("input.append", modality="video", data={"data": {"video_base64": CLIP}, "pts_ms": 1}),
    event("input.append", modality="video", data={"frames": CLIP, "segment_id": 3}),
    *map(event, ["response.cancel", "input.commit"]),
]
VIDEO = [
    event(
        "session.start",
        prompt="a ball",
        seconds="9",
        realtime=True,
        sampling_params=SAMPLING,
        extra_params={"fps": 12},
        image_reference={"image_url": URL},
    ),
    event(
        "session.interaction",
        interaction={"event": {"prompt": "a cube"}, "transition_chunks": 1, "event_id": "e"},
    ),
    event("session.interaction", interaction={"event": {"multi_modal_data": {"a": {}}}}),
]

PARTS = [
    {"type": "text", "text": "Tell me of red."},
    {"type": "image_url", "image_url": {"url": URL}, "timestamp_ms": 3},
]
MEDIA = [
    {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{CLIP}"}},
    {"type": "input_audio", "input_audio": {"data": b64(sound_file(tone(0.1))), "format": "wav"}},
]
HISTORY = [
    {"role": "system", "content": "Hi."},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Rain."},
    {"role": "user", "content": PARTS},
]
CHAT = "/v1/chat/completions"
POSTS = [
    (CHAT, {"messages": HISTORY, "max_tokens": 5, "stop": ["x"], "model": "any", "n": 1}),
    (CHAT, {"messages": HISTORY, "stream": True, "stream_options": {"include_usage": True}}),
    (CHAT, {"messages": [{"role": "user", "content": MEDIA}], "max_completion_tokens": 2}),
    (CHAT, {"messages": HISTORY, "modalities": ["audio"], "audio": {"format": "pcm16"}}),
    (CHAT, {"messages": HISTORY, "tools": [{"function": WEATHER}], "tool_choice": "none"}),
    (CHAT, {"messages": HISTORY[-1:], "modalities": ["image"], "extra_body": SAMPLING}),
    (CHAT, {"messages": HISTORY[-1:], "session_id": "a", "timestamp_ms": 1, "clear_query": False}),
    ("/v1/streaming/persona", {"session_id": "a", "persona": "silent"}),
    ("/v1/streaming/reset", {"session_id": "a"}),
    ("/v1/audio/speech", {"input": "Hi.", "voice": "a", "speed": 2, "response_format": "wav"}),
    ("/v1/audio/speech", {"input": "Hi.", "sample_rate": 8_000, "stream_format": "sse"}),
    ("/v1/images/generations", {"prompt": "a ball", "n": 1, "output_format": "jpg", **SAMPLING}),
    (
        "/v1/realtime/client_secrets",
        {"expires_after": {"seconds": 10}, "session": GA[-5]["session"]},
    ),
    ("/v1/realtime/sessions", BETA[-5]["session"]),
]
