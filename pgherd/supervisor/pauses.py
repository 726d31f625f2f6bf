"""Pause, resume and reconnect, for the whole pooler or for one database."""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pgherd._native import lib
from pgherd.config.base import NAME_BYTES
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.errors import NotFoundError, PauseError, PgherdError
from pgherd.supervisor.component import Component, Handover
from pgherd.supervisor.records import name_bytes, read_name
from pgherd.supervisor.snapshot import Snapshot

if TYPE_CHECKING:
    from pgherd.supervisor.core import Supervisor

log = logging.getLogger(__name__)

POLL_SECONDS = 0.01
MAX_NAMED_DATABASES = 4096
MAX_BLOCKERS_NAMED = 10


@dataclass(eq=False)
class _Attempt:
    """A pause that is not quiet yet. It holds its databases until it succeeds, fails or is ended."""

    database: str | None
    ended_by: str = ""


def _scope(database: str | None) -> str:
    return "all databases" if database is None else f"database {database!r}"


class Pauses(Component):
    """Contributes last: an entry that it makes for an unlisted database copies what the others filled in."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        state = supervisor.inherited.state["pauses"] if supervisor.inherited else {}
        self._all_paused: bool = state.get("all_paused", False)
        self._exceptions: set[str] = set(
            state.get("exceptions", ())
        )  # databases for which the opposite holds
        self._reconnect_all_ns: int = state.get("reconnect_all_ns", 0)
        self._reconnect_ns: dict[str, int] = state.get("reconnect_ns", {})
        self._attempts: list[_Attempt] = []

    def export_state(self, handover: Handover) -> None:
        handover.state["pauses"] = {
            "all_paused": self._all_paused,
            "exceptions": sorted(self._exceptions),
            "reconnect_all_ns": self._reconnect_all_ns,
            "reconnect_ns": self._reconnect_ns,
        }

    def is_paused(self, database: str | None = None) -> bool:
        """With None: whether the pooler as a whole is."""
        is_settled = self._all_paused != (database in self._exceptions)
        return is_settled or any(attempt.database in (None, database) for attempt in self._attempts)

    @property
    def paused_databases(self) -> list[str]:
        """Those that are paused by name."""
        return sorted(name for name in self._named() if self.is_paused(name))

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

    async def pause(self, database: str | None, timeout: float) -> None:
        self._check_name(database)
        attempt = _Attempt(database)
        self._attempts.append(attempt)
        try:
            async with asyncio.timeout(timeout or None):
                await self._wait_until_quiet(attempt)
            self._set(database, paused=True)
            log.info("paused %s", _scope(database))
        except TimeoutError:
            blockers = self._blockers(database)
            message = (
                f"the pause of {_scope(database)} was not quiet after {timeout:g} s, and has been undone"
            )
            error = PauseError(f"{message}: {'; '.join(blockers) or 'a worker has not answered'}", blockers)
            log.warning("%s", error)
            raise error from None
        finally:
            if attempt in self._attempts:
                self._attempts.remove(attempt)
            self.supervisor.publish()

    async def _wait_until_quiet(self, attempt: _Attempt) -> None:
        while await self.supervisor.publish() and not attempt.ended_by:
            pass
        # Twice, since a connection on its way between two processes is on neither's part of the board.
        quiet_polls = 0
        while quiet_polls < 2:
            await asyncio.sleep(POLL_SECONDS)
            if attempt.ended_by:
                raise PauseError(f"the pause of {_scope(attempt.database)} was ended by {attempt.ended_by}")
            quiet_polls = 0 if self._servers(attempt.database, 1) else quiet_polls + 1

    def _servers(self, database: str | None, most: int) -> list[Any]:
        return self.supervisor.board.servers(most, database=name_bytes(database or ""))

    def _blockers(self, database: str | None) -> list[str]:
        rows = self._servers(database, MAX_BLOCKERS_NAMED + 1)
        blockers = [self._describe(row) for row in rows[:MAX_BLOCKERS_NAMED]]
        return blockers + ["and more"] * (len(rows) > MAX_BLOCKERS_NAMED)

    def _describe(self, row: Any) -> str:
        pool = f"user {read_name(row.pool.user)!r}, database {read_name(row.pool.database)!r}"
        holders = (
            self.supervisor.board.clients(1, client_id=row.server.client_id) if row.server.client_id else []
        )
        if not holders:
            return f"server process {row.server.pid} ({pool}) is still open"
        client = holders[0].client
        if client.state == lib.HERD_CLIENT_IDLE:
            doing = "is pinned" if client.pins else "is in session mode"
        else:
            doing = (
                "is idle in a transaction"
                if client.state == lib.HERD_CLIENT_IDLE_IN_TRANSACTION
                else "is active"
            )
        application = f"application {read_name(client.application_name)!r}"
        return f"client {client.id} ({pool}, {application}) {doing} on server process {row.server.pid}"

    def _end_attempts(self, database: str | None, reason: str) -> None:
        for attempt in list(self._attempts):
            if database is None or attempt.database in (None, database):
                attempt.ended_by = reason
                self._attempts.remove(attempt)

    async def resume(self, database: str | None) -> None:
        self._check_name(database)
        self._end_attempts(database, "a resume")
        self._set(database, paused=False)
        log.info("resumed %s", _scope(database))
        await self.supervisor.publish()

    async def reconnect(self, database: str | None) -> None:
        self._check_name(database)
        if database is None:
            self._reconnect_all_ns = time.monotonic_ns()
            self._reconnect_ns.clear()
        else:
            self._reconnect_ns[database] = time.monotonic_ns()
        log.info("replacing the server connections of %s", _scope(database))
        await self.supervisor.publish()

    def begin_drain(self) -> None:
        self._end_attempts(None, "a shutdown")
