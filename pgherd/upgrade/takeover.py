"""Carry the board and the running processes across an exec, to the supervisor of another release.

One rule covers every pair of releases. If all that their processes share has the same format, old workers
take the new snapshots and send their clients to the new workers. If anything differs, they are
*incompatible*: they accept no more, and keep their settings and their clients until the last has left.
"""

import asyncio
import contextlib
import hashlib
import os
import signal
import socket
from collections.abc import Mapping
from typing import Any

from pgherd._native import ffi, lib
from pgherd.base.linux import pidfd_open, pidfd_send_signal
from pgherd.component import Component, UpgradeState
from pgherd.control.reconfigure import Reconfiguration
from pgherd.ipc.board import Board
from pgherd.ipc.process_state import ProcessState
from pgherd.processes.children import Children
from pgherd.processes.workers import Workers

EMPTY_CHECK_SECONDS = 0.5
_COUNTERS = ("spawned", "retired", "crashed", "keeper_restarts")


def shared_format() -> str:
    """A digest of the structs in libworker/include/pgherd, and of the version of what they leave opaque."""
    shapes: list[object] = [lib.HERD_STATE_VERSION]
    for name in sorted(ffi.list_types()[1]):
        try:
            size = ffi.sizeof(f"struct {name}")
        except ffi.error:
            continue  # it is opaque, and cffi aborts if asked for its fields
        fields = ffi.typeof(f"struct {name}").fields
        shapes.append((name, size, [(field, place.offset, place.type.cname) for field, place in fields]))
    return hashlib.sha256(repr(shapes).encode()).hexdigest()


class Takeover(Component):
    def __init__(
        self, board: Board, children: Children, workers: Workers, reconfiguration: Reconfiguration
    ) -> None:
        self._board = board
        self._children = children
        self._workers = workers
        self._reconfiguration = reconfiguration
        self._inherited: Mapping[str, Any] = {"processes": (), "fork_servers": ()}
        self._shares_format = False
        self._old_fork_servers: dict[int, int] = {}  # still our children: the pidfd of each process id

    def export_state(self, state: UpgradeState) -> None:
        fork_server = self._children.fork_server
        state.parts["core"] = {
            "layout": shared_format(),
            "board": state.keep(self._board.fd),
            "board_counters": self._board.counters(),
            "board_carried": self._board.carried,
            "revision": self._reconfiguration.revision,
            "changes": self._reconfiguration.export_history(),
            "counters": {name: getattr(self._workers, name) for name in _COUNTERS},
            "fork_servers": [*self._old_fork_servers, *([fork_server.pid] if fork_server else [])],
            "processes": [
                {
                    "slot": process.slot,
                    "pid": process.pid,
                    "pidfd": state.keep(process.pidfd),
                    "mailbox": state.keep(process.mailbox.fileno()),
                    "generation": process.generation,
                    "formats_behind": process.formats_behind,
                }
                for process in self._children
            ],
        }

    def import_state(self, parts: Mapping[str, Any]) -> None:
        """The counters go on, on the old board or a new one."""
        state = self._inherited = parts["core"]
        self._reconfiguration.revision = state["revision"]
        self._reconfiguration.restore_history(state.get("changes", ()))
        for name in _COUNTERS:
            setattr(self._workers, name, state["counters"][name])
        if state["layout"] == shared_format():
            with contextlib.suppress(OSError):  # the board's private parts differ
                self._board.open(state["board"])
        else:
            os.close(state["board"])
        self._shares_format = self._board.is_open
        self._board.carried = state["board_carried" if self._shares_format else "board_counters"]

    def start(self) -> None:
        for entry in self._inherited["processes"]:
            mailbox = socket.socket(fileno=entry["mailbox"])
            process = self._children.enter(entry["slot"], mailbox, ProcessState.ORPHANED)
            process.attach(entry["pid"], entry["pidfd"])
            process.generation = entry["generation"]
            process.is_inherited = True
            process.formats_behind = entry.get("formats_behind", 0) + (not self._shares_format)
        for pid in self._inherited["fork_servers"]:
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
        keeper = self._workers.keeper
        if keeper is not None and keeper.is_inherited:
            keeper.kill()  # its successor rebuilds the ledger from the workers' leases

    def ready(self) -> None:
        for worker in self._workers:
            if worker.is_inherited:
                self._workers.retire(worker, lib.HERD_RETIRE_MOVE)
        self.run_task(self._retire_incompatible())

    async def _retire_incompatible(self) -> None:
        """Their board cannot be read, so each is asked whether it still has clients."""
        while self._workers.incompatible:
            await asyncio.sleep(EMPTY_CHECK_SECONDS)
            for worker in self._workers.incompatible:
                self._workers.retire(worker, lib.HERD_RETIRE_IF_EMPTY)

    async def stop(self) -> None:
        for pid, pidfd in list(self._old_fork_servers.items()):
            pidfd_send_signal(pidfd, signal.SIGKILL)
            self._reap(pid)
