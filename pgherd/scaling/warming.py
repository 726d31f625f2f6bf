"""Keep pools at `pool.min_size`. Only workers open connections, so one is asked to when a pool runs low."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator

from pgherd._native import ffi, lib
from pgherd.base.waiting import wait_for_event
from pgherd.component import Change, Component, CurrentSettings
from pgherd.config import Settings
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import read_pools
from pgherd.ipc.records import name_bytes
from pgherd.processes.workers import Workers

CHECK_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 30.0

Names = tuple[str, str]  # a database and a user


def named_pools(settings: Settings) -> Iterator[Names]:
    """The pools that are warmed before any client asks: those whose database and user the settings name."""
    in_urls = [url.dbname for url in settings.backends if url.dbname]
    for database in dict.fromkeys([*settings.databases, *in_urls]):
        if server_user := settings.server_session(database).server_user:
            yield database, server_user
        elif settings.pool.prewarm:
            for user in settings.users or [settings.cluster_of(database)[0].user]:
                yield database, user


def _has_minimum(settings: Settings) -> bool:
    tables = [settings.pool, *(entry.pool for entry in settings.databases.values())]
    tables += [user.pool for user in settings.users.values()]
    return any(getattr(table, "min_size") for table in tables)  # noqa: B009


class Warming(Component):
    def __init__(
        self, settings: CurrentSettings, board: Board, workers: Workers, is_paused: Callable[[str], bool]
    ) -> None:
        self._settings = settings
        self._board = board
        self._workers = workers
        self._is_paused = is_paused
        self._changed = asyncio.Event()
        self._minimums: dict[Names, int] = {}
        self._retries: dict[Names, tuple[float, float]] = {}  # when to ask again, and the wait before that

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        change.on_applied(self.start_over)

    def start_over(self) -> None:
        self._minimums.clear()
        self._retries.clear()
        self._changed.set()

    def ready(self) -> None:
        self.run_task(self._keep_warm())

    async def _keep_warm(self) -> None:
        while True:
            self._changed.clear()
            is_needed = _has_minimum(self._settings())
            if is_needed:
                self._warm_low_pools()
            await wait_for_event(self._changed, CHECK_SECONDS if is_needed else None)

    def _minimum(self, names: Names) -> int:
        if names in self._minimums:
            return self._minimums[names]
        rules = self._settings().pool_rules(*names)
        return min(rules.min_size, rules.size)

    def _warm_low_pools(self) -> None:
        servers = Counter(dict.fromkeys(named_pools(self._settings()), 0))
        for key, reading in read_pools(self._board.handle, len(self._minimums)).items():
            if reading.gauges["clients"] or reading.gauges["servers"]:
                servers[key.database, key.user] += reading.gauges["servers"]
        self._minimums = {names: self._minimum(names) for names in servers}
        low = [
            names
            for names, count in servers.items()
            if count < self._minimums[names] and not self._is_paused(names[0])
        ]
        # A pool that stays low, as when its database is gone, is asked for less and less often.
        now = time.monotonic()
        self._retries = {names: self._retries.get(names, (now, CHECK_SECONDS / 2)) for names in low}
        worker = next((worker for worker in self._workers.active if worker.is_ready), None)
        for (database, user), (due_at, wait) in self._retries.items():
            if worker is not None and due_at <= now:
                names = {"database": name_bytes(database), "user": name_bytes(user)}
                worker.send(lib.HERD_ORDER_WARM, ffi.new("struct herd_login_names *", names))
                self._retries[database, user] = (now + wait, min(wait * 2, LONGEST_RETRY_SECONDS))
