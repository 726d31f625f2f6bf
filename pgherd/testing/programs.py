"""Finds PostgreSQL's programs, which most systems keep off the PATH."""

import functools
import glob
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pgherd.testing import downloads
from pgherd.testing.directories import PostgresError

__all__ = ["Installation", "PostgresError", "find_installation", "program"]

OLDEST_MAJOR = 13  # for DROP DATABASE ... WITH (FORCE)
USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/libexec/postgresql*",
    "/usr/lib/postgresql*/bin",
    "/usr/local/pgsql/bin",
)

REMEDY = """\
To download them from conda-forge (about 40 MB, once), add --download, or for pytest --pgherd-download.
Or install them (Debian, Ubuntu: apt-get install postgresql; Fedora, RHEL: dnf install postgresql-server;
Alpine: apk add postgresql), or name their directory in PGHERD_POSTGRES_BIN."""


@dataclass(frozen=True)
class Installation:
    """The programs of one release."""

    directory: Path

    @property
    def version(self) -> str:
        """Such as `17.2 (Debian 17.2-1)`."""
        return _version_of(self.program("postgres"))

    @property
    def major(self) -> int:
        return _numbers(self.version)[0]

    def program(self, name: str) -> str:
        found = shutil.which(name, path=self.directory) or shutil.which(name)
        if found is None:
            raise PostgresError(f"PostgreSQL's program {name} is neither in {self.directory} nor on the PATH")
        return found


def find_installation(major: int | None = None, download: bool = False) -> Installation:
    """One that is installed, or else one that was downloaded. The environment gives what is not said here."""
    major = major or parse_major(os.environ.get("PGHERD_POSTGRES_VERSION", ""))
    chosen = os.environ.get("PGHERD_POSTGRES_BIN")
    others = set()
    for installation in _installations(chosen):
        if installation.major == major or (not major and (chosen or installation.major >= OLDEST_MAJOR)):
            return installation
        others.add(installation.major)

    download |= os.environ.get("PGHERD_POSTGRES_DOWNLOAD", "").strip().lower() in ("1", "true", "yes", "on")
    if download and not chosen:
        return Installation(downloads.download(major))
    missing = (
        f"the server programs of PostgreSQL {major or f'{OLDEST_MAJOR} or later'} (initdb, postgres) are not"
    )
    found = f" (found: {', '.join(map(str, sorted(others)))})" if others else ""
    if chosen:
        raise PostgresError(f"{missing} in {chosen}{found}. Correct PGHERD_POSTGRES_BIN, or unset it.")
    raise PostgresError(f"{missing} on the PATH or in the usual places{found}.\n{REMEDY}")


def program(name: str) -> str:
    """The path of `initdb`, `psql`, `pgbench` and the like, from the server's own release if possible."""
    return find_installation().program(name)


def parse_major(text: str) -> int | None:
    if not re.fullmatch(r"\s*([1-9][0-9])?\s*", text):
        raise PostgresError(f"PostgreSQL's version must be a major one, such as 17, not {text!r}")
    return int(text) if text.strip() else None


def plain_environment() -> dict[str, str]:
    """Ours, without what would redirect the server's programs or load a sanitizer into them."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "LD_PRELOAD"))}
    return kept | {"LC_ALL": "C"}


@functools.cache
def _version_of(postgres: str) -> str:
    try:
        done = subprocess.run(
            [postgres, "--version"], capture_output=True, text=True, env=plain_environment()
        )
    except OSError as error:
        raise PostgresError(f"cannot run {postgres}: {error.strerror}") from None
    if found := re.search(r"\) (\d.*)", done.stdout):
        return found[1]
    raise PostgresError(f"cannot run {postgres}: {done.stderr.strip()}")


def _installations(chosen: str | None) -> Iterator[Installation]:
    def places() -> Iterator[str | Path]:
        yield from os.environ.get("PATH", "").split(os.pathsep)
        yield from sorted((each for place in USUAL_PLACES for each in glob.glob(place)), key=_numbers)[::-1]
        yield from downloads.downloaded()

    for directory in [chosen] if chosen else places():
        initdb = shutil.which("initdb", path=directory)
        if initdb and (home := Path(initdb).resolve().parent).joinpath("postgres").exists():
            yield Installation(home)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


if __name__ == "__main__":  # how the Makefile asks, before anything is installed
    for wanted in sys.argv[1:]:
        program(wanted)
