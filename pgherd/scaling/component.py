"""Brings the number of workers to what the spare strategy wants."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping

from pgherd._native import lib
from pgherd.component import Change, Component, CurrentSettings, Handler
from pgherd.config import Settings
from pgherd.ipc.board import Board
from pgherd.ipc.process import Process
from pgherd.ipc.snapshot import Snapshot
from pgherd.listeners.component import Listeners
from pgherd.processes.workers import Workers
from pgherd.scaling.churn import Churn
from pgherd.scaling.consolidation import Consolidator
from pgherd.scaling.planner import Planner
from pgherd.scaling.rebalancing import Rebalancer
from pgherd.scaling.utilisation import Utilisation
from pgherd.spare import BoardSnapshot

# A shortage of spare workers is an event. The tick is for what takes time: a surplus, or an uneven load.
TICK_SECONDS = 0.25
# While workers start, their shortage stays on the board; hearing of it at every connection would help nobody.
REARM_SECONDS = 0.005


class Scaler(Component):
    _planner: Planner

    def __init__(
        self, settings: CurrentSettings, board: Board, workers: Workers, listeners: Listeners, plugin: object
    ) -> None:
        """`plugin` is a host program's own strategy, in place of `spare.strategy`."""
        self._settings = settings
        self._board = board
        self._workers = workers
        self._listeners = listeners
        self._plugin = plugin
        self._utilisation = Utilisation()
        self._rebalancer = Rebalancer(board, workers)
        self._consolidator = Consolidator(board, workers)
        self._churn = Churn()
        self._held_back: set[Process] = set()
        self._due: asyncio.Handle | None = None
        self._rearming: asyncio.TimerHandle | None = None

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_FEW_SPARES: lambda _process, _record: self._resize_soon()}

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        if old is not None and (old.spare, old.workers) == (new.spare, new.workers):
            return
        planner = Planner(new, self._plugin)
        change.on_commit(lambda: setattr(self, "_planner", planner))
        if planner.is_static:  # so that the first snapshot has the accept strategy that will stay
            change.on_commit(lambda: self._listeners.workers_changed(new.workers.max))
        change.on_applied(self._resize)

    def contribute(self, snapshot: Snapshot) -> None:
        planner, accept = self._planner, snapshot.root.accept
        accept.spread_clients = self._spreads_clients
        if planner.is_static or planner.limits.clients_per_worker == 0:
            accept.few_spares = 0
        else:
            accept.few_spares = 1 if planner.name == "load" else max(planner.limits.min_spare, 1)

    @property
    def _spreads_clients(self) -> bool:
        """Strategies that count spare workers retire only empty ones, so for them clients stay packed."""
        limit = self._planner.limits.clients_per_worker
        return limit == 0 or (limit > 1 and (self._planner.is_static or self._planner.name == "load"))

    def launch(self) -> None:
        self._resize()
        self.run_task(self._tick())

    def process_ended(self, process: Process) -> None:
        self._consolidator.worker_left(process)
        self._resize_soon()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self._planner.needs_utilisation:
                self._utilisation.sample((worker.pid for worker in self._workers), time.monotonic())
            self._resize()
            if self._workers.is_open:
                self._arrange_clients()

    def _arrange_clients(self) -> None:
        totals, now = self._board.totals(), time.monotonic()
        is_free_to_choose = (
            self._settings().accept.strategy == "auto"
            and self._planner.limits.clients_per_worker == 0
            and self._planner.is_static
        )
        if is_free_to_choose:
            self._consolidator.look(self._settings(), totals.queries, now)
        else:
            self._consolidator.stop()
        self._listeners.measure_wakeups(totals, now)
        self._listeners.defer_accepts(self._churn.is_high(totals, now) and is_free_to_choose)
        if self._spreads_clients and not self._consolidator.is_active:
            self._rebalancer.rebalance()

    def _resize_soon(self) -> None:
        self._due = self._due or asyncio.get_running_loop().call_soon(self._resize)

    def _resize(self) -> None:
        self._due = None
        if not self._workers.is_open:
            return
        workers = self._workers
        board = self._read_board()
        wanted = self._planner.wanted_workers(board, time.monotonic())
        surplus = board.total_workers - wanted
        workers.spawn(-surplus)
        self._hold_back(self._retire(surplus - workers.cancel_queued(surplus)) if surplus > 0 else set())
        self._listeners.workers_changed(wanted)
        if self._rearming is None and wanted < self._planner.limits.max_workers:
            self._rearming = asyncio.get_running_loop().call_later(REARM_SECONDS, self._rearm)

    def _rearm(self) -> None:
        """A shortage that arose since the last look went unreported, so look once more."""
        self._rearming = None
        if not self._workers.is_open:
            return
        shared = lib.herd_board_accept_shared(self._board.handle)
        if shared.spares_short:
            shared.spares_short = 0
            self._resize()

    def _read_board(self) -> BoardSnapshot:
        if self._planner.is_static:
            return BoardSnapshot(total_workers=self._workers.count)
        states = [self._board.slot(worker.slot).state for worker in self._workers.active]
        clients = self._board.totals().clients
        queued = self._listeners.queued()
        if max_clients := self._settings().listen.max_clients:
            queued = max(min(queued, max_clients - clients), 0)
        return BoardSnapshot(
            total_workers=len(states) + self._workers.queued,
            spare_workers=states.count(lib.HERD_WORKER_SPARE),
            starting_workers=states.count(lib.HERD_WORKER_STARTING) + self._workers.queued,
            clients=clients,
            queued=queued,
            busy_workers=self._utilisation.busy_workers,
        )

    def _retire(self, count: int) -> set[Process]:
        """The least used first. Returns those over `workers.max` whose clients no other has room for."""
        workers, board = self._workers, self._board
        limits = self._planner.limits

        def recency(worker: Process) -> tuple[int, bool, int]:
            slot = board.slot(worker.slot)
            last_used = slot.idle_since_ns if slot.clients_served else -worker.slot
            return slot.clients, worker not in self._held_back, last_used

        least_used_first = sorted(workers.active, key=recency)
        clients = board.totals().clients
        left_to_run_empty = set()
        for rank, worker in enumerate(least_used_first[:count]):
            others = len(least_used_first) - rank - 1
            is_over_limit = others >= limits.max_workers
            has_room = limits.clients_per_worker == 0 or clients <= others * limits.clients_per_worker
            if board.slot(worker.slot).clients == 0:
                workers.retire(worker, lib.HERD_RETIRE_IF_EMPTY)
            elif has_room and (self._spreads_clients or is_over_limit):
                workers.retire(worker, lib.HERD_RETIRE_MOVE)
            elif is_over_limit:
                left_to_run_empty.add(worker)
        return left_to_run_empty

    def _hold_back(self, workers: set[Process]) -> None:
        for worker in workers ^ self._held_back:
            if not worker.is_retiring:
                worker.send_token(lib.HERD_ORDER_HOLD_BACK, worker in workers)
        self._held_back = workers | {
            worker for worker in self._held_back if worker.is_retiring and not worker.has_ended
        }
