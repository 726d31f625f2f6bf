"""Runs commands one after another, and decides what a signal means meanwhile."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence

from pgherd.testing.command import guard

STANDARD_ERROR = 2


class Interrupted(BaseException):
    """By a signal, while no command was there to take it."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


class Runner:
    """For the main thread. A signal goes to the command, interrupts the start, or waits for the clean-up."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._guard: subprocess.Popen[bytes] | None = None
        self._is_interruptible = False
        for number in guard.FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup: the command inherits that
                signal.signal(number, self._on_signal)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        self._is_interruptible = True
        try:
            self.stop_if_signalled()
            yield
        finally:
            self._is_interruptible = False

    def stop_if_signalled(self) -> None:
        if self.received:
            raise Interrupted(self.received[0])

    def run(self, command: Sequence[str], environment: Mapping[str, str], *, is_aside: bool = False) -> int:
        """The status, as a shell gives it. One that is aside has no input, and writes to standard error."""
        self.stop_if_signalled()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, guard.FORWARDED | guard.AWAITED)
        try:
            process = subprocess.Popen(
                [sys.executable, "-IS", guard.__file__, str(os.getpid()), *command],
                env=environment,
                close_fds=False,  # ours close by themselves; those of make's job server or of <(...) must not
                stdin=subprocess.DEVNULL if is_aside else None,
                stdout=STANDARD_ERROR if is_aside else None,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        missed, self._guard = list(self.received), process
        for number in missed:
            process.send_signal(signal.SIGRTMIN + number)
        status = process.wait()
        self._guard = None
        return status if status >= 0 else 128 - status

    def _on_signal(self, number: int, _: object) -> None:
        self.received.append(number)
        if self._guard is not None:
            self._guard.send_signal(signal.SIGRTMIN + number)
        elif self._is_interruptible:
            self._is_interruptible = False
            raise Interrupted(number)
