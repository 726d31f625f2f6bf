"""The table of the supervisor's processes: their slots, their starts through the fork server, their ends."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import logging
import os
import re
import socket
import time
from collections.abc import Callable, Iterator

from pgherd._native import lib
from pgherd.base.waiting import wait_for_event
from pgherd.component import Action, Components, CurrentSettings, Handler
from pgherd.ipc.board import Board
from pgherd.ipc.mailbox import mailbox_pair
from pgherd.ipc.process import Process, describe_status
from pgherd.ipc.process_state import ProcessState
from pgherd.ipc.records import Record
from pgherd.processes.backoff import Backoff
from pgherd.processes.fork_server import Extensions, ForkServer

log = logging.getLogger(__name__)

MAX_LOG_BYTES = 8192
# Orders that wait for a fork carry descriptors, which count against the limit on those in flight.
MAX_FORKING = 32


def _log_line(process: Process, record: Record) -> None:
    text = record.tail[:MAX_LOG_BYTES].decode(errors="backslashreplace")
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text)
    level = min(max(record.token // 10 * 10, logging.DEBUG), logging.ERROR)
    role = "worker" if process.is_worker else "keeper" if process.is_keeper else "notifier"
    logger = logging.getLogger(f"pgherd.{role}")
    logger.log(level, "%s", text, extra={"pid": process.pid, "slot": process.slot})


class Children:
    def __init__(self, settings: CurrentSettings, board: Board, components: Components) -> None:
        self._settings = settings
        self._board = board
        self._components = components
        self.on_room: Action = lambda: None  # called when more can be launched than before
        self._by_slot: dict[int, Process] = {}
        self._free_slots = list(range(lib.HERD_KEEPER_SLOT + 1, lib.HERD_FIRST_NOTIFIER_SLOT))  # for workers
        self._handlers: dict[int, list[Handler]] = {lib.HERD_EVENT_LOG: [_log_line]}
        self._progress = asyncio.Event()

        self.fork_server: ForkServer | None = None
        self._extensions: Extensions | None = None  # while the fork server is wanted
        self._is_released = False
        self._backoff = Backoff()
        self._restart: asyncio.TimerHandle | None = None
        self._forking: dict[Process, None] = {}  # asked of the present fork server, oldest first
        self.last_trouble = ""

    def __iter__(self) -> Iterator[Process]:
        return iter(list(self._by_slot.values()))

    def __len__(self) -> int:
        return len(self._by_slot)

    def in_slot(self, slot: int) -> Process | None:
        return self._by_slot.get(slot)

    @property
    def unresponsive_timeout(self) -> float:
        return self._settings().workers.unresponsive_timeout

    @property
    def fork_failures(self) -> int:
        return self._backoff.failures

    @property
    def oldest_forking(self) -> Process | None:
        return next(iter(self._forking), None)

    @property
    def can_launch_worker(self) -> bool:
        return self.fork_server is not None and len(self._forking) < MAX_FORKING and bool(self._free_slots)

    def dispatch(self, process: Process, record: Record) -> None:
        for handler in self._handlers.get(record.type, ()):
            handler(process, record)

    def collect_exit_statuses(self) -> None:
        if self.fork_server is not None:
            self.fork_server.mailbox.sweep()

    def note_progress(self) -> None:
        self._progress.set()

    async def wait_for_progress(self, timeout: float | None = None) -> None:
        self._progress.clear()
        await wait_for_event(self._progress, timeout)

    async def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """For a condition that changes when a process confirms settings or ends. False at the time limit."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self.wait_for_progress()
        return bool(condition())

    def launch(self, slot: int | None = None) -> None:
        """Start a process in `slot`, or in the lowest free one. Raises OSError, leaving nothing behind."""
        assert self.fork_server is not None
        board = self._board
        slot = self._free_slots[0] if slot is None else slot
        ours, theirs = mailbox_pair()
        lib.herd_board_claim(board.handle, slot)
        with theirs:
            if not self.fork_server.spawn(slot, [theirs.fileno(), board.fd]):
                ours.close()
                lib.herd_board_release(board.handle, slot)
                raise OSError(0, "the fork server cannot be reached")
        process = self.enter(slot, ours, ProcessState.FORKING)
        self._forking[process] = None
        self._components.tell(lambda component: component.process_started(process))

    def enter(self, slot: int, endpoint: socket.socket, state: ProcessState) -> Process:
        if self._free_slots and slot == self._free_slots[0]:
            heapq.heappop(self._free_slots)
        elif slot in self._free_slots:
            self._free_slots.remove(slot)
            heapq.heapify(self._free_slots)
        self._by_slot[slot] = Process(self, slot, endpoint, state)
        return self._by_slot[slot]

    def remove(self, process: Process) -> None:
        """Reclaim what a process that has ended held."""
        board = self._board
        was_leaving = process.is_retiring or board.slot(process.slot).state == lib.HERD_WORKER_RETIRING
        process.has_crashed = not was_leaving if process.status is None else process.status != 0
        lib.herd_board_release(board.handle, process.slot)
        del self._by_slot[process.slot]
        self._forking.pop(process, None)
        if process.is_worker:
            heapq.heappush(self._free_slots, process.slot)
        if process.has_crashed and process.pid:
            self.last_trouble = f"{process} {describe_status(process.status)}"
        self._components.tell(lambda component: component.process_ended(process))
        self.note_progress()

    def open(self) -> None:
        """Have the fork server load while the rest starts. It forks nothing until `release_fork_server`."""
        for component in self._components:
            for record_type, handler in component.handlers().items():
                self._handlers.setdefault(record_type, []).append(handler)
        self._extensions = Extensions()
        self._start_fork_server()

    def release_fork_server(self) -> None:
        self._is_released = True
        if self.fork_server is None:
            return
        self.fork_server.release()
        for process in self:
            if process.pidfd >= 0:
                self.fork_server.adopt(process.pidfd)
        self.on_room()

    def _start_fork_server(self) -> None:
        self._restart = None
        assert self._extensions is not None
        try:
            self.fork_server = ForkServer(self._extensions, self._on_fork_record, self._on_fork_server_end)
        except OSError as error:
            self._replace_fork_server(time.monotonic(), f"the fork server could not be started: {error}")
            return
        if self._is_released:
            self.release_fork_server()

    def _on_fork_record(self, record: Record) -> None:
        child = record.read("struct herd_fork_child")
        process = self._by_slot.get(child.slot)
        if (
            record.type == lib.HERD_FORK_SPAWNED
            and process is not None
            and process.state is ProcessState.FORKING
        ):
            self._on_fork(process, child.pid, child.error, record.take_fd())
        elif record.type == lib.HERD_FORK_EXITED and process is not None and process.pid == child.pid:
            process.end(child.status)

    def _on_fork(self, process: Process, pid: int, error: int, pidfd: int | None) -> None:
        del self._forking[process]
        if pid <= 0:
            self.last_trouble = f"fork() failed: {os.strerror(error)}"
            process.end(None)
            return
        process.note_fork(pid, pidfd)
        self.on_room()
        self.note_progress()

    def _on_fork_server_end(self) -> None:
        assert self.fork_server is not None
        ended, self.fork_server = self.fork_server, None
        self._forking.clear()
        for process in self:
            if process.state in (ProcessState.FORKING, ProcessState.FORKED):
                process.note_orphaned()
        if self._extensions is not None:
            self._replace_fork_server(
                ended.started_at, f"the fork server ended with status {ended.exit_code}"
            )
        self.note_progress()

    def _replace_fork_server(self, started_at: float, trouble: str) -> None:
        now = time.monotonic()
        self.last_trouble = trouble
        self._backoff.note_death(started_at, now)
        log.error("%s; starting another", trouble)
        self._restart = asyncio.get_running_loop().call_later(
            self._backoff.delay(now), self._start_fork_server
        )
        self.note_progress()

    async def stop_fork_server(self) -> None:
        if self._restart is not None:
            self._restart.cancel()
        if self._extensions is not None:
            self._extensions.close()
            self._extensions = None
        if self.fork_server is not None:
            self.fork_server.kill()
            await self.wait_until(lambda: self.fork_server is None)
