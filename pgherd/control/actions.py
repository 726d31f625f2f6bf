"""What an operator can do to pools, clients and workers without changing a setting."""

import logging
import time
from dataclasses import dataclass
from typing import Any

from pgherd._native import lib
from pgherd.auth.component import Authentication
from pgherd.component import CurrentSettings, Phase
from pgherd.control.pauses import Pauses, describe_scope
from pgherd.control.shutouts import Shutouts
from pgherd.errors import NotFoundError, PauseError
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import client_rows, find_client
from pgherd.journal import Journal, current_actor
from pgherd.model import Shutout, ShutoutKind
from pgherd.processes.workers import Workers
from pgherd.scaling.warming import Warming

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Actions:
    _phase: Phase
    _settings: CurrentSettings
    _board: Board
    _workers: Workers
    _pauses: Pauses
    _auth: Authentication
    _warming: Warming
    _shutouts: Shutouts
    _journal: Journal

    async def pause(self, database: str | None = None, timeout: float | None = None) -> None:
        """Hold new transactions, and return once no server connection is left. Raises PauseError."""
        self._phase.require_running()
        try:
            await self._pauses.pause(
                database, self._settings().pool.pause_timeout if timeout is None else timeout
            )
        except PauseError as error:
            self._journal.record_action("pause_failed", str(error), "warning", database=database)
            raise
        self._journal.record_action("pause", f"paused {describe_scope(database)}", database=database)

    async def kill(self, database: str | None = None) -> None:
        """A pause that disconnects the present clients instead of waiting for them. Later ones wait."""
        self._phase.require_running()
        began_ns = time.monotonic_ns()
        ordered: set[tuple[int, int]] = set()  # a client that moves meanwhile needs another order

        def disconnect_clients() -> None:
            clients = client_rows(self._board.handle, database=database)
            for client in clients.where(True, lambda row: row.client.connected_ns <= began_ns)[:]:
                worker = self._workers.with_pid(client.worker)
                if worker is not None and (client.id, client.worker) not in ordered:
                    ordered.add((client.id, client.worker))
                    worker.send_token(lib.HERD_ORDER_DISCONNECT, client.id)

        message = f"began to disconnect the clients of {describe_scope(database)}, and to pause"
        self._journal.record_action("kill", message, "warning", database=database)
        await self._pauses.pause(database, self._settings().pool.pause_timeout, disconnect_clients)

    async def resume(self, database: str | None = None) -> None:
        self._phase.require_running()
        await self._pauses.resume(database)
        self._warming.start_over()
        self._journal.record_action("resume", f"resumed {describe_scope(database)}", database=database)

    async def reconnect(self, database: str | None = None) -> None:
        """Have each server connection closed as soon as no client holds it."""
        self._phase.require_running()
        self._auth.reconnect(database)
        await self._pauses.reconnect(database)
        message = f"replaced the server connections of {describe_scope(database)}"
        self._journal.record_action("reconnect", message, database=database)

    async def disable(self, kind: ShutoutKind, name: str, *, disconnect: bool = False) -> None:
        """Refuse new clients of an application, user or database. With `disconnect`, end its others too."""
        self._phase.require_running()
        await self._shutouts.disable(kind, name, disconnect=disconnect)
        ended = ", and disconnected its clients" if disconnect else ""
        self._journal.record_action("disable", f"disabled {kind} {name!r}{ended}", "warning")

    async def enable(self, kind: ShutoutKind, name: str) -> None:
        self._phase.require_running()
        await self._shutouts.enable(kind, name)
        self._journal.record_action("enable", f"enabled {kind} {name!r}")

    def disabled(self) -> list[Shutout]:
        return self._shutouts.all()

    async def disconnect_client(self, client_id: int) -> None:
        await self._order_for_client(lib.HERD_ORDER_DISCONNECT, client_id, "disconnect", "disconnected")

    async def cancel_client(self, client_id: int) -> None:
        await self._order_for_client(lib.HERD_ORDER_CANCEL, client_id, "cancel", "cancelled the statement of")

    async def _order_for_client(self, order: int, client_id: int, kind: str, done: str) -> None:
        self._phase.require_running()
        client = find_client(self._board.handle, client_id)
        worker = self._workers.with_pid(client.worker)
        if worker is None:
            raise NotFoundError(f"there is no client {client_id}")
        worker.send_token(order, client_id)
        who = client.model_dump(include={"database", "user", "application_name", "address", "query"})
        self._record(kind, f"{done} client {client_id}", **who)
        await worker.ping()

    async def retire_worker(self, pid: int) -> None:
        """Replace a worker. Its clients move to others as they fall idle."""
        self._phase.require_running()
        worker = self._workers.with_pid(pid)
        if worker is None:
            raise NotFoundError(f"there is no worker {pid}")
        self._workers.replace(worker)
        self._record("retire", f"retired worker {pid}")
        await worker.ping()

    def _record(self, kind: str, message: str, **details: Any) -> None:
        log.info("%s, for %s", message, current_actor())
        self._journal.record_action(kind, message, **details)
