"""pool.backend_limit = "auto": look at each backend, and tell the keeper how many connections it may have."""

from __future__ import annotations

import asyncio
import functools
import logging
from collections.abc import Mapping

import asyncpg

from pgherd._native import ffi, lib
from pgherd.base.names import for_display
from pgherd.base.waiting import wait_for_event
from pgherd.cluster.backend_room import BackendRoom, PoolUse
from pgherd.cluster.check import is_refusal
from pgherd.cluster.connect import FAILURES, describe
from pgherd.cluster.node import Hooks, Node
from pgherd.component import Change, Component, CurrentSettings, Handler
from pgherd.config import Settings
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import read_pools, server_pids
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record, name_bytes
from pgherd.model import ReachedLimit
from pgherd.processes.workers import Workers

log = logging.getLogger("pgherd.cluster")

RETRY_SECONDS = 1.0
MOST_ALLOWANCES = 1000  # they travel in one record

# Where PostgreSQL enforces a role's and a database's CONNECTION LIMIT. Its messages may be translated.
_CONNECTION_LIMIT_ROUTINES = ("InitializeSessionUserId", "CheckMyDatabase")

_KINDS = {
    "server": lib.HERD_CEILING_BACKEND,
    "role": lib.HERD_CEILING_ROLE,
    "database": lib.HERD_CEILING_DBNAME,
}


class _Watch:
    def __init__(self, node: Node, room: BackendRoom) -> None:
        self.node = node
        self.room = room
        self.task: asyncio.Task[None] | None = None  # while it has claims to show
        self.is_due = asyncio.Event()
        self.is_showing = False
        self.lock = asyncio.Lock()
        self.has_warned = False


class Allowances(Component):
    """While a server has plenty of room, it is looked at only on the connection of its check."""

    def __init__(self, settings: CurrentSettings, board: Board, workers: Workers, hooks: Hooks) -> None:
        self._settings = settings
        self._board = board
        self._workers = workers
        self._watches: dict[int, _Watch] = {}
        self._told = b""
        hooks.after_check.append(self._after_check)

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_ALLOWANCE_REACHED: self._on_ask}

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        def follow_settings() -> None:
            listed = {backend.id for backend in new.all_backends()}
            for backend_id, watch in list(self._watches.items()):
                if backend_id not in listed or not self._is_on:
                    watch.room.forget()
                    if watch.task is not None:
                        watch.task.cancel()
                elif not watch.room.allowances and old is not None and old.pool != new.pool:
                    watch.node.check_soon()
                if backend_id not in listed:
                    del self._watches[backend_id]
            self._tell_keeper()

        change.on_commit(follow_settings)

    def process_started(self, process: Process) -> None:
        if process.is_keeper:
            process.send(lib.HERD_ORDER_ALLOWANCES, tail=self._told)

    def reached(self) -> list[ReachedLimit]:
        """The limits that have no more room for this pooler."""
        return [
            ReachedLimit(watch.node.backend.name, scope.kind, for_display(scope.name), allowance.limit)
            for watch in self._watches.values()
            for scope, allowance in watch.room.allowances.items()
            if allowance.kept
        ]

    def other_poolers(self) -> dict[str, int]:
        return {watch.node.backend.name: watch.room.other_poolers for watch in self._watches.values()}

    @property
    def _is_on(self) -> bool:
        return self._settings().pool.backend_limit == "auto"

    def _pools(self, backend_id: int) -> list[PoolUse]:
        settings = self._settings()
        rules_for = functools.cache(settings.pool_rules)
        pools = []
        for key, reading in read_pools(self._board.handle, 0).items() if self._board.is_open else ():
            held, idle, waiting = (reading.gauges[name] for name in ("servers", "idle_servers", "waiting"))
            if key.backend_id == backend_id and (held or reading.gauges["clients"]):
                rules = rules_for(
                    key.database * (key.database in settings.databases),
                    key.user * (key.user in settings.users),
                )
                needed = max(held - idle, min(rules.min_size, rules.size))
                pools.append(PoolUse(key.user, key.dbname, rules.size, held, needed, waiting))
        return pools

    def _pooled_pids(self, backend_id: int) -> set[int]:
        return server_pids(self._board.handle, backend_id) if self._board.is_open else set()

    async def _after_check(self, node: Node, connection: asyncpg.Connection) -> None:
        backend_id = node.backend.id
        if backend_id not in self._watches:
            room = BackendRoom(lambda: self._pools(backend_id), lambda: self._pooled_pids(backend_id))
            self._watches[backend_id] = _Watch(node, room)
        watch = self._watches[backend_id]
        watch.node = node
        if self._is_on and not watch.is_showing:
            try:
                await self._look(watch, connection, announces=False)
            except asyncpg.PostgresError as error:
                self._note_failure(watch, error)
        self._announce_if_needed(watch)

    def _on_ask(self, _: Process, record: Record) -> None:
        if watch := self._watches.get(record.token):
            if watch.room.note_ask():
                watch.is_due.set()
            self._announce_if_needed(watch)

    def _announce_if_needed(self, watch: _Watch) -> None:
        if self._is_on and watch.room.must_announce and (watch.task is None or watch.task.done()):
            watch.task = self.run_task(self._announce(watch))

    async def _announce(self, watch: _Watch) -> None:
        while watch.room.must_announce:
            try:
                await self._show_claims(watch)
            except (*FAILURES, TimeoutError) as error:
                self._note_failure(watch, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _show_claims(self, watch: _Watch) -> None:
        node, room = watch.node, watch.room
        backend, timeout = node.backend, self._settings().cluster.check_timeout
        connection = await node.connect(backend, dbname=node.open_dbname, purpose="claim", timeout=timeout)
        watch.is_showing = True
        try:
            while room.must_announce and node.backend == backend:
                watch.is_due.clear()
                async with asyncio.timeout(timeout):
                    await self._look(watch, connection, announces=True)
                await wait_for_event(watch.is_due, room.seconds_to_next_look)
            # What only its claim made safe is given up with it.
            async with asyncio.timeout(timeout):
                await self._look(watch, connection, announces=False)
                await connection.close()
        finally:
            watch.is_showing = False
            connection.terminate()

    async def _look(self, watch: _Watch, connection: asyncpg.Connection, *, announces: bool) -> None:
        async with watch.lock:
            await watch.room.look(connection, self._settings().pool.size, announces=announces)
        if not self._is_on:  # any more
            watch.room.forget()
        watch.has_warned = False
        self._tell_keeper()

    def _note_failure(self, watch: _Watch, error: BaseException) -> None:
        """An allowance that cannot be renewed would keep the pools small for ever."""
        if isinstance(error, asyncpg.TooManyConnectionsError):
            if error.as_dict().get("server_source_function") in _CONNECTION_LIMIT_ROUTINES:
                watch.room.forget_stale_server_limit()  # the server itself may have room
                self._tell_keeper()
            return
        if not is_refusal(error):
            return
        watch.room.forget()
        self._tell_keeper()
        if not watch.has_warned:
            log.warning(
                "backend %s does not tell how much room it has, so give pool.backend_limit a number: %s",
                watch.node.backend.name,
                describe(error),
            )
        watch.has_warned = True

    def _tell_keeper(self) -> None:
        entries = [
            {
                "key": {"backend_id": backend_id, "kind": _KINDS[scope.kind], "name": name_bytes(scope.name)},
                **allowance._asdict(),
            }
            for backend_id, watch in self._watches.items()
            for scope, allowance in watch.room.allowances.items()
        ]
        entries.sort(key=lambda entry: entry["key"]["kind"] != lib.HERD_CEILING_BACKEND)
        told = bytes(ffi.buffer(ffi.new("struct herd_allowance[]", entries[:MOST_ALLOWANCES])))
        if told != self._told and (keeper := self._workers.keeper) is not None:
            keeper.send(lib.HERD_ORDER_ALLOWANCES, tail=told)
        self._told = told
