"""Under `accept.strategy = "auto"`, keeps the busy clients on as few workers as will do."""

from __future__ import annotations

import asyncio
import contextlib
import time
from functools import partial

from pgherd._native import lib
from pgherd.config import Settings
from pgherd.ipc.board import Board
from pgherd.ipc.process import Process
from pgherd.processes.descriptors import clients_that_fit
from pgherd.processes.workers import Workers
from pgherd.scaling.consolidation_plan import STEADY_QUERIES_PER_SECOND, Load, Move, Plan


def _cpu_seconds(pid: int) -> float:
    with contextlib.suppress(OSError):
        return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid() returns, which Python lacks
    return 0.0


def _new_clients_can_move(settings: Settings) -> bool:
    """Those that cannot must be spread as they come, since nothing could relieve their worker later."""
    pools = [each.pool for each in settings.databases.values()] + [
        each.pool for each in settings.users.values()
    ]
    modes = {settings.pool.mode, *(dict(pool)["mode"] for pool in pools)}
    return not settings.tls.is_enabled and "session" not in modes


class Consolidator:
    def __init__(self, board: Board, workers: Workers) -> None:
        self._board = board
        self._workers = workers
        self._plan: Plan[Process] = Plan()
        self._resting: set[Process] = set()
        self._readings: dict[Process, tuple[float, int]] = {}  # CPU seconds and queries
        self._queries = 0
        self._looked_at = 0.0

    @property
    def is_active(self) -> bool:
        return bool(self._plan.targets)

    def look(self, settings: Settings, queries: int, now: float) -> None:
        """`queries` is the running total."""
        elapsed = now - self._looked_at
        has_traffic = queries - self._queries >= STEADY_QUERIES_PER_SECOND * elapsed
        self._queries, self._looked_at = queries, now
        if not (has_traffic or self.is_active) or not _new_clients_can_move(settings):
            self.stop()
            return
        loads = self._measure(elapsed)
        room = clients_that_fit()
        self._plan.revise(loads, room, now)
        self._rest_all_but_targets()
        for move in self._plan.moves(loads, room):
            # A worker that has stopped looks idle, and would take these clients with it when it is killed.
            move.destination.ping().add_done_callback(partial(self._start_move, move))

    def _start_move(self, move: Move[Process], answer: asyncio.Future[bool]) -> None:
        if answer.result() and move.destination in self._plan.targets:
            move.source.sends_clients_to = move.destination
            move.source.send_token(lib.HERD_ORDER_SHED_BUSY, move.percent)

    def _measure(self, elapsed: float) -> dict[Process, Load]:
        before, self._readings = self._readings, {}
        loads = {}
        for worker in self._workers.active:
            if worker.is_ready:
                slot = self._board.slot(worker.slot)
                cpu, queries = self._readings[worker] = _cpu_seconds(worker.pid), slot.queries
                cpu_before, queries_before = before.get(worker, (cpu, queries))
                share = max(cpu - cpu_before, 0) / elapsed
                loads[worker] = Load(share, (queries - queries_before) / elapsed, slot.clients)
        return loads

    def _rest_all_but_targets(self) -> None:
        resting = self._readings.keys() - self._plan.targets if self.is_active else set()
        for worker in resting ^ self._resting:
            worker.send_token(lib.HERD_ORDER_REST, worker in resting)
        self._resting = resting
        for worker in self._readings:
            if worker.sends_clients_to not in self._plan.targets:
                worker.sends_clients_to = None

    def stop(self) -> None:
        """Have every worker take its share again."""
        self._plan = Plan()
        self._rest_all_but_targets()
        self._readings = {}

    def worker_left(self, worker: Process) -> None:
        if worker in self._plan.targets:
            self.stop()
