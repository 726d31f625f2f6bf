"""Files of SQL as migrations. psql runs them, since a dump has its commands and COPY's data in it."""

from __future__ import annotations

import codecs
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pgherd.errors import PgherdError
from pgherd.testing.cache_key import files_named
from pgherd.testing.environment import environment_for

if TYPE_CHECKING:
    from pgherd.herd.address import Address

# As golang-migrate, sqlx, Diesel and Flyway name the file that undoes a migration.
_UNDOING = re.compile(r"(.*[._-])?(?i:down\.sql)|U[0-9._]+__.*")
_READS_MORE = re.compile(
    rb"\\(?:(?:i|ir|include|include_relative|copy|getenv)\s|!|\w+[ \t][^\n`]{0,200}`)", re.I
)


def sql_files(patterns: Iterable[str]) -> list[Path]:
    files = []
    for pattern in patterns:
        found = files_named(Path.cwd(), pattern)
        if not os.path.isfile(pattern):
            found = [file for file in found if file.suffix.lower() == ".sql"]
            found = [file for file in found if not _UNDOING.fullmatch(file.name)]
        if not found:
            raise PgherdError(f"{pattern} names no .sql file")
        files += found
    return files


def stands_alone(file: Path) -> bool:
    """Whether its effect depends on its own text only, and not on files or programs that psql is sent to."""
    return _READS_MORE.search(_read(file)) is None


def psql_command(psql: str, files: Iterable[Path]) -> list[str]:
    """Each file has a session of its own, as a dump empties the search path."""
    command = [psql, "--no-psqlrc", "--no-password", "--quiet", "--set=ON_ERROR_STOP=1", "--output=/dev/null"]
    for file in files:
        if _read(file, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise PgherdError(f"{file} is in UTF-16: save it as UTF-8")
        command += [r"--command=\connect", r"--command=\encoding UTF8", f"--file={os.path.relpath(file)}"]
    return command


def run_sql_files(psql: str, address: Address, files: Iterable[Path]) -> None:
    done = subprocess.run(
        psql_command(psql, files), env=environment_for(address), input=b"", capture_output=True
    )
    if done.returncode != 0:
        raise PgherdError(done.stderr.decode(errors="replace").strip()[-2000:])


def _read(file: Path, size: int = -1) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError as error:
        raise PgherdError(f"cannot read {file}: {error.strerror}") from None
