"""How commands find a pooler on the same host.

A running API keeps two files in a private directory: its address, and its token. It holds a lock on each,
which tells them from those that a killed pooler left behind, and keeps systemd-tmpfiles from ageing them out.
"""

import contextlib
import fcntl
import json
import os
import stat
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

SERVICE_DIRECTORY = Path("/run/pgherd")


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = field(repr=False)
    pid: int | None = None
    cert_file: str | None = None
    """The API's own certificate, which a client on this host trusts whatever name it bears."""
    certificate: str | None = field(default=None, repr=False)
    """The one that is being served, in PEM: the file may have been renewed since it was read."""

    @property
    def console_url(self) -> str:
        return f"{self.url}/#token={quote(self.token, safe='')}"


def _default_directory() -> Path:
    # Not XDG_RUNTIME_DIR or TMPDIR: they differ between a service, cron and a login shell of one user.
    return Path(f"/tmp/pgherd-{os.geteuid()}")


def _own_directory() -> Path:
    chosen = os.environ.get("PGHERD_RUNTIME_DIR") or os.environ.get("RUNTIME_DIRECTORY", "").split(":")[0]
    return Path(chosen) if chosen else _default_directory()


def _is_ours_alone(directory: Path) -> bool:
    status = directory.lstat()
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not is_shared


def _is_held(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _make_ready(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_ours_alone(directory):
        raise PermissionError(f"{directory} is not a directory that this user alone can write to")
    for leftover in [*directory.glob("api-*.json"), *directory.glob("api-*.token")]:
        with contextlib.suppress(OSError):
            if not _is_held(leftover):
                leftover.unlink()


class Announcement:
    """The files that tell of one running API."""

    def __init__(self, endpoint: Endpoint) -> None:
        address = urlsplit(endpoint.url)
        self.token_path = _own_directory() / f"api-{address.hostname}-{address.port}.token"
        self._held: dict[Path, int] = {}
        try:
            self.update(endpoint)
        except FileNotFoundError:  # a pooler that was stopping has just removed the empty directory
            self.update(endpoint)

    @classmethod
    def take_over(cls, held: Mapping[str, int]) -> Self:
        """From before an upgrade. After `run --user`, the files could not be opened again."""
        announcement = cls.__new__(cls)
        announcement._held = {Path(path): fd for path, fd in held.items()}
        announcement.token_path = next(iter(announcement._held)).with_suffix(".token")
        return announcement

    @property
    def held(self) -> dict[str, int]:
        """For each file, the descriptor that holds its lock."""
        return {str(path): fd for path, fd in self._held.items()}

    def update(self, endpoint: Endpoint) -> None:
        fields = asdict(endpoint)
        texts = {
            self.token_path: fields.pop("token"),
            self.token_path.with_suffix(".json"): json.dumps(fields),
        }
        for path, text in texts.items():
            content = f"{text}\n".encode()
            if path not in self._held or os.pread(self._held[path], len(content) + 1, 0) != content:
                try:
                    _make_ready(path.parent)
                    self._write(path, content)
                except PermissionError:
                    if path not in self._held:
                        raise
                    # After `run --user`, only the descriptor is still ours.
                    os.pwrite(self._held[path], content, 0)
                    os.ftruncate(self._held[path], len(content))

    def withdraw(self) -> None:
        while self._held:
            path, fd = self._held.popitem()
            with contextlib.suppress(OSError):  # after `run --user`; without its lock the file means nothing
                path.unlink()
            os.close(fd)
        if self.token_path.parent == _default_directory():
            with contextlib.suppress(OSError):  # another pooler's files are there
                self.token_path.parent.rmdir()

    def _write(self, path: Path, content: bytes) -> None:
        fd, draft = tempfile.mkstemp(dir=path.parent)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            os.write(fd, content)
            os.replace(draft, path)
        except OSError:
            os.close(fd)
            os.unlink(draft)
            raise
        if path in self._held:
            os.close(self._held[path])
        self._held[path] = fd


def find_endpoints() -> list[Endpoint]:
    """The running poolers whose token this user may read."""
    directories = set()
    with contextlib.suppress(OSError):
        if _is_ours_alone(_own_directory()):
            directories.add(_own_directory())
    if not os.environ.get("PGHERD_RUNTIME_DIR"):
        directories.add(SERVICE_DIRECTORY)

    found = []
    for path in sorted(path for directory in directories for path in directory.glob("api-*.json")):
        with contextlib.suppress(OSError, ValueError, KeyError):
            if _is_held(path):
                fields = json.loads(path.read_text())
                token = path.with_suffix(".token").read_text().strip()
                certificates = fields["cert_file"], fields.get("certificate")
                found.append(Endpoint(fields["url"], token, fields["pid"], *certificates))
    return found
