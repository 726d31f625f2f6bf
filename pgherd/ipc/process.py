"""A worker, the keeper or the notifier, as the supervisor sees it."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pgherd._native import lib
from pgherd.base.linux import pidfd_send_signal, reap_if_ended
from pgherd.ipc.mailbox import Mailbox
from pgherd.ipc.process_state import ProcessState, move
from pgherd.ipc.records import TOKEN, Record, encode

log = logging.getLogger(__name__)

REPORT_AFTER = 0.8  # of workers.unresponsive_timeout; the rest is its last chance
STATUS_SECONDS = 0.5  # how long after an exit the fork server may take to give the status


def describe_status(status: int | None) -> str:
    if status is None:
        return "ended"
    code = os.waitstatus_to_exitcode(status)
    return (
        f"exited with status {code}"
        if code >= 0
        else f"was killed by signal {-code} ({signal.strsignal(-code)})"
    )


class Parent(Protocol):
    """What a process reports to."""

    @property
    def unresponsive_timeout(self) -> float: ...

    def dispatch(self, process: Process, record: Record) -> None: ...

    def note_progress(self) -> None: ...

    def collect_exit_statuses(self) -> None: ...

    def remove(self, process: Process) -> None: ...


class Process:
    """Until it has ended, it must answer each ping and snapshot, or be reported and then killed."""

    def __init__(self, parent: Parent, slot: int, endpoint: socket.socket, state: ProcessState) -> None:
        self.slot = slot
        self.is_keeper: bool = slot == lib.HERD_KEEPER_SLOT
        self.is_notifier: bool = slot >= lib.HERD_FIRST_NOTIFIER_SLOT
        self.is_worker = not self.is_keeper and not self.is_notifier
        self.state = state
        self.pid = 0  # until the fork server has answered
        self.pidfd = -1
        self.started_at = time.monotonic()
        self.generation = 0  # of the settings that it has confirmed
        self.retire_manner: int | None = None  # enum herd_retire_manner, once it has been told to go
        self.incoming_clients = 0  # sent to it, and not yet counted on the board
        self.sends_clients_to: Process | None = None  # rather than to the worker that has fewest
        self.is_inherited = False  # started by the supervisor before an upgrade
        # Upgrades since its start that changed what processes share. See upgrade/takeover.py.
        self.formats_behind = 0
        self.has_crashed = False
        self.status: int | None = None  # as from waitpid(), if that is known

        self._parent = parent
        self._loop = asyncio.get_running_loop()
        self._expected_generation = 0
        self._pings: dict[int, asyncio.Future[bool]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_overdue = False
        self._kill_when_forked = False  # killed before it was forked
        self.mailbox = Mailbox(endpoint, self._on_record, self._on_mailbox_end)

    def __str__(self) -> str:
        role = "worker" if self.is_worker else "the keeper" if self.is_keeper else "the notifier"
        return f"{role} {self.pid}" if self.pid else f"{role} in slot {self.slot}"

    @property
    def has_ended(self) -> bool:
        return self.state is ProcessState.ENDED

    @property
    def is_ready(self) -> bool:
        return self.generation > 0

    @property
    def is_retiring(self) -> bool:
        return self.retire_manner is not None

    def send(self, record_type: int, body: Any = b"", tail: bytes = b"", fds: Sequence[int] = ()) -> bool:
        """`body` is bytes or a cffi pointer. The descriptors stay the caller's. False if it cannot arrive."""
        return self.mailbox.send(encode(record_type, body, tail), fds)

    def send_token(self, record_type: int, value: int) -> bool:
        return self.send(record_type, TOKEN.pack(value))

    def ping(self) -> asyncio.Future[bool]:
        """True once it has carried out all earlier orders and its earlier events are in; False if it ends."""
        answer: asyncio.Future[bool] = self._loop.create_future()
        if self.has_ended:
            answer.set_result(False)
            return answer
        token = time.monotonic_ns()  # so that a pong owed to the supervisor before an upgrade matches nothing
        while token in self._pings:
            token += 1
        self._pings[token] = answer
        self.send_token(lib.HERD_ORDER_PING, token)
        self._await_answer()
        return answer

    def probe(self) -> None:
        """Have it show that it is responsive, or be killed."""
        if not self._owes_answer:
            self.ping()

    def expect_generation(self, generation: int) -> None:
        self._expected_generation = generation
        self._await_answer()

    def confirm_generation(self, generation: int) -> None:
        self.generation = max(self.generation, generation)
        self._note_answer()
        self._parent.note_progress()

    def kill(self) -> None:
        if self.pidfd >= 0:
            with contextlib.suppress(ProcessLookupError):
                pidfd_send_signal(self.pidfd, signal.SIGKILL)
        elif self.state is ProcessState.FORKING:
            self._kill_when_forked = True
        else:
            self.end(None)  # if it exists, the end of its mailbox tells it to go

    def attach(self, pid: int, pidfd: int) -> None:
        """Takes `pidfd` over."""
        self.pid, self.pidfd = pid, pidfd
        self._loop.add_reader(pidfd, self._on_exit)

    def note_fork(self, pid: int, pidfd: int | None) -> None:
        """Takes `pidfd` over; there is none if the supervisor had no room for it."""
        self.state, self.pid = move(self.state, ProcessState.FORKED), pid
        if pidfd is not None:
            self.attach(pid, pidfd)
        if self._kill_when_forked:
            self.kill()

    def note_orphaned(self) -> None:
        """One that was forked but not reported runs on without a pidfd."""
        self.state = move(self.state, ProcessState.ORPHANED)
        if self.pidfd < 0 and (self._kill_when_forked or not self.mailbox.is_open):
            self.end(None)

    def end(self, status: int | None) -> None:
        """It has exited, or will never start."""
        self.mailbox.sweep()  # its last records may carry clients
        if self.has_ended:
            return
        self.state, self.status = move(self.state, ProcessState.ENDED), status
        self.mailbox.close()
        self._set_timer(None)
        if self.pidfd >= 0:
            self._loop.remove_reader(self.pidfd)
            # An orphan becomes our child if we are a container's first process.
            with contextlib.suppress(OSError):
                reap_if_ended(self.pidfd)
            os.close(self.pidfd)
            self.pidfd = -1
        while self._pings:
            self._answer_ping(next(iter(self._pings)), False)
        self._parent.remove(self)

    def _on_exit(self) -> None:
        self._loop.remove_reader(self.pidfd)
        self.mailbox.sweep()
        if self.state is ProcessState.FORKED:
            self._loop.call_later(STATUS_SECONDS, self._end_without_status)
        else:
            self.end(None)

    def _end_without_status(self) -> None:
        self._parent.collect_exit_statuses()  # it may be the supervisor that was held up
        self.end(None)

    def _on_mailbox_end(self) -> None:
        if self.pidfd < 0 and self.state is ProcessState.ORPHANED:
            self.end(None)
        else:
            self._await_answer()  # it is about to exit, or else useless

    def _on_record(self, record: Record) -> None:
        if record.type == lib.HERD_EVENT_PONG:
            self._answer_ping(record.token, True)
            self._note_answer()
        else:
            self._parent.dispatch(self, record)

    def _answer_ping(self, token: int, is_alive: bool) -> None:
        answer = self._pings.pop(token, None)
        if answer is not None and not answer.done():
            answer.set_result(is_alive)

    @property
    def _owes_answer(self) -> bool:
        return bool(self._pings) or self.generation < self._expected_generation or not self.mailbox.is_open

    def _set_timer(self, action: Callable[[], None] | None, delay: float = 0) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(delay, action) if action else None

    def _await_answer(self) -> None:
        timeout = self._parent.unresponsive_timeout
        if self._timer is None and timeout and self._owes_answer and not self.has_ended:
            self._set_timer(self._on_silence, timeout * REPORT_AFTER)

    def _note_answer(self) -> None:
        self._is_overdue = False
        self._set_timer(None)
        self._await_answer()

    def _on_silence(self) -> None:
        timer = self._timer
        self.mailbox.sweep()  # it may be the supervisor that was held up
        if self._timer is not timer:
            return
        self._timer = None
        timeout = self._parent.unresponsive_timeout
        if not timeout or self.state is ProcessState.FORKING:
            self._await_answer()  # until the fork, it is the fork server that is late
        elif not self._is_overdue:
            self._is_overdue = True
            log.warning("%s has not answered for %.1f s", self, timeout * REPORT_AFTER)
            self._set_timer(self._on_silence, timeout * (1 - REPORT_AFTER))
        else:
            log.error("%s is unresponsive, and is being killed (workers.unresponsive_timeout)", self)
            self.kill()
