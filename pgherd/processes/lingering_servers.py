"""Keep the sockets of backends that outlive their connections, so that a new keeper counts them too."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from pgherd._native import lib
from pgherd.component import Component, Handover
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor


class LingeringServers(Component):
    """Each counts against its pool, so there are no more of them than the pools have connections."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._by_lease: dict[int, tuple[bytes, int]] = {}  # a `struct herd_lease`, and its socket
        inherited = supervisor.inherited.state.get("lingering", []) if supervisor.inherited else []
        for lease_id, terms, fd in inherited:
            os.set_inheritable(fd, False)
            self._by_lease[lease_id] = bytes.fromhex(terms), fd
        supervisor.on(lib.HERD_EVENT_LINGERING, self._keep)
        supervisor.on(lib.HERD_EVENT_LINGERING_ENDED, lambda _, record: self._forget(record.token))

    def _keep(self, sender: Process, record: Record) -> None:
        if sender.is_keeper and (fd := record.take_fd()) is not None:
            lease_id = record.read("struct herd_lease").id
            self._forget(lease_id)
            self._by_lease[lease_id] = record.body, fd

    def _forget(self, lease_id: int) -> None:
        if kept := self._by_lease.pop(lease_id, None):
            os.close(kept[1])

    def process_started(self, process: Process) -> None:
        if process.is_keeper:
            for terms, fd in self._by_lease.values():
                process.send(lib.HERD_ORDER_LINGERING, terms, fds=[fd])

    def export_state(self, handover: Handover) -> None:
        handover.state["lingering"] = [
            [lease_id, terms.hex(), handover.keep(fd)] for lease_id, (terms, fd) in self._by_lease.items()
        ]

    async def stop(self) -> None:
        for lease_id in list(self._by_lease):
            self._forget(lease_id)
