"""Copies of a stopped PostgreSQL's data directory, kept between runs.

An entry is a directory, whose lock is shared for reading and exclusive for all else. Its receipt is written
last and removed first, so a copy that was cut short is never used.
"""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from pgherd.testing.directories import cache_directory
from pgherd.testing.locks import locked

MAX_ENTRIES = 16
MAX_BYTES = 2 * 10**9


class Entry:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.data = directory / "data"
        self._receipt = directory / "receipt"  # its time is that of the last use

    def is_whole(self) -> bool:
        """A power cut, a cleaner of old files or a CI's archiver may have taken part of it."""
        try:
            return self._receipt.read_bytes() == self._measure()
        except OSError:
            return False

    def fill(self, copy_to: Callable[[Path], None]) -> None:
        self._empty()
        try:
            copy_to(self.data)
            self._receipt.write_bytes(self._measure())
        except BaseException:
            self._empty()
            raise

    def note_use(self) -> None:
        self._receipt.touch()

    @property
    def used_at(self) -> float:
        """0 if it was never finished."""
        with contextlib.suppress(OSError):
            return self._receipt.stat().st_mtime
        return 0

    @property
    def size(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            return int(self._receipt.read_bytes().partition(b" ")[0])
        return 0

    def remove_if_unused(self) -> bool:
        with contextlib.suppress(BlockingIOError), locked(self.directory, wait=False):
            self._empty()
            shutil.rmtree(self.directory)
            return True
        return False

    def _empty(self) -> None:
        self._receipt.unlink(missing_ok=True)
        shutil.rmtree(self.data, ignore_errors=True)

    def _measure(self) -> bytes:
        size = count = 0
        pending = [str(self.data)]
        while pending:
            for found in list(os.scandir(pending.pop())):
                count += 1
                if found.is_dir(follow_symlinks=False):
                    pending.append(found.path)
                else:
                    size += found.stat(follow_symlinks=False).st_size
        return b"%d bytes in %d files\n" % (size, count)


def templates_directory() -> Path:
    return cache_directory() / "templates"


def open_directory() -> Path:
    """Raises OSError. It must be private, since a data directory can make its server run any program."""
    directory = templates_directory()
    for missing in reversed([step for step in directory.parents if not step.exists()]):
        missing.mkdir(mode=0o755, exist_ok=True)
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{directory} belongs to another user")
    if status.st_mode & 0o077:
        directory.chmod(0o700)
    return directory


def entries() -> list[Entry]:
    """The most recently used first."""
    found = [Entry(path) for path in templates_directory().glob("[0-9a-f]" * 32)]
    return sorted(found, key=lambda entry: entry.used_at, reverse=True)


def trim() -> None:
    """Remove what is past the limits, but never the newest entry, and what runs have left unfinished."""
    total = 0
    for rank, entry in enumerate(entries()):
        total += entry.size
        if not entry.used_at or rank >= MAX_ENTRIES or (rank and total > MAX_BYTES):
            entry.remove_if_unused()


def secret() -> str:
    """A random text that stays the same for this user of this machine. Raises OSError."""
    file = open_directory() / "secret"
    with locked(file.parent):
        if not file.exists() or not file.read_text():
            file.write_text(secrets.token_hex(32))
        return file.read_text()
