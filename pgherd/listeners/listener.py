"""The sockets that listen on one address."""

import contextlib
import errno
import math
import os
import socket
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field

from pgherd.config.listen import ListenSettings
from pgherd.listeners import bpf, queues
from pgherd.listeners.addresses import Address


def _new_socket(address: Address) -> socket.socket:
    listener = socket.socket(address.family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    if not address.is_unix:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if address.family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    return listener


def _listen(listener: socket.socket, settings: ListenSettings) -> None:
    """Accepted sockets inherit these options, which saves workers five system calls for each."""
    if listener.family != socket.AF_UNIX:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, settings.keepalive_idle > 0)
        for option, value in (
            (socket.TCP_NODELAY, 1),
            (socket.TCP_KEEPIDLE, max(math.ceil(settings.keepalive_idle), 1)),
            (socket.TCP_KEEPINTVL, max(math.ceil(settings.keepalive_interval), 1)),
            (socket.TCP_USER_TIMEOUT, math.ceil(settings.tcp_user_timeout * 1000)),
        ):
            listener.setsockopt(socket.IPPROTO_TCP, option, value)
    listener.listen(settings.backlog)


def _remove_stale_file(path: str) -> None:
    """A socket file that nobody listens on was left by a crash. Anything else stays, and binding fails."""
    try:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, "a file that is not a socket is in the way")
    except FileNotFoundError:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        if probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


@dataclass(eq=False)
class Listener:
    """The shared socket and, once `reuseport` has been used, the rest of its SO_REUSEPORT group.

    The kernel numbers a group's sockets in the order that they began to listen, and closing one would reset
    its queue and renumber another. So none is closed before the address is, and a worker's slot is the index
    of its socket.
    """

    id: int
    sockets: list[socket.socket]
    file_inode: int | None = None  # of the socket file that we made
    address: Address = field(init=False)
    _dropped_before_closing: int | None = field(default=None, init=False)
    _defers_accepts: bool | None = field(default=None, init=False)  # unknown of an inherited socket

    def __post_init__(self) -> None:
        self.address = Address.of(self.shared)

    @classmethod
    def open(
        cls, id: int, address: Address, settings: ListenSettings, ours: Iterable["Listener"]
    ) -> "Listener":
        """SO_REUSEPORT is left off, so that a port in use is an error, unless we are the ones who use it."""
        with contextlib.ExitStack() as undo:
            shared = undo.enter_context(_new_socket(address))
            if address.is_unix:
                _remove_stale_file(address.host)
            for other in ours:
                if not address.is_unix and address.overlaps(other.address):
                    other.shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
                    shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            shared.bind(address.for_bind())
            listener = cls(id, [shared])
            if address.is_unix:
                listener.file_inode = os.lstat(address.host).st_ino
                undo.callback(listener.remove_file)
                os.chmod(address.host, 0o777)  # as PostgreSQL's
            _listen(shared, settings)
            undo.pop_all()
        return listener

    @property
    def shared(self) -> socket.socket:
        return self.sockets[0]

    def configure(self, settings: ListenSettings) -> None:
        for listener in self.sockets:
            _listen(listener, settings)

    def defer_accepts(self, wanted: bool) -> None:
        """Have a connection wake nobody until it has sent something, or for a second at most."""
        if wanted != self._defers_accepts and not self.address.is_unix:
            self.shared.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, wanted)
            self._defers_accepts = wanted

    def _bind_member(self) -> socket.socket:
        self.shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        with contextlib.ExitStack() as undo:
            member = undo.enter_context(_new_socket(self.address))
            member.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            member.bind(self.address.for_bind())
            undo.pop_all()
        return member

    def check_group(self) -> None:
        """Raise the OSError that adding a member would."""
        self._bind_member().close()

    def grow_group(self, highest_slot: int, settings: ListenSettings) -> None:
        while len(self.sockets) <= highest_slot:
            with contextlib.ExitStack() as undo:
                member = undo.enter_context(self._bind_member())
                _listen(member, settings)
                undo.pop_all()
            self.sockets.append(member)
            if len(self.sockets) == 2:
                self.steer(())  # a program can be attached only once there is a group

    def steer(self, slots: Iterable[int]) -> None:
        """Send new connections to the members of these slots; with none, to the shared socket."""
        if len(self.sockets) > 1:
            bpf.steer(self.shared, (slot for slot in slots if slot < len(self.sockets)))

    def give_to(self, uid: int) -> None:
        """The sockets of a SO_REUSEPORT group need one owner, and a socket file must be ours to remove."""
        for listener in self.sockets:
            os.fchown(listener.fileno(), uid, -1)
        if self.file_inode is not None:
            os.lchown(self.address.host, uid, -1)

    def queued(self) -> int:
        return sum(map(queues.queue_depth, self.sockets))

    def dropped(self) -> int:
        if self._dropped_before_closing is not None:
            return self._dropped_before_closing
        return sum(map(queues.dropped_packets, self.sockets))

    def begin_closing(self) -> None:
        """Let no new client in, and keep those that are queued."""
        self._dropped_before_closing = self.dropped()
        self.remove_file()
        if not self.address.is_unix:
            with contextlib.suppress(OSError):  # recent kernels want CAP_NET_ADMIN; see `stop_queueing`
                for listener in self.sockets:
                    bpf.ignore_new_connections(listener)

    def stop_queueing(self) -> None:
        """A new client then gets in only while the queue is empty. It also holds up handshakes in flight."""
        for listener in self.sockets:
            listener.listen(0)

    def reopen(self) -> None:
        """Undo `begin_closing` of a TCP address. `configure` restores its backlog."""
        self._dropped_before_closing = None
        for listener in self.sockets:
            with contextlib.suppress(OSError):
                bpf.admit_new_connections(listener)

    def remove_file(self) -> None:
        """Unless it is another pooler's by now."""
        with contextlib.suppress(OSError):
            if self.file_inode is not None and os.lstat(self.address.host).st_ino == self.file_inode:
                os.unlink(self.address.host)
        self.file_inode = None

    def close(self) -> None:
        self.remove_file()
        for listener in self.sockets:
            listener.close()
        self.sockets.clear()
