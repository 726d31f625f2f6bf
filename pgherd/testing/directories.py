"""Where things are kept between runs, and who must be able to reach them."""

import contextlib
import os
import pwd
import stat
from pathlib import Path

from pgherd.errors import PgherdError

ROOTS_DOWNLOADS = Path("/var/cache/pgherd/postgres")


class PostgresError(PgherdError):
    """A throwaway PostgreSQL could not be found, started or stopped."""


def cache_directory() -> Path:
    if chosen := os.environ.get("PGHERD_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    return Path(os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "pgherd")


def downloads_directory() -> Path:
    """Root's server runs as another user, to whom root's home is usually closed."""
    cache = cache_directory()
    return cache / "postgres" if is_reachable_by_server(cache) else ROOTS_DOWNLOADS


def is_reachable_by_server(path: Path) -> bool:
    path = path.resolve()
    return os.geteuid() != 0 or all(
        step.stat().st_mode & stat.S_IXOTH for step in (path, *path.parents) if step.exists()
    )


def server_account() -> pwd.struct_passwd | None:
    """Who runs the server when we are root, which PostgreSQL refuses to be."""
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with contextlib.suppress(KeyError):
            return pwd.getpwnam(name)
    raise PostgresError("PostgreSQL refuses to run as root, and there is no user postgres or nobody")
