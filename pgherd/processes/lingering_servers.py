"""Keep the sockets of backends that outlive their connections, so that a new keeper counts them too."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from pgherd._native import lib
from pgherd.component import Component, Handler, UpgradeState
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record


class LingeringServers(Component):
    """Each counts against its pool, so there are no more of them than the pools have connections."""

    def __init__(self) -> None:
        self._by_lease: dict[int, tuple[bytes, int]] = {}  # a `struct herd_lease`, and its socket

    def handlers(self) -> Mapping[int, Handler]:
        return {
            lib.HERD_EVENT_LINGERING: self._keep,
            lib.HERD_EVENT_LINGERING_ENDED: lambda _, record: self._forget(record.token),
        }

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

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self._by_lease = {lease_id: (bytes.fromhex(terms), fd) for lease_id, terms, fd in parts["lingering"]}

    def export_state(self, state: UpgradeState) -> None:
        state.parts["lingering"] = [
            [lease_id, terms.hex(), state.keep(fd)] for lease_id, (terms, fd) in self._by_lease.items()
        ]

    async def stop(self) -> None:
        for lease_id in list(self._by_lease):
            self._forget(lease_id)
