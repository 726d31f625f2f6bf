"""A throwaway server that starts from what an earlier run left in the cache, and saves itself there."""

import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pgherd.testing import cache
from pgherd.testing.cache_key import CacheKey, digest_of
from pgherd.testing.directories import PostgresError
from pgherd.testing.locks import locked
from pgherd.testing.postgres import LOCALE, Postgres

NEW_CLUSTER = "initdb"


def new_server(version: int | None = None) -> Postgres:
    """With as little WAL as can be, since that is saved too, and copied at every start."""
    server = Postgres(settings={"wal_recycle": "off"}, version=version)
    server.initdb_options = ["--wal-segsize=1"]
    return server


@contextlib.contextmanager
def starting(server: Postgres, key: CacheKey | None, *, uses_cache: bool) -> Iterator[None]:
    """Start it while the block loads the pooler, which takes longer. If either fails, it is stopped."""
    digest = key.digest() if key else None
    server.installation  # noqa: B018 - a download belongs on this thread, where Ctrl-C ends it
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(server.stop)
        with contextlib.ExitStack() as undo:
            undo.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(0.0005)  # or the thread would wait 5 ms after each of its system calls
            if gc.isenabled():
                gc.disable()
                undo.callback(gc.enable)
            thread = undo.enter_context(ThreadPoolExecutor(1))
            started = thread.submit(
                lambda: start_from_cache(server, digest) if uses_cache else server.start()
            )
            yield
            started.result()
        on_failure.pop_all()


def start_from_cache(server: Postgres, digest: str | None) -> None:
    """With the template of that digest if it is at hand, and otherwise as a new cluster."""
    with contextlib.suppress(OSError):  # a home that cannot be written to only costs time
        if digest and _load(server, _entry(server, digest), wait=False):
            return
    with contextlib.closing(KeptOnDisk(server, NEW_CLUSTER)) as kept:
        if not kept.restore():
            server.start()
            kept.keep()


class KeptOnDisk:
    """One entry of the cache. After a `restore` that finds none, other runs wait for `keep` or `close`."""

    def __init__(self, server: Postgres, digest: str) -> None:
        self._server = server
        self._digest = digest
        self._claimed: cache.Entry | None = None
        self._claim = contextlib.ExitStack()

    def restore(self) -> bool:
        try:
            entry = _entry(self._server, self._digest)
            if self._server.copied_from == entry.data or _load(self._server, entry, wait=True):
                return True
            self._claim.enter_context(locked(entry.directory))
        except OSError as error:
            self._warn(error)
            return False
        self._claimed = entry
        if not entry.is_whole():
            return False
        self._server.start_from(entry.data)  # another run has filled it meanwhile
        self.close()
        return True

    def keep(self) -> None:
        """The server is restarted."""
        try:
            if self._claimed is not None:
                self._claimed.fill(self._copy_data_to)
        except (OSError, PostgresError) as error:
            self._warn(error)
        finally:
            self.close()

    def close(self) -> None:
        self._claim.close()
        if self._claimed is not None:
            self._claimed = None
            with contextlib.suppress(OSError):
                cache.trim()

    def _copy_data_to(self, target: Path) -> None:
        if any((self._server.directory / "data" / "pg_tblspc").iterdir()):
            raise PostgresError("its tablespaces lie outside the data directory")
        self._server.copy_data_to(target)

    def _warn(self, error: Exception) -> None:
        if self._digest != NEW_CLUSTER:
            warnings.warn(f"pgherd cannot keep the template (see PGHERD_CACHE_DIR): {error}", stacklevel=1)


def _entry(server: Postgres, digest: str) -> cache.Entry:
    installation = server.installation
    time_zone = os.environ.get("TZ"), os.path.realpath("/etc/localtime")  # initdb writes it down
    settings = server.initdb_options if digest == NEW_CLUSTER else server.settings
    name = digest_of(digest, str(installation.directory), installation.version, LOCALE, time_zone, settings)
    return cache.Entry(cache.open_directory() / name)


def _load(server: Postgres, entry: cache.Entry, *, wait: bool) -> bool:
    if not entry.directory.exists():
        return False
    with locked(entry.directory, shared=True, wait=wait):
        if not entry.is_whole():
            return False
        entry.note_use()
        try:
            server.start_from(entry.data)
        except PostgresError as error:
            raise PostgresError(
                f"{error}\nIts data came from the cache, which `pgherd cache clear` empties."
            ) from None
        return True
