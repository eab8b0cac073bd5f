"""Temporary files for engine processes, which a cleaner may delete at any time."""

import os
import shutil
import stat
import tempfile
from pathlib import Path


def temporary_root() -> str:
    if not os.path.isdir(tempfile.gettempdir()):
        tempfile.tempdir = None  # the library would keep giving its first choice
    return tempfile.gettempdir()


class PrivateFolder:
    """No other user can open it. Once it is deleted anyone may take its name, so none is reused."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="antiphon-", dir=temporary_root()))
        self._made = self._identity()

    def is_intact(self) -> bool:
        try:
            return self._identity() == self._made
        except OSError:
            return False

    def has(self, name: str) -> bool:
        return os.path.exists(self.path / name)

    def close(self) -> None:
        if self.is_intact():
            shutil.rmtree(self.path, ignore_errors=True)

    def _identity(self) -> tuple[int, int, int]:
        found = self.path.lstat()
        return found.st_uid, stat.S_IFMT(found.st_mode), stat.S_IMODE(found.st_mode)
