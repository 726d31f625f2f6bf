"""The set of workers and their keeper: start, retire and replace them. The scaler decides how many."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping

from pgherd._native import ffi, lib
from pgherd.component import Component, Handler
from pgherd.ipc.mailbox import mailbox_pair
from pgherd.ipc.process import Process, describe_status
from pgherd.ipc.records import Record
from pgherd.processes.backoff import Backoff
from pgherd.processes.children import Children

log = logging.getLogger(__name__)


class Workers(Component):
    """Iterating gives every worker that has a slot, the retiring ones too."""

    def __init__(self, children: Children) -> None:
        self._children = children
        children.on_room = self.fill
        self.queued = 0  # asked for, but without a slot yet: they start in batches, or after a back-off
        self.spawned = 0
        self.retired = 0
        self.crashed = 0
        self.keeper_restarts = 0
        self.is_open = False  # whether processes are started
        self._wants_keeper = False
        self._is_filling = False
        self._backoff = Backoff()
        self._keeper_backoff = Backoff()
        self._timer: asyncio.TimerHandle | None = None

    def handlers(self) -> Mapping[int, Handler]:
        return {
            lib.HERD_EVENT_WORN_OUT: self._on_worn_out,
            lib.HERD_EVENT_RETIRE_DECLINED: self._on_retire_declined,
        }

    def __iter__(self) -> Iterator[Process]:
        return (process for process in self._children if process.is_worker)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def keeper(self) -> Process | None:
        return self._children.in_slot(lib.HERD_KEEPER_SLOT)

    @property
    def active(self) -> list[Process]:
        """Those that are starting or serving, and are meant to stay."""
        return [worker for worker in self if not worker.is_retiring and not worker.is_inherited]

    @property
    def incompatible(self) -> list[Process]:
        """Those of earlier releases that can read none of our snapshots, and are not on our board."""
        return [worker for worker in self if worker.formats_behind]

    @property
    def count(self) -> int:
        """The figure to compare with a wanted number of workers."""
        return len(self.active) + self.queued

    @property
    def failures(self) -> int:
        """How many times in a row a replacement has died young."""
        return max(self._backoff.failures, self._keeper_backoff.failures, self._children.fork_failures)

    def with_pid(self, pid: int) -> Process | None:
        return next((worker for worker in self if worker.pid == pid and pid), None)

    def open(self) -> None:
        self.is_open = self._wants_keeper = True

    def close(self) -> None:
        """Start no more workers. The keeper is still replaced, since those that drain need one."""
        self.is_open = False
        self.queued = 0

    def release_keeper(self) -> None:
        self._wants_keeper = False
        if self._timer is not None:
            self._timer.cancel()

    def spawn(self, count: int = 1) -> None:
        if self.is_open and count > 0:
            self.queued += count
            self.fill()

    def cancel_queued(self, count: int) -> int:
        """Take back up to `count` of those that have not started. Returns how many that was."""
        cancelled = max(0, min(count, self.queued))
        self.queued -= cancelled
        return cancelled

    def retire(self, worker: Process, manner: int) -> None:
        """`manner` is an `enum herd_retire_manner`. After a declined RETIRE_IF_EMPTY it is active again."""
        if worker.retire_manner in (manner, lib.HERD_RETIRE_DRAIN):
            return
        if worker.is_retiring and manner == lib.HERD_RETIRE_IF_EMPTY:
            return
        if worker.formats_behind and manner == lib.HERD_RETIRE_MOVE:
            return  # no other worker could read its clients' state
        worker.retire_manner = manner
        worker.send(lib.HERD_ORDER_RETIRE, ffi.new("struct herd_retire *", {"manner": manner}))
        worker.probe()

    def replace(self, worker: Process) -> None:
        """Start a successor, and have the worker send its clients away."""
        needs_successor = not worker.is_retiring and not worker.is_inherited
        self.retire(worker, lib.HERD_RETIRE_MOVE)
        if needs_successor:
            self.spawn()

    def drain_incompatible(self, change: str) -> None:
        """For a change that no client may miss, and that they cannot be told of."""
        for worker in self.incompatible:
            if worker.retire_manner != lib.HERD_RETIRE_DRAIN:
                log.warning(
                    "%s of an earlier release cannot follow %s: its clients must reconnect", worker, change
                )
                self.retire(worker, lib.HERD_RETIRE_DRAIN)

    def _on_worn_out(self, worker: Process, _record: Record) -> None:
        if worker.is_worker:
            self.replace(worker)

    def _on_retire_declined(self, worker: Process, _record: Record) -> None:
        if worker.retire_manner == lib.HERD_RETIRE_IF_EMPTY:
            worker.retire_manner = None

    def process_started(self, process: Process) -> None:
        if process.is_keeper:
            self._list_workers(process)
        elif process.is_worker:
            self._connect_to_keeper(process)

    def process_ended(self, process: Process) -> None:
        if process.is_notifier:
            return
        if process.is_keeper:
            if self._wants_keeper and not process.is_inherited:
                self.keeper_restarts += 1
                self._note_loss(process, self._keeper_backoff)
        elif process.has_crashed and self.is_open:
            self.crashed += bool(process.pid or process.is_ready)  # else its fork failed, or never came
            self._note_loss(process, self._backoff)
            self.queued += not process.is_retiring and not process.is_inherited
        else:
            self.retired += 1
        self.fill()

    def _note_loss(self, process: Process, backoff: Backoff) -> None:
        now = time.monotonic()
        backoff.note_death(process.started_at, now, had_started=process.is_ready)
        what = f"{process} {describe_status(process.status)}" if process.pid else self._children.last_trouble
        if delay := backoff.delay(now):
            log.error("%s; new processes keep failing, so the next starts in %.2f s", what, delay)
        else:
            log.error("%s", what or f"{process} did not start")

    def fill(self) -> None:
        """Start what is missing, as far as may be now. Safe to call after any change."""
        if self._is_filling or self._children.fork_server is None or not self._wants_keeper:
            return
        self._is_filling = True
        try:
            delays = [self._fill_keeper(), self._fill_workers()]
        finally:
            self._is_filling = False
        if self._timer is not None:
            self._timer.cancel()
        if any(delays):
            self._timer = asyncio.get_running_loop().call_later(min(filter(None, delays)), self.fill)

    def _fill_keeper(self) -> float:
        """Returns how long to wait before trying again, or 0."""
        while self.keeper is None:
            if delay := self._keeper_backoff.delay(time.monotonic()):
                return delay
            try:
                self._children.launch(lib.HERD_KEEPER_SLOT)
            except OSError as error:
                self._note_failed_launch(error, self._keeper_backoff)
        return 0

    def _fill_workers(self) -> float:
        while self.queued and self._children.can_launch_worker:
            if delay := self._backoff.delay(time.monotonic()):
                return delay
            self.queued -= 1  # first, since components count the workers when they hear of this one
            try:
                self._children.launch()
                self.spawned += 1
            except OSError as error:
                self.queued += 1
                self._note_failed_launch(error, self._backoff)
        return 0

    def _note_failed_launch(self, error: OSError, backoff: Backoff) -> None:
        now = time.monotonic()
        backoff.note_death(now, now)
        self._children.last_trouble = f"a process could not be started: {error.strerror}"
        self._children.note_progress()
        log.error("%s", self._children.last_trouble)

    def _list_workers(self, keeper: Process) -> None:
        if all(self._connect(worker, keeper) for worker in self):
            keeper.send(lib.HERD_ORDER_WORKERS_LISTED)
        else:
            # Without one worker's leases it would grant too many.
            asyncio.get_running_loop().call_soon(keeper.kill)

    def _connect_to_keeper(self, worker: Process) -> None:
        keeper = self.keeper
        if keeper is not None and not keeper.is_inherited and not self._connect(worker, keeper):
            asyncio.get_running_loop().call_soon(worker.kill)

    def _connect(self, worker: Process, keeper: Process) -> bool:
        """Give the two a mailbox. If one of them is gone, the other just sees it end."""
        try:
            workers_end, keepers_end = mailbox_pair()
        except OSError as error:
            log.error("%s could not be connected to the keeper: %s", worker, error.strerror)
            return False
        identity = {"slot": worker.slot, "off_board": worker.formats_behind > 0}
        with workers_end, keepers_end:
            keeper.send(
                lib.HERD_ORDER_WORKER,
                ffi.new("struct herd_worker_identity *", identity),
                fds=[keepers_end.fileno()],
            )
            worker.send(lib.HERD_ORDER_KEEPER, fds=[workers_end.fileno()])
        return True
