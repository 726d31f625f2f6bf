"""Who holds the locks that clients wait for. Only PostgreSQL knows, so a node's check asks it."""

from __future__ import annotations

import asyncio
import time
from typing import Any, NamedTuple

import asyncpg

from pgherd.cluster.node import Hooks, Node
from pgherd.cluster.routes import Routes
from pgherd.component import Component
from pgherd.ipc import board_rows
from pgherd.ipc.board import Board
from pgherd.model import Blocker

SUSPECT_AFTER_SECONDS = 0.2
FRESH_SECONDS = 1.5
PATIENCE_SECONDS = 1.0
MOST_ASKED = 200  # each call of pg_blocking_pids() stops the server's lock manager for a moment
MOST_BLOCKERS = 10

_QUERY = f"""
    SELECT waiter, blocker, convert_to(application_name, 'UTF8'), convert_to(usename, 'UTF8')
    FROM (SELECT DISTINCT pid FROM pg_locks WHERE NOT granted AND pid = ANY($1) LIMIT {MOST_ASKED})
        AS waiters (waiter)
    CROSS JOIN unnest((pg_blocking_pids(waiter))[:{MOST_BLOCKERS}]) AS blocker
    LEFT JOIN pg_stat_activity ON pid = blocker"""


class _Look(NamedTuple):
    at_ns: int
    by_waiter: dict[int, tuple[Blocker, ...]]


class Blockers(Component):
    def __init__(self, board: Board, routes: Routes, hooks: Hooks) -> None:
        self._board = board
        self._routes = routes
        self._looks: dict[int, _Look] = {}  # by backend
        self._asked: dict[int, tuple[float, asyncio.Task[None]]] = {}
        hooks.after_check.append(self._look)

    async def catch_up(self) -> None:
        """Have the nodes asked on which a statement has run for a while, unless they just were."""
        now, suspects = time.monotonic(), self._suspects()
        self._asked = {node: each for node, each in self._asked.items() if now - each[0] < FRESH_SECONDS}
        for node in self._routes.answering_nodes():
            if node.backend.id in suspects and node.backend.id not in self._asked:
                self._asked[node.backend.id] = now, self.run_task(node.next_check())
        if unanswered := [task for _, task in self._asked.values() if not task.done()]:
            await asyncio.wait(unanswered, timeout=PATIENCE_SECONDS)

    def of(self, row: Any) -> tuple[Blocker, ...]:
        """For a `struct herd_client_row`."""
        look, client = self._looks.get(row.pool.backend_id), row.client
        if look is None or not board_rows.is_running(row) or board_rows.running_since_ns(row) > look.at_ns:
            return ()
        return look.by_waiter.get(client.server_pid, ())

    def _suspects(self) -> dict[int, list[int]]:
        return board_rows.busy_server_pids(self._board.handle, SUSPECT_AFTER_SECONDS)

    async def _look(self, node: Node, connection: asyncpg.Connection) -> None:
        backend_id, at_ns = node.backend.id, time.monotonic_ns()
        pids = self._suspects().get(backend_id) if self._board.is_open else None
        if not pids:
            self._looks.pop(backend_id, None)
            return
        rows = await connection.fetch(_QUERY, pids)
        holders = board_rows.clients_by_server_pid(self._board.handle, backend_id)
        by_waiter: dict[int, dict[int, Blocker]] = {}
        for waiter, pid, application, user in rows:
            by_waiter.setdefault(waiter, {})[pid] = Blocker(
                server_pid=pid,
                client_id=holders.get(pid),
                application_name=(application or b"").decode(errors="backslashreplace"),
                user=(user or b"").decode(errors="backslashreplace"),
            )
        self._looks[backend_id] = _Look(at_ns, {pid: (*each.values(),) for pid, each in by_waiter.items()})
