"""Runs one study: `python -m antiphon_studies NAME [flags for antiphon serve]`."""

import argparse
import importlib
import sys

from antiphon_protocol.errors import CommandError

_STUDIES = [
    "answers",
    "baseline",
    "browser",
    "context",
    "decode",
    "disclosure",
    "drawing",
    "failover",
    "gate",
    "gateway",
    "gpu",
    "limits",
    "peer",
    "soak",
    "speed",
    "turn_taking",
    "watching",
    "webrtc",
    "width",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Other flags go to `antiphon serve`.")
    parser.add_argument("study", choices=_STUDIES)
    given, flags = parser.parse_known_args()
    try:
        importlib.import_module(f"antiphon_studies.{given.study}").run(flags)
    except CommandError as error:
        sys.exit(str(error))
