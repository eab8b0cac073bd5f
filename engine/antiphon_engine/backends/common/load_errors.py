"""Says in one sentence why a model, or a JSON option for it, did not load."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from huggingface_hub.errors import (
    GatedRepoError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)

from antiphon_protocol.errors import CommandError

_NO_TOKENIZER = "its tokenizer files, such as tokenizer.json, are missing or empty"


def require_vocabulary(tokenizer: Any) -> None:
    """Refuses the tokenizer of control tokens and a space that transformers makes of no files."""
    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) < 2:
        raise ValueError(_NO_TOKENIZER)


@contextlib.contextmanager
def loading(kind: str, name: str, *, verb: str = "load") -> Iterator[None]:
    try:
        yield
    except CommandError:
        raise
    except Exception as error:
        raise CommandError(
            f"Cannot {verb} the {kind} '{name}': {cause_of(error, name)}."
        ) from error


def cause_of(error: Exception, name: str) -> str:
    text = str(error).strip()
    if "trust_remote_code" in text:
        return "it comes with Python code, which runs only with --trust-remote-code"
    if "instantiate the backend tokenizer" in text or "`vocab` and `merges`" in text:
        return _NO_TOKENIZER

    def is_a(*kinds: type[Exception]) -> bool:  # transformers wraps the hub's errors
        return isinstance(error, kinds) or isinstance(error.__cause__, kinds)

    if is_a(GatedRepoError):
        return "it is gated; accept its terms on the hub, and set HF_TOKEN"
    if is_a(RepositoryNotFoundError, RemoteEntryNotFoundError):
        return "the hub has nothing by that name"
    if is_a(LocalEntryNotFoundError):
        return "it has not been downloaded, and the hub is out of reach or refuses it"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if "repo id" in text.lower() and not Path(name).exists():
        return "there is no such folder"
    return text.partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__


def json_object(text: str | None, flag: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise CommandError(f"{flag} is not a JSON object: {error}.") from None
