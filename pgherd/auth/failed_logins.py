"""Give the workers the memory in which they count wrong passwords together (libworker/auth/guesses.h)."""

import os

from pgherd._native import ffi, lib
from pgherd.base.linux import shared_memory
from pgherd.component import Component
from pgherd.ipc.process import Process


class FailedLogins(Component):
    _fd = -1

    def start(self) -> None:
        self._fd = shared_memory("pgherd-guesses", lib.HERD_GUESS_ENTRIES * ffi.sizeof("uint64_t"))

    def process_started(self, process: Process) -> None:
        if process.is_worker:
            process.send(lib.HERD_LOGIN_GUESS_TABLE, fds=[self._fd])

    async def stop(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1
