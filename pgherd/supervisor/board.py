"""The scoreboard, as the supervisor holds it. The C reader checks what workers have written."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from pgherd._native import ffi, lib


def _copy_rows(ctype: str, copy: Callable[[Any, int], int], most: int | None = None) -> list[Any]:
    capacity = 64 if most is None else most
    while True:
        rows = ffi.new(f"{ctype}[]", capacity)
        count = copy(rows, capacity)
        if count <= capacity or most is not None:
            # An element of a cffi array does not keep the array alive.
            return [ffi.new(f"{ctype} *", row) for row in rows[0 : min(count, capacity)]]
        capacity = count * 2


class Board:
    """`handle` is the `struct herd_board *` for the functions of pgherd/board_reader.h."""

    def __init__(self, fd: int | None = None) -> None:
        """Make a new board, or take over the descriptor of one. Raises OSError."""
        self.fd: int = lib.herd_board_create() if fd is None else fd
        if self.fd < 0:
            raise OSError(ffi.errno, os.strerror(ffi.errno))
        self.handle: Any = lib.herd_board_open(self.fd)
        if self.handle == ffi.NULL:
            number = ffi.errno
            os.close(self.fd)
            raise OSError(number, os.strerror(number))

    def close(self) -> None:
        lib.herd_board_close(self.handle)
        os.close(self.fd)
        del self.handle

    def slot(self, index: int) -> Any:
        """The `struct herd_slot`, in place and unchecked."""
        return lib.herd_board_slot(self.handle, index)

    def totals(self) -> Any:
        totals = ffi.new("struct herd_board_totals *")
        lib.herd_board_sum(self.handle, totals)
        return totals

    def pools(self) -> list[Any]:
        return _copy_rows(
            "struct herd_pool_entry", lambda *into: lib.herd_board_sum_pools(self.handle, *into)
        )

    def clients(self, most: int, **wanted: Any) -> list[Any]:
        """`wanted` gives fields of `struct herd_board_filter`."""
        return self._filtered("struct herd_client_row", lib.herd_board_copy_clients, most, wanted)

    def servers(self, most: int, **wanted: Any) -> list[Any]:
        return self._filtered("struct herd_server_row", lib.herd_board_copy_servers, most, wanted)

    def _filtered(self, ctype: str, copy: Any, most: int, wanted: dict[str, Any]) -> list[Any]:
        row_filter = ffi.new("struct herd_board_filter *", wanted)
        return _copy_rows(ctype, lambda *into: copy(self.handle, row_filter, *into), most)
