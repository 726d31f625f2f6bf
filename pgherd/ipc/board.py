"""The scoreboard, as the supervisor holds it. The C reader checks what workers have written."""

from __future__ import annotations

import os
from operator import attrgetter
from typing import Any

from pgherd._native import ffi, lib
from pgherd.base.linux import checked
from pgherd.errors import NotRunningError

# Those of `struct herd_board_totals` that only rise.
_COUNTERS = (
    *("queries", "transactions", "logins", "handovers", "moved_clients", "pool_wakeups"),
    *("pool_empty_wakeups", "accept.accepted", "accept.empty_wakeups", "login.failures"),
    *("login.evictions", "login.empty_connections", "deliveries", "ended_listeners"),
)


class Board:
    def __init__(self) -> None:
        self.fd = -1
        self.carried: dict[str, int] = {}  # counted on the boards of earlier releases
        self._handle: Any = None

    @property
    def handle(self) -> Any:
        """The `struct herd_board *` for the functions of pgherd/board_reader.h."""
        if self._handle is None:
            raise NotRunningError("pgherd is not running")
        return self._handle

    @property
    def is_open(self) -> bool:
        return self._handle is not None

    def open(self, fd: int | None = None) -> None:
        """Make a new board, or take over the descriptor of one. Raises OSError."""
        fd = checked(lib.herd_board_create()) if fd is None else fd
        handle = lib.herd_board_open(fd)
        if handle == ffi.NULL:
            number = ffi.errno
            os.close(fd)
            raise OSError(number, os.strerror(number))
        self.fd, self._handle = fd, handle

    def close(self) -> None:
        if self.is_open:
            lib.herd_board_close(self._handle)
            os.close(self.fd)
        self.fd, self._handle = -1, None

    def slot(self, index: int) -> Any:
        """The `struct herd_slot`, in place and unchecked."""
        return lib.herd_board_slot(self.handle, index)

    def totals(self) -> Any:
        totals = ffi.new("struct herd_board_totals *")
        lib.herd_board_sum(self.handle, totals)
        for path in self.carried.keys() & _COUNTERS:
            group, _, name = path.rpartition(".")
            owner = getattr(totals, group) if group else totals
            setattr(owner, name, getattr(owner, name) + self.carried[path])
        return totals

    def counters(self) -> dict[str, int]:
        """What a board of another layout must carry."""
        return dict(zip(_COUNTERS, attrgetter(*_COUNTERS)(self.totals()), strict=True))
