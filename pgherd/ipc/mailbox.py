"""The supervisor's end of a SEQPACKET socket pair. Sends never block: what must wait, waits here in order."""

from __future__ import annotations

import array
import asyncio
import contextlib
import errno
import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence

from pgherd._native import lib
from pgherd.ipc.records import Record, decode

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 16 * 2**20
RECORDS_PER_TURN = 64  # so that a talkative process cannot starve the loop
RECORDS_PER_SWEEP = 4096  # more than a socket's buffer holds
RETRY_SECONDS = 0.005

# Too many descriptors in flight, or no kernel memory: epoll does not tell when these pass.
_PASSING_ERRORS = (errno.ETOOMANYREFS, errno.ENOBUFS, errno.ENOMEM)
_FD_SIZE = array.array("i").itemsize
_CONTROL_SIZE = socket.CMSG_SPACE(lib.HERD_RECORD_MAX_FDS * _FD_SIZE)


def mailbox_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def _close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


class Mailbox:
    """Takes its socket over. `ended` is called once the peer has gone and all that it sent has been read."""

    def __init__(
        self, endpoint: socket.socket, received: Callable[[Record], None], ended: Callable[[], None]
    ) -> None:
        endpoint.setblocking(False)
        self._socket = endpoint
        self._received = received
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._backlog: deque[tuple[bytes, list[int]]] = deque()
        self._backlog_bytes = 0
        self._retry: asyncio.TimerHandle | None = None
        self._loop.add_reader(endpoint.fileno(), self._read, RECORDS_PER_TURN)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0

    @property
    def is_flushed(self) -> bool:
        return not self._backlog

    def send(self, datagram: bytes, fds: Sequence[int] = ()) -> bool:
        """The descriptors stay the caller's. False if the record will never arrive."""
        if len(datagram) > lib.HERD_RECORD_MAX or len(fds) > lib.HERD_RECORD_MAX_FDS:
            return False
        if not self.is_open or self._backlog_bytes > MAX_BACKLOG_BYTES:
            return False
        copies: list[int] = []
        try:
            if not self._backlog and self._try_send(datagram, fds):
                return True
            copies.extend(map(os.dup, fds))
        except OSError as error:
            _close_all(copies)
            if not isinstance(error, ConnectionError):
                log.error("a record could not be sent to a child process: %s", error.strerror)
            return False
        self._backlog.append((datagram, copies))
        self._backlog_bytes += len(datagram)
        return True

    def _try_send(self, datagram: bytes, fds: Sequence[int]) -> bool:
        """If it must wait, arranges for the backlog to be flushed later."""
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
        try:
            self._socket.sendmsg([datagram], rights, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
        except BlockingIOError:
            self._loop.add_writer(self.fileno(), self._flush)
            return False
        except OSError as error:
            if error.errno not in _PASSING_ERRORS:
                raise
            self._retry = self._loop.call_later(RETRY_SECONDS, self._flush)
            return False
        return True

    def _flush(self) -> None:
        self._stop_waiting_for_room()
        try:
            while self._backlog and self._try_send(*self._backlog[0]):
                self._drop_oldest()
        except OSError:
            self._drop_backlog()  # the peer is gone, which reading will report

    def _stop_waiting_for_room(self) -> None:
        self._loop.remove_writer(self.fileno())
        if self._retry is not None:
            self._retry.cancel()
            self._retry = None

    def _drop_oldest(self) -> None:
        datagram, fds = self._backlog.popleft()
        self._backlog_bytes -= len(datagram)
        _close_all(fds)

    def _drop_backlog(self) -> None:
        while self._backlog:
            self._drop_oldest()

    def sweep(self) -> None:
        """Handle all that has arrived, without waiting for the loop."""
        self._read(RECORDS_PER_SWEEP)

    def _read(self, most: int) -> None:
        for _ in range(most):
            if not self.is_open:
                return
            try:
                datagram, control, flags, _ = self._socket.recvmsg(
                    lib.HERD_RECORD_MAX, _CONTROL_SIZE, socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT
                )
            except BlockingIOError:
                return
            except ConnectionResetError:
                continue  # the peer left orders unread; the kernel says so before it gives the last records
            fds = array.array("i")
            for _level, kind, content in control:
                if kind == socket.SCM_RIGHTS:
                    fds.frombytes(content[: len(content) - len(content) % _FD_SIZE])
            if not datagram:
                _close_all(fds)
                self.close()
                self._ended()
                return
            self._deliver(None if flags & socket.MSG_TRUNC else decode(datagram), list(fds), flags)

    def _deliver(self, record: Record | None, fds: list[int], flags: int) -> None:
        if record is None:
            _close_all(fds)
            log.warning("a child process sent a malformed record, which is ignored")
            return
        record.fds = fds
        record.fds_lost = bool(flags & socket.MSG_CTRUNC)
        if record.fds_lost:
            log.error("the supervisor has no room for a descriptor that it was sent: raise ulimit -n")
        try:
            self._received(record)
        except Exception:
            log.exception("a record of type %#x could not be handled", record.type)
        finally:
            record.close()

    def close(self) -> None:
        if not self.is_open:
            return
        self._stop_waiting_for_room()
        self._loop.remove_reader(self.fileno())
        self._drop_backlog()
        # A fork of the host program may hold a copy, and close() alone would then tell the peer nothing.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
