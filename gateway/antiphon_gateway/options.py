"""The gateway's options for watching. They keep the names that vLLM-Omni's servers give them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from antiphon_protocol import limits
from antiphon_protocol.process.options import about, needing, with_aliases
from antiphon_protocol.session import Persona

_Share = Annotated[float, Meta(ge=0, le=1)]


class WatchOptions(Struct, kw_only=True):
    interaction: Annotated[bool, about("take every chat request as a JoyVL tick")] = False
    persona: Annotated[Persona, about("how a watch behaves, unless its session says")] = "default"
    gate_threshold: Annotated[_Share | None, about("the score at which a watch speaks")] = None
    threshold: Annotated[_Share | None, about("the same, by its name in a session")] = None
    cooldown_ms: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        about("the least time between a watch's remarks, unless its session says"),
    ] = None
    max_tokens: Annotated[
        int,
        with_aliases(
            "the longest remark of a watch", "--max-new-tokens", ge=1, le=limits.OUTPUT_TOKENS
        ),
    ] = 128
    response_dedup_threshold: Annotated[
        float, about("a remark this like the last one is not made", gt=0, le=1)
    ] = 1.0
    no_force_silence: Annotated[bool, about("let ticks be answered before any query")] = False
    chunk_frames: Annotated[int, about("frames in one summary; 0 never closes a chunk", ge=0)] = 100
    no_memory: Annotated[bool, about("take no notes of what a watch sees")] = False
    idle_timeout: Annotated[
        float, about("seconds after which a silent Mage-VL socket closes", gt=0)
    ] = limits.DIALECT_IDLE_SECONDS
    max_message_bytes: Annotated[
        int, about("the largest event on a Mage-VL socket", ge=1, le=limits.SOCKET_MESSAGE_BYTES)
    ] = limits.MAGE_MESSAGE_BYTES

    no_delegation: Annotated[bool, about("delegate nothing, whatever else is set")] = False
    delegation_kind: Annotated[
        Literal["chat", "image", "edit", "router"], about("what --delegation-backend-url does")
    ] = "chat"
    delegation_backend_url: Annotated[
        str | None, about("an OpenAI-compatible server for hard questions, as http://HOST/v1")
    ] = None
    delegation_model: Annotated[str | None, about("its model (default: the served one's name)")] = (
        None
    )
    delegation_api_key: Annotated[str | None, about("the key for every delegation server")] = None
    delegation_image_url: Annotated[
        str | None, needing("delegation_kind=router", "the router's server for new pictures")
    ] = None
    delegation_edit_url: Annotated[
        str | None, needing("delegation_kind=router", "the router's server for edits")
    ] = None
    delegation_edit_model: Annotated[str | None, about("the model for edits")] = None
    delegation_timeout: Annotated[float, about("seconds that a delegation may take", gt=0)] = 300

    @property
    def delegation_urls(self) -> dict[str, str]:
        """By the kind of work that each server does."""
        urls: dict[str, str | None] = {self.delegation_kind: self.delegation_backend_url}
        if self.delegation_kind == "router":
            urls = {
                "chat": self.delegation_backend_url,
                "image": self.delegation_image_url,
                "edit": self.delegation_edit_url,
            }
        return {
            kind: url.rstrip("/") for kind, url in urls.items() if url and not self.no_delegation
        }

    @property
    def drawing_delegations(self) -> list[str]:
        """The kinds that the server's own pipeline does, where no other server is named."""
        asked = (self.delegation_kind,) if self.delegation_kind != "router" else ("image", "edit")
        return [kind for kind in asked if kind != "chat" and not self.no_delegation]
