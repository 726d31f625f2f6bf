"""Pass each idle client that a worker sends away on to another."""

from __future__ import annotations

import logging
from collections import deque
from typing import TYPE_CHECKING

from pgherd._native import lib
from pgherd.component import Component
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.scaling.consolidation import clients_per_host

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor

log = logging.getLogger(__name__)


class MovingClients(Component):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._homeless: deque[Record] = deque()  # until a worker starts
        supervisor.on(lib.HERD_EVENT_CLIENT_MOVING, self._on_client)

    @property
    def is_busy(self) -> bool:
        return bool(self._homeless)

    def _on_client(self, sender: Process, record: Record) -> None:
        if record.fds_lost or not record.fds:
            log.error("a client that %s sent away has been lost: raise ulimit -n", sender)
        elif not self._place(record, sender):
            self._homeless.append(Record(record.type, record.body, record.tail, record.fds))
            record.fds = []
            if not self.supervisor.workers.queued:
                self.supervisor.workers.spawn()

    def _place(self, client: Record, sender: Process | None) -> bool:
        workers, board = self.supervisor.workers, self.supervisor.board
        limit = self.supervisor.settings.workers.clients_per_worker

        def load(worker: Process) -> int:
            clients: int = board.slot(worker.slot).clients
            return clients + worker.incoming_clients

        # In a drain any worker will do: it ends the client with the proper error.
        candidates = list(workers) if self.supervisor.is_draining else workers.active
        chosen = sender.sends_clients_to if sender and not sender.is_retiring else None
        room = clients_per_host()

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

    def _place_homeless(self) -> None:
        while self._homeless and self._place(self._homeless[0], None):
            self._homeless.popleft().close()

    def process_started(self, process: Process) -> None:
        self._place_homeless()

    def process_ended(self, process: Process) -> None:
        self._place_homeless()

    def begin_drain(self) -> None:
        self._place_homeless()

    async def stop(self) -> None:
        while self._homeless:
            self._homeless.pop().close()
