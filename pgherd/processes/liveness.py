"""Find processes that have stopped answering, without waking those that sleep."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from pgherd._native import lib
from pgherd.component import Component
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor

log = logging.getLogger(__name__)

ROUNDS_PER_TIMEOUT = 5
LONGEST_ROUND_SECONDS = 1.0
WORKERS_PER_ROUND = 32


def _is_asleep(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            return stat.read(256).rpartition(b")")[2].startswith(b" S")
    except OSError:
        return False


class Patrol(Component):
    """A process that is stopped, blocked or running is asked for an answer; `Process` acts on silence."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._unvisited: list[Process] = []
        self._awaited_birth: Process | None = None
        self._waited_seconds = 0.0
        supervisor.on(lib.HERD_EVENT_UNRESPONSIVE, self._on_complaint)
        supervisor.on(lib.HERD_EVENT_OUT_OF_STEP, self._on_complaint)

    def _on_complaint(self, sender: Process, record: Record) -> None:
        worker = self.supervisor.children.in_slot(record.token)
        if worker is None or not sender.is_keeper:
            return
        if record.type == lib.HERD_EVENT_OUT_OF_STEP:
            worker.kill()
        else:
            worker.probe()

    async def start(self) -> None:
        self.supervisor.run_task(self._patrol())

    async def _patrol(self) -> None:
        children = self.supervisor.children
        while True:
            interval = (
                min(children.patience / ROUNDS_PER_TIMEOUT, LONGEST_ROUND_SECONDS) or LONGEST_ROUND_SECONDS
            )
            await asyncio.sleep(max(interval, 0.01))
            if children.patience:
                self._visit_processes()
                self._check_fork_server(interval)

    def _visit_processes(self) -> None:
        self._unvisited = self._unvisited or list(self.supervisor.workers)
        visited = self._unvisited[-WORKERS_PER_ROUND:]
        del self._unvisited[-WORKERS_PER_ROUND:]
        for process in (self.supervisor.keeper, *visited):
            if process is not None and process.pid and not process.has_ended and not _is_asleep(process.pid):
                process.probe()

    def _check_fork_server(self, interval: float) -> None:
        children = self.supervisor.children
        oldest = children.oldest_unborn
        self._waited_seconds = (
            self._waited_seconds + interval if oldest and oldest is self._awaited_birth else 0
        )
        self._awaited_birth = oldest
        if self._waited_seconds >= children.patience and children.fork_server is not None:
            log.error("the fork server is unresponsive, and is being killed (workers.unresponsive_timeout)")
            children.fork_server.kill()
