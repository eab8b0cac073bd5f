"""Raises the limit on open files, usually 1,024 or on macOS 256, since each call is a socket."""

import contextlib
import sys

_MOST = 1 << 20


def raise_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS calls its hard limit infinite, and refuses anything over 10,240.
        wanted = 10_240 if sys.platform == "darwin" else min(hard, _MOST)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
