"""A throwaway server that starts from what an earlier run left in the cache, and saves itself there."""

import contextlib
import functools
import gc
import os
import warnings
from collections.abc import Callable, Iterator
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
    """Start it while the block loads the pooler, which takes longer. If either fails, it is stopped.

    It has the key's template if that is at hand, and is otherwise a new cluster.
    """
    digests = [*([key.digest()] if key else []), NEW_CLUSTER] if uses_cache else []
    server.installation  # noqa: B018 - a download belongs on this thread, where Ctrl-C ends it
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(server.stop)
        with contextlib.ExitStack() as undo:
            start: Callable[[], object]
            start = functools.partial(_start_and_keep, server) if uses_cache else server.start
            for digest in digests:
                # One that is being filled is waited for later. A read-only home only costs time.
                with contextlib.suppress(OSError):
                    entry = _entry(server, digest)
                    if _hold_if_whole(entry, undo, wait=False):
                        start = functools.partial(_start_from, server, entry)
                        break
            if gc.isenabled():
                gc.disable()  # it would find nothing, and take a tenth of the time
                undo.callback(gc.enable)
            started = undo.enter_context(ThreadPoolExecutor(1)).submit(start)
            yield
            started.result()
        on_failure.pop_all()


def _start_and_keep(server: Postgres) -> None:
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
            if self._server.copied_from == entry.data:
                return True
            with contextlib.ExitStack() as reading:
                if _hold_if_whole(entry, reading, wait=True):
                    _start_from(self._server, entry)
                    return True
            self._claim.enter_context(locked(entry.directory))
        except OSError as error:
            self._warn(error)
            return False
        self._claimed = entry
        if not entry.is_whole():
            return False
        _start_from(self._server, entry)  # another run has filled it meanwhile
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


def _hold_if_whole(entry: cache.Entry, holder: contextlib.ExitStack, *, wait: bool) -> bool:
    with contextlib.ExitStack() as lock:
        if not entry.directory.exists():
            return False
        lock.enter_context(locked(entry.directory, shared=True, wait=wait))
        if not entry.is_whole():
            return False
        entry.note_use()
        holder.push(lock.pop_all())
        return True


def _start_from(server: Postgres, entry: cache.Entry) -> None:
    try:
        server.start_from(entry.data)
    except PostgresError as error:
        raise PostgresError(
            f"{error}\nIts data came from the cache; `pgherd cache clear` empties that."
        ) from None
