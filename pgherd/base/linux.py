"""System calls that Python has only if it was compiled against recent headers, which conda's is not."""

import fcntl
import os

from pgherd._native import ffi, lib

# Calls added since Linux 5.1 have one number on all the usual architectures.
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_P_PIDFD = 3
_MFD_CLOEXEC = 1
_MFD_ALLOW_SEALING = 2
_F_ADD_SEALS = 1033
_ALL_SEALS = 0b1111  # against further seals, shrinking, growing and writing
_SIZE_SEALS = 0b0111


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return result


def _call(number: int, *arguments: int) -> int:
    return checked(lib.syscall(number, *(ffi.cast("long", each) for each in arguments)))


def pidfd_open(pid: int) -> int:
    return _call(_SYS_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _call(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)


def reap_if_ended(pidfd: int) -> None:
    """Raises ChildProcessError unless it is a child of this process."""
    os.waitid(_P_PIDFD, pidfd, os.WEXITED | os.WNOHANG)


def sealed_memory(name: str, content: bytes) -> int:
    """A descriptor, at offset 0, of memory that holds `content` and that nobody can change."""
    fd = checked(lib.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))
    try:
        with open(fd, "wb", closefd=False) as memory:
            memory.write(content)
            memory.seek(0)
        fcntl.fcntl(fd, _F_ADD_SEALS, _ALL_SEALS)
    except OSError:
        os.close(fd)
        raise
    return fd


def shared_memory(name: str, size: int) -> int:
    """A descriptor of zeroed memory whose size nobody can change."""
    fd = checked(lib.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))
    try:
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, _F_ADD_SEALS, _SIZE_SEALS)
    except OSError:
        os.close(fd)
        raise
    return fd
