"""The figures of accepting that only the kernel knows: overflows, and wake-ups that workers sleep through."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from pgherd._native import ffi, lib
from pgherd.config.listen import ListenSettings
from pgherd.ipc.board import Board
from pgherd.listeners.listener import Listener
from pgherd.listeners.queues import all_overflows, somaxconn

log = logging.getLogger("pgherd.listen")

OVERFLOW_WARNING_INTERVAL_SECONDS = 10.0
# A look at one worker in /proc takes about 20 microseconds, too long to look at 1,000 for every reading.
EXACT_SLOTS = 501  # with the keeper's
LOOKS_IN_TURN = 100


def effective_backlog(settings: ListenSettings) -> int:
    return min(settings.backlog, somaxconn() or settings.backlog)


def warn_if_clamped(settings: ListenSettings) -> None:
    if (backlog := effective_backlog(settings)) < settings.backlog:
        log.warning(
            "listen.backlog is %d, but the kernel allows only %d: "
            "raise it with sysctl -w net.core.somaxconn=%d",
            *(settings.backlog, backlog, settings.backlog),
        )


class Overflows:
    """A socket counts harmless drops too, such as each handshake that TCP_DEFER_ACCEPT puts off.

    The kernel's count of overflows is exact, but covers other programs. So the lesser growth is taken."""

    def __init__(self) -> None:
        self.dropped_by_closed_listeners = 0
        self._count = self._reported = self._dropped = 0
        self._of_all: int | None = None
        self._quiet_until = 0.0

    def total(self, listeners: Iterable[Listener]) -> int:
        dropped = self.dropped_by_closed_listeners + sum(listener.dropped() for listener in listeners)
        of_all, growth = all_overflows(), dropped - self._dropped
        if of_all is not None and self._of_all is not None:
            growth = min(growth, of_all - self._of_all)
        self._count += max(growth, 0)
        self._dropped, self._of_all = dropped, of_all
        return self._count

    def begin_at(self, count: int, listeners: Iterable[Listener]) -> None:
        """Those so far happened to another supervisor."""
        self.total(listeners)
        self._count = self._reported = count

    def report(self, listeners: Iterable[Listener], settings: ListenSettings) -> None:
        if (total := self.total(listeners)) <= self._reported or time.monotonic() < self._quiet_until:
            return
        backlog = effective_backlog(settings)
        limit = "net.core.somaxconn" if backlog < settings.backlog else "listen.backlog"
        log.warning(
            "the listen queue of %d overflowed %d times, and each costs a client a second or more: "
            "raise %s, or let more clients in with workers.max, workers.clients_per_worker or "
            "listen.max_clients",
            *(backlog, total - self._reported, limit),
        )
        self._reported = total
        self._quiet_until = time.monotonic() + OVERFLOW_WARNING_INTERVAL_SECONDS


class EmptyWakeups:
    """Never falls, though a killed worker takes its last wake-ups with it."""

    def __init__(self) -> None:
        self.highest = 0
        self._accepted_at_last_look = 0
        self._sightings = ffi.new("struct herd_sighting[]", lib.HERD_SLOTS)
        self._next_slot = 0
        self._slots_due = 0  # not looked at since the last connection

    def count(self, board: Board, totals: Any, herd_slot_limit: int) -> int:
        """Workers below `herd_slot_limit` may wake without seeing it. The kernel is asked about them."""
        if herd_slot_limit and totals.accept.accepted != self._accepted_at_last_look:
            self._accepted_at_last_look = totals.accept.accepted
            self._slots_due = herd_slot_limit
        if herd_slot_limit and self._slots_due:
            looks = self._slots_due if herd_slot_limit <= EXACT_SLOTS else min(self._slots_due, LOOKS_IN_TURN)
            lib.herd_sight_idle_workers(
                board.handle, self._sightings, self._next_slot, looks, herd_slot_limit
            )
            self._next_slot = (self._next_slot + looks) % herd_slot_limit
            self._slots_due -= looks
        unseen = lib.herd_count_unseen_wakeups(board.handle, self._sightings, herd_slot_limit)
        self.highest = max(self.highest, totals.accept.empty_wakeups + unseen)
        return self.highest
