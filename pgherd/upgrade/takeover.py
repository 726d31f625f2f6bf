"""Carry the board and the running processes across an exec, to the supervisor of another release."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import signal
import socket
from typing import TYPE_CHECKING, Any

from pgherd._native import ffi, lib
from pgherd.base.linux import pidfd_open, pidfd_send_signal
from pgherd.component import Component, Handover
from pgherd.ipc.board import Board
from pgherd.ipc.process_state import Life

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor

_COUNTERS = ("spawned", "retired", "crashed", "keeper_restarts")
# Fields that are last in their structs. A release that lacks them can read our snapshots; we cannot read its.
_APPENDED = {
    (struct, field)
    for struct, fields in {
        "herd_settings": "stall_sweep_ns admission",
        "herd_role_question": "needs_no_secret since_ns",
        "herd_role": "read_ns has_expired was_dropped role_is_full lacks_database database_is_invalid "
        "database_is_closed database_is_full",
    }.items()
    for field in fields.split()
}
_APPENDED_STRUCTS = {"herd_admission_settings"}  # reached only through those


def _layout(*, before_appending: bool = False) -> str:
    """Equal in two releases if each can read the other's snapshots."""
    omitted_structs, omitted = (_APPENDED_STRUCTS, _APPENDED) if before_appending else (set(), set())
    shapes = []
    for name in sorted({*ffi.list_types()[1]} - omitted_structs):
        try:
            ffi.sizeof(f"struct {name}")
        except ffi.error:
            continue  # it is opaque, and cffi aborts if asked for its fields
        fields = [each for each in ffi.typeof(f"struct {name}").fields if (name, each[0]) not in omitted]
        shapes.append((name, [(field, place.offset, place.type.cname) for field, place in fields]))
    return hashlib.sha256(repr(shapes).encode()).hexdigest()


class Succession(Component):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._state: dict[str, Any] = supervisor.inherited.state["core"] if supervisor.inherited else {}
        self._shares_board = False
        self._old_fork_servers: dict[int, int] = {}  # still our children: the pidfd of each process id

    def export_state(self, handover: Handover) -> None:
        supervisor = self.supervisor
        fork_server = supervisor.children.fork_server
        handover.state["core"] = {
            "layout": _layout(),
            "board": handover.keep(supervisor.board.fd),
            "board_counters": supervisor.board.counters(),
            "board_carried": supervisor.board.carried,
            "revision": supervisor.revision,
            "counters": {name: getattr(supervisor.workers, name) for name in _COUNTERS},
            "fork_servers": [*self._old_fork_servers, *([fork_server.pid] if fork_server else [])],
            "processes": [
                {
                    "slot": process.slot,
                    "pid": process.pid,
                    "pidfd": handover.keep(process.pidfd),
                    "mailbox": handover.keep(process.mailbox.fileno()),
                    "generation": process.generation,
                    "is_on_board": process.is_on_board,
                    "takes_snapshots": process.takes_snapshots,
                }
                for process in supervisor.children
            ],
        }

    def open_board(self) -> Board:
        """The inherited one, unless its layout is another. Either way the counters go on."""
        if self._state:
            os.set_inheritable(self._state["board"], False)
            with contextlib.suppress(OSError):
                board = Board(self._state["board"])
                board.carried = self._state.get("board_carried", {})
                self._shares_board = True
                return board
        board = Board()
        board.carried = self._state.get("board_counters", {})
        return board

    def adopt_processes(self) -> None:
        if not self._state:
            return
        supervisor = self.supervisor
        supervisor.reconfiguration.revision = self._state["revision"]
        for name in _COUNTERS:
            setattr(supervisor.workers, name, self._state["counters"].get(name, 0))
        reads_our_snapshots = self._state["layout"] in (_layout(), _layout(before_appending=True))
        for entry in self._state["processes"]:
            for fd in (entry["mailbox"], entry["pidfd"]):
                os.set_inheritable(fd, False)
            mailbox = socket.socket(fileno=entry["mailbox"])
            process = supervisor.children.enter(entry["slot"], mailbox, Life.ORPHANED)
            process.attach(entry["pid"], entry["pidfd"])
            process.generation = entry["generation"]
            process.is_legacy = True
            process.is_on_board = entry["is_on_board"] and self._shares_board
            process.takes_snapshots = entry["takes_snapshots"] and reads_our_snapshots
        for pid in self._state["fork_servers"]:
            with contextlib.suppress(ProcessLookupError):
                self._old_fork_servers[pid] = pidfd_open(pid)
                asyncio.get_running_loop().add_reader(self._old_fork_servers[pid], self._reap, pid)

    def _reap(self, pid: int) -> None:
        pidfd = self._old_fork_servers.pop(pid)
        asyncio.get_running_loop().remove_reader(pidfd)
        os.close(pidfd)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)

    def launch(self) -> None:
        keeper = self.supervisor.keeper
        if keeper is not None and keeper.is_legacy:
            keeper.kill()  # its successor rebuilds the ledger from the workers' leases

    def ready(self) -> None:
        for worker in self.supervisor.workers:
            if worker.is_legacy:
                self.supervisor.workers.retire(worker, lib.HERD_RETIRE_MOVE)

    async def stop(self) -> None:
        for pid, pidfd in list(self._old_fork_servers.items()):
            pidfd_send_signal(pidfd, signal.SIGKILL)
            self._reap(pid)
