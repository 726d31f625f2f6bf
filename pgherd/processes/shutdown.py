"""Bring the processes down in order: the workers, then the keeper, then the fork server."""

from __future__ import annotations

import logging
import math
import time

from pgherd._native import lib
from pgherd.ipc.board import Board
from pgherd.processes.children import Children
from pgherd.processes.workers import Workers

log = logging.getLogger(__name__)

QUICK_SECONDS = 0.25  # even a quick stop lets workers tell their idle clients why
KEEPER_SECONDS = 1.0  # for it to cancel what killed workers left running
KILL_SECONDS = 5.0


class Shutdown:
    def __init__(self, board: Board, children: Children, workers: Workers) -> None:
        self._board = board
        self._children = children
        self._workers = workers
        self._deadline = math.inf

    def limit_to(self, seconds: float) -> None:
        """Bring the deadline of the drain forward, if it is later than that."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._children.note_progress()

    async def end_processes(self) -> None:
        children, workers = self._children, self._workers
        for worker in workers:
            workers.retire(worker, lib.HERD_RETIRE_DRAIN)
        await self._wait_for_drain()
        if len(workers) and (clients := self._board.totals().clients):
            log.warning("closing %d client connections that have not finished", clients)
        for worker in workers:
            worker.kill()
        await children.wait_until(lambda: not len(workers), KILL_SECONDS)

        for process in children:
            if process.is_notifier:
                process.retire_manner = lib.HERD_RETIRE_DRAIN
                process.mailbox.close()
        workers.release_keeper()
        if (keeper := workers.keeper) is not None:
            keeper.mailbox.sweep()
            keeper.mailbox.close()
            if not await children.wait_until(lambda: keeper.has_ended, KEEPER_SECONDS):
                keeper.kill()
        await children.wait_until(lambda: not len(children), KILL_SECONDS)
        for process in children:
            log.error("%s has not ended, although it was killed", process)
            process.end(None)
        await children.stop_fork_server()

    async def _wait_for_drain(self) -> None:
        children, workers = self._children, self._workers
        while len(workers) and (remaining := self._deadline - time.monotonic()) > 0:
            await children.wait_for_progress(min(remaining, 3600))
