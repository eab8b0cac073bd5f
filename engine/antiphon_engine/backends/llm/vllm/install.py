"""Checks that the installed vLLM is one that can run, before anything imports it."""

import importlib.metadata
import importlib.util

from packaging.requirements import Requirement

_SHARED = ("torch", "transformers", "llguidance")  # vLLM holds these tighter than we do


def is_installed() -> bool:
    return importlib.util.find_spec("vllm") is not None


def mismatch() -> str | None:
    """Say which package has been replaced by a version that vLLM does not take, if any has."""
    try:
        needs = [Requirement(each) for each in importlib.metadata.requires("vllm") or ()]
    except importlib.metadata.PackageNotFoundError:  # it is on the path as source
        return None
    for need in needs:
        if need.name in _SHARED and (not need.marker or need.marker.evaluate()):
            found = importlib.metadata.version(need.name)
            if not need.specifier.contains(found, prereleases=True):
                wanted = f"{need.name}{need.specifier}"
                return f"it needs {wanted}, and {found} is installed; run pip install '.[vllm]'"
    return None
