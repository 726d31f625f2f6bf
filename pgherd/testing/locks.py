"""Locks on directories, between processes. The kernel releases those of a process that is killed."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(directory: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Makes the directory if need be. Its holder may remove it. Without `wait`, raises BlockingIOError."""
    operation = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        directory.mkdir(exist_ok=True)
        with contextlib.ExitStack() as release:
            try:
                fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
                release.callback(os.close, fd)
                fcntl.flock(fd, operation)
                release.callback(fcntl.flock, fd, fcntl.LOCK_UN)  # a fork may hold a copy of the descriptor
                is_still_there = os.path.samestat(os.fstat(fd), directory.stat())
            except FileNotFoundError:
                is_still_there = False
            if is_still_there:
                yield
                return
