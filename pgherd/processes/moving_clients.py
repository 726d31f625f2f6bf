"""Pass each idle client that a worker sends away on to another."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Mapping

from pgherd._native import lib
from pgherd.component import Component, CurrentSettings, Handler
from pgherd.ipc.board import Board
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.processes.descriptors import clients_that_fit
from pgherd.processes.workers import Workers

log = logging.getLogger(__name__)


class MovingClients(Component):
    def __init__(self, settings: CurrentSettings, board: Board, workers: Workers) -> None:
        self._settings = settings
        self._board = board
        self._workers = workers
        self._unplaced: deque[Record] = deque()  # until a worker starts
        self._is_ready = False

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_CLIENT_MOVING: self._on_client}

    def ready(self) -> None:
        self._is_ready = True

    @property
    def is_busy(self) -> bool:
        return bool(self._unplaced)

    def _on_client(self, sender: Process, record: Record) -> None:
        if record.fds_lost or not record.fds:
            log.error("a client that %s sent away has been lost: raise ulimit -n", sender)
        elif sender.formats_behind:
            self._place_in_earlier_release(record, sender)
        elif not self._place(record, sender):
            self._unplaced.append(Record(record.type, record.body, record.tail, record.fds))
            record.fds = []
            if not self._workers.queued:
                self._workers.spawn()

    def _place_in_earlier_release(self, client: Record, sender: Process) -> None:
        """Only its own release can read its state. One that was on its way at the upgrade just goes back."""
        if self._is_ready and sender.retire_manner != lib.HERD_RETIRE_DRAIN:
            sender.retire_manner = lib.HERD_RETIRE_MOVE  # as the last supervisor must have told it
        for worker in (sender, *self._workers):
            may_take = (
                worker.formats_behind == sender.formats_behind
                and worker.retire_manner != lib.HERD_RETIRE_MOVE
            )
            if may_take and worker.send(lib.HERD_ORDER_ADOPT_CLIENT, client.body, client.tail, client.fds):
                return
        log.warning("%s of an earlier release was retiring: its last clients must reconnect", sender)
        self._workers.retire(sender, lib.HERD_RETIRE_DRAIN)
        sender.send(lib.HERD_ORDER_ADOPT_CLIENT, client.body, client.tail, client.fds)

    def _place(self, client: Record, sender: Process | None) -> bool:
        workers, board = self._workers, self._board
        limit = self._settings().workers.clients_per_worker

        def load(worker: Process) -> int:
            clients: int = board.slot(worker.slot).clients
            return clients + worker.incoming_clients

        # In a drain any worker will do: it ends the client with the proper error.
        candidates = (
            workers.active if workers.is_open else [each for each in workers if not each.formats_behind]
        )
        chosen = sender.sends_clients_to if sender and not sender.is_retiring else None
        room = clients_that_fit()

        def rank(worker: Process) -> tuple[bool, bool, bool, int]:
            clients = load(worker)
            has_room = clients < room
            return not has_room, not (has_room and worker is chosen), worker is sender, clients

        for worker in sorted(candidates, key=rank):
            if limit and load(worker) >= limit and workers.queued:
                return False
            if worker.send(lib.HERD_ORDER_ADOPT_CLIENT, client.body, client.tail, client.fds):
                self._count_until_adopted(worker)
                return True
        return False

    def _count_until_adopted(self, worker: Process) -> None:
        def on_adopted(_answer: object) -> None:
            worker.incoming_clients -= 1

        worker.incoming_clients += 1
        worker.ping().add_done_callback(on_adopted)

    def _place_waiting(self) -> None:
        while self._unplaced and self._place(self._unplaced[0], None):
            self._unplaced.popleft().close()

    def process_started(self, process: Process) -> None:
        self._place_waiting()

    def process_ended(self, process: Process) -> None:
        self._place_waiting()

    def begin_drain(self) -> None:
        self._place_waiting()

    async def stop(self) -> None:
        while self._unplaced:
            self._unplaced.pop().close()
