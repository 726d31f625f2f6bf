"""Find processes that have stopped answering, without waking those that sleep."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping

from pgherd._native import lib
from pgherd.component import Component, Handler
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.processes.children import Children
from pgherd.processes.workers import Workers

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


class Liveness(Component):
    """A process that is stopped, blocked or running is asked for an answer; `Process` acts on silence."""

    def __init__(self, children: Children, workers: Workers) -> None:
        self._children = children
        self._workers = workers
        self._unvisited: list[Process] = []
        self._awaited_fork: Process | None = None
        self._waited_seconds = 0.0

    def handlers(self) -> Mapping[int, Handler]:
        return dict.fromkeys((lib.HERD_EVENT_UNRESPONSIVE, lib.HERD_EVENT_OUT_OF_STEP), self._on_complaint)

    def _on_complaint(self, sender: Process, record: Record) -> None:
        worker = self._children.in_slot(record.token)
        if worker is None or not sender.is_keeper:
            return
        if record.type == lib.HERD_EVENT_OUT_OF_STEP:
            worker.kill()
        else:
            worker.probe()

    def start(self) -> None:
        self.run_task(self._watch())

    async def _watch(self) -> None:
        while True:
            timeout = self._children.unresponsive_timeout
            interval = min(timeout / ROUNDS_PER_TIMEOUT, LONGEST_ROUND_SECONDS) or LONGEST_ROUND_SECONDS
            await asyncio.sleep(max(interval, 0.01))
            if self._children.unresponsive_timeout:
                self._visit_processes()
                self._check_fork_server(interval)

    def _visit_processes(self) -> None:
        self._unvisited = self._unvisited or list(self._workers)
        visited = self._unvisited[-WORKERS_PER_ROUND:]
        del self._unvisited[-WORKERS_PER_ROUND:]
        for process in (*(child for child in self._children if not child.is_worker), *visited):
            if process.pid and not process.has_ended and not _is_asleep(process.pid):
                process.probe()

    def _check_fork_server(self, interval: float) -> None:
        children = self._children
        oldest = children.oldest_forking
        self._waited_seconds = (
            self._waited_seconds + interval if oldest and oldest is self._awaited_fork else 0
        )
        self._awaited_fork = oldest
        if self._waited_seconds >= children.unresponsive_timeout and children.fork_server is not None:
            log.error("the fork server is unresponsive, and is being killed (workers.unresponsive_timeout)")
            children.fork_server.kill()
