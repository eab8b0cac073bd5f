"""Groups a subcommand's options for `--help`, with the common ones first."""

from fnmatch import fnmatchcase

_FEW = 16  # options, which need no grouping
_SECTIONS = {
    "Common": "host port api_key lan preset model voice instructions silence_ms agents records "
    "remote_url engine bind url config",
    "Models": "*_model asr temperature chat_template trust_remote_code *_tokens prefix_cache_mib",
    "Other model servers": "backend remote_* vision_url vision_key asr_* tts_* summarizer_*",
    "Keys and HTTPS": "named_keys no_auth ssl_* allow_* forwarded_allow_ips link_keys",
    "Calls": "max_sessions* max_idle engine_sessions served_model_name mcp_servers record*",
    "WebRTC": "webrtc_* stun_url turn_url turn_username turn_password",
    "Watching": "interaction persona gate gate_prompt *threshold cooldown_ms max_tokens "
    "no_force_silence chunk_frames no_memory idle_timeout max_message_bytes window_size "
    "video_backend num_frames target_fps *delegation*",
    "Pictures and video": "diffusion* default_sampling_params max_generated_image_size usp ring "
    "enable_* vae_* cache_*",
    "GPUs": "device plain no_cuda_graphs attn_impl lora *_parallel_size gpu* vllm_args",
    "Several engines": "engines ray* gateway_name drain_timeout warmup_frames",
    "Logs": "log_*",
}
OTHERS = "Others"


def sections(names: list[str]) -> dict[str, list[str]]:
    """Returns the names under their titles. A name that is spelt out goes before a pattern."""
    if len(names) <= _FEW:
        return {"Options": names}
    grouped: dict[str, list[str]] = {title: [] for title in (*_SECTIONS, OTHERS)}
    for name in names:
        fitting = [
            (-len(pattern.strip("*")), title)
            for title, patterns in _SECTIONS.items()
            for pattern in patterns.split()
            if fnmatchcase(name, pattern)
        ]
        grouped[min(fitting)[1] if fitting else OTHERS].append(name)
    return {title: each for title, each in grouped.items() if each}
