"""Pause, resume and reconnect, for the whole pooler or for one database.

A pause is an attempt until it is quiet. Workers hold new transactions from the attempt on.

    running -> attempt    `pause`
    attempt -> paused     every process has the snapshot, and no server connection is left
    attempt -> running    the time limit, `resume`, a drain, an upgrade, or a caller that gives up
    paused  -> running    `resume` alone: this state outlasts reloads and upgrades
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pgherd.component import Change, Component, Publish, UpgradeState
from pgherd.config import Settings
from pgherd.config.base import NAME_BYTES
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.control.pause_blockers import name_blockers
from pgherd.errors import NotFoundError, PauseError, PgherdError
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import has_server
from pgherd.ipc.snapshot import Snapshot
from pgherd.journal import current_actor
from pgherd.processes.workers import Workers

log = logging.getLogger(__name__)

POLL_SECONDS = 0.01
MAX_NAMED_DATABASES = 4096


@dataclass(eq=False)
class _Attempt:
    """A pause that is not quiet yet. It holds its databases until it succeeds, fails or is ended."""

    database: str | None
    ended_by: str = ""


def describe_scope(database: str | None) -> str:
    return "all databases" if database is None else f"database {database!r}"


class Pauses(Component):
    """Contributes last: an entry that it makes for an unlisted database copies what the others filled in."""

    def __init__(self, board: Board, workers: Workers, publish: Publish) -> None:
        self._board = board
        self._workers = workers
        self._publish = publish
        self._all_paused = False
        self._exceptions: set[str] = set()  # the databases for which the opposite holds
        self._reconnect_all_ns = 0
        self._reconnect_ns: dict[str, int] = {}
        self._attempts: list[_Attempt] = []

    def import_state(self, parts: Mapping[str, Any]) -> None:
        state = parts["pauses"]
        self._all_paused, self._exceptions = state["all_paused"], set(state["exceptions"])
        self._reconnect_all_ns, self._reconnect_ns = state["reconnect_all_ns"], state["reconnect_ns"]

    def export_state(self, state: UpgradeState) -> None:
        state.parts["pauses"] = {
            "all_paused": self._all_paused,
            "exceptions": sorted(self._exceptions),
            "reconnect_all_ns": self._reconnect_all_ns,
            "reconnect_ns": self._reconnect_ns,
        }

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        """Connections that began with another connect_query are replaced."""

        def replace_outdated() -> None:
            for name in {*new.databases, *old.databases, None} if old else ():
                if old and old.server_session(name).connect_query != new.server_session(name).connect_query:
                    self._mark_for_reconnect(name)

        change.on_commit(replace_outdated)

    def is_paused(self, database: str | None = None) -> bool:
        """With None: whether the pooler as a whole is."""
        is_settled = self._all_paused != (database in self._exceptions)
        return is_settled or any(attempt.database in (None, database) for attempt in self._attempts)

    @property
    def paused_databases(self) -> list[str]:
        """Those that are paused by name."""
        return sorted(name for name in self._named() if self.is_paused(name))

    @property
    def resumed_databases(self) -> list[str]:
        """Those that run while the pooler as a whole is paused."""
        return sorted(name for name in self._exceptions if not self.is_paused(name))

    @property
    def pausing(self) -> list[str]:
        """Those that are not quiet yet; `*` stands for all."""
        return sorted({attempt.database or "*" for attempt in self._attempts})

    def _named(self) -> set[str]:
        return self._exceptions | {attempt.database for attempt in self._attempts if attempt.database}

    def contribute(self, snapshot: Snapshot) -> None:
        for name in [None, *sorted({*snapshot.settings.databases, *self._named(), *self._reconnect_ns})]:
            entry = snapshot.database(name)
            entry.paused = self.is_paused(name)
            reconnect_ns = max(self._reconnect_all_ns, self._reconnect_ns.get(name or "", 0))
            entry.reconnect_before_ns = max(entry.reconnect_before_ns, reconnect_ns)

    def _check_name(self, database: str | None) -> None:
        if database is None:
            return
        is_name = 0 < len(database.encode(errors="replace")) <= NAME_BYTES and "\0" not in database
        if not is_name or database in RESERVED_DATABASES:
            raise NotFoundError(f"{database[:NAME_BYTES]!r} cannot be the name of a pooled database")
        named = self._named() | self._reconnect_ns.keys()
        if len(named) >= MAX_NAMED_DATABASES and database not in named:
            raise PgherdError(
                f"{MAX_NAMED_DATABASES} databases are paused or reconnected by name: do so for all"
            )

    def _set(self, database: str | None, *, paused: bool) -> None:
        if database is None:
            self._all_paused = paused
            self._exceptions.clear()
        elif paused == self._all_paused:
            self._exceptions.discard(database)
        else:
            self._exceptions.add(database)

    async def pause(
        self, database: str | None, timeout: float, make_way: Callable[[], None] = lambda: None
    ) -> None:
        """`make_way` is called while workers hold new transactions, again and again until all is quiet."""
        self._check_name(database)
        attempt = _Attempt(database)
        self._attempts.append(attempt)
        self._workers.drain_incompatible("a pause")
        try:
            async with asyncio.timeout(timeout or None):
                await self._wait_until_quiet(attempt, make_way)
            self._set(database, paused=True)
            log.info("paused %s, for %s", describe_scope(database), current_actor())
        except TimeoutError:
            blockers = name_blockers(self._board, database)
            blockers += [
                f"{worker} of an earlier release has a transaction open"
                for worker in self._workers.incompatible
            ]
            scope = describe_scope(database)
            message = f"the pause of {scope} was not quiet after {timeout:g} s, and has been undone"
            error = PauseError(f"{message}: {'; '.join(blockers) or 'a worker has not answered'}", blockers)
            log.warning("%s", error)
            raise error from None
        finally:
            if attempt in self._attempts:
                self._attempts.remove(attempt)
            self._publish()

    async def _wait_until_quiet(self, attempt: _Attempt, make_way: Callable[[], None]) -> None:
        while await self._publish() and not attempt.ended_by:
            pass
        # Twice, since a connection on its way between two processes is on neither's part of the board.
        quiet_polls = 0
        while quiet_polls < 2:
            await asyncio.sleep(POLL_SECONDS)
            if attempt.ended_by:
                raise PauseError(
                    f"the pause of {describe_scope(attempt.database)} was ended by {attempt.ended_by}"
                )
            make_way()
            is_busy = self._workers.incompatible or has_server(self._board.handle, attempt.database)
            quiet_polls = 0 if is_busy else quiet_polls + 1

    def _end_attempts(self, database: str | None, reason: str) -> None:
        for attempt in list(self._attempts):
            if database is None or attempt.database in (None, database):
                attempt.ended_by = reason
                self._attempts.remove(attempt)

    async def resume(self, database: str | None) -> None:
        self._check_name(database)
        if self.is_paused(database) or (database is None and self._exceptions):
            self._workers.drain_incompatible("a resume")
        self._end_attempts(database, "a resume")
        self._set(database, paused=False)
        log.info("resumed %s, for %s", describe_scope(database), current_actor())
        await self._publish()

    async def reconnect(self, database: str | None) -> None:
        self._check_name(database)
        self._mark_for_reconnect(database)
        await self._publish()

    def _mark_for_reconnect(self, database: str | None) -> None:
        if database is None:
            self._reconnect_all_ns = time.monotonic_ns()
            self._reconnect_ns.clear()
        else:
            self._reconnect_ns[database] = time.monotonic_ns()
        log.info("replacing the server connections of %s, for %s", describe_scope(database), current_actor())

    def begin_drain(self) -> None:
        self._end_attempts(None, "a shutdown")
