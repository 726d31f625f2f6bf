"""PostgreSQL from conda-forge, for a machine that has none: a directory for each major version."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from pgherd.testing.directories import PostgresError, downloads_directory
from pgherd.testing.locks import locked

DEFAULT_MAJOR = 18
DEFAULT_CHANNEL = "conda-forge"
# A package's own path is written into its programs, so it cannot be unpacked elsewhere and then renamed.
COMPLETE = "complete"


def downloaded() -> list[Path]:
    """The directories of programs, the newest version first."""
    with contextlib.suppress(OSError):
        marks = sorted(downloads_directory().glob(f"*/{COMPLETE}"), reverse=True)
        return [mark.with_name("bin") for mark in marks]
    return []


def download(major: int | None) -> Path:
    """Returns the directory of programs. Of several processes that ask at once, one does the work."""
    major = major or DEFAULT_MAJOR
    prefix = downloads_directory() / str(major)
    try:
        for step in reversed(prefix.parents):
            if not step.exists():
                step.mkdir(exist_ok=True)
                step.chmod(0o755)  # whatever the umask: root's server runs as another user
        with locked(prefix.parent):
            if not (prefix / COMPLETE).exists():
                _install(major, prefix)
    except OSError as error:
        raise PostgresError(
            f"cannot download PostgreSQL into {prefix}: {error.strerror}. "
            "Name a directory that you may write to in PGHERD_CACHE_DIR."
        ) from None
    return prefix / "bin"


def remove_all() -> None:
    if downloads_directory().exists():
        with locked(downloads_directory()):
            for programs in downloaded():
                programs.with_name(COMPLETE).unlink()
            shutil.rmtree(downloads_directory())


def _install(major: int, prefix: Path) -> None:
    channel = os.environ.get("PGHERD_CONDA_CHANNEL") or DEFAULT_CHANNEL
    source = channel if channel == DEFAULT_CHANNEL else "PGHERD_CONDA_CHANNEL"  # a URL may hold a token
    print(f"pgherd: downloading PostgreSQL {major} from {source} into {prefix}", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    # In a process of its own, which keeps a large library and its threads out of the tests'.
    command = [sys.executable, "-P", "-m", "pgherd.testing.conda", str(major), str(prefix)]
    environment = os.environ | {"PGHERD_CONDA_CHANNEL": channel}
    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, env=environment, umask=0o022)
        if done.returncode != 0:
            raise PostgresError(f"cannot download PostgreSQL {major}: {done.stderr.strip()[-2000:]}")
        (prefix / COMPLETE).touch()
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        raise
