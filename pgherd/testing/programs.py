"""Finds PostgreSQL's programs, which most systems keep off the PATH."""

import functools
import glob
import os
import re
import shutil
import sys
from pathlib import Path

from pgherd.errors import PgherdError

USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/libexec/postgresql*",
    "/usr/lib/postgresql*/bin",
    "/usr/local/pgsql/bin",
)

REMEDY = (
    "Install them (Debian, Ubuntu: apt-get install postgresql; Fedora, RHEL: dnf install postgresql-server; "
    "Alpine: apk add postgresql), or name their directory in PGHERD_POSTGRES_BIN"
)


class PostgresError(PgherdError):
    """A throwaway PostgreSQL could not be found, started or stopped."""


def program(name: str) -> str:
    """The path of `initdb`, `psql`, `pgbench` and the like, from the server's own release if possible."""
    directory = _server_directory(os.environ.get("PGHERD_POSTGRES_BIN", ""), os.environ.get("PATH", ""))
    found = shutil.which(name, path=directory) or shutil.which(name)
    if found is None:
        raise PostgresError(f"PostgreSQL's program {name} is neither in {directory} nor on the PATH")
    return found


@functools.cache
def _server_directory(chosen: str, path: str) -> Path:
    usual = sorted(
        (found for place in USUAL_PLACES for found in glob.glob(place)), key=_release, reverse=True
    )
    for directory in [chosen] if chosen else [*path.split(os.pathsep), *usual]:
        initdb = shutil.which("initdb", path=directory)
        if initdb and (home := Path(initdb).resolve().parent).joinpath("postgres").exists():
            return home
    where = f"in {chosen}" if chosen else "on the PATH or in the usual places"
    raise PostgresError(f"PostgreSQL's server programs (initdb, postgres) are not {where}. {REMEDY}")


def _release(directory: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", directory)]


if __name__ == "__main__":  # how the Makefile asks, before anything is installed
    for wanted in sys.argv[1:]:
        program(wanted)
