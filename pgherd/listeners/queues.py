"""What the kernel knows of one socket's listen queue."""

import os
import select
import socket
import struct
from pathlib import Path

SO_MEMINFO = 55
MEMINFO = struct.Struct("32xI")  # SK_MEMINFO_DROPS
TCP_INFO = struct.Struct("24xI")  # tcpi_unacked: for a listener, the length of its queue

NETLINK_SOCK_DIAG = 4
SOCK_DIAG_BY_FAMILY = 20
NLM_F_REQUEST = 1
UDIAG_SHOW_RQLEN = 0x10
UNIX_DIAG_RQLEN = 4
ANY = 0xFFFFFFFF
UNIX_REQUEST = struct.Struct("IHHII BBHIIIII")  # nlmsghdr, unix_diag_req
UNIX_REPLY = struct.Struct("4xH10x 16x 2xHI")  # nlmsghdr, unix_diag_msg, the first attribute


def _unix_queue_depth(listener: socket.socket) -> int:
    inode = os.fstat(listener.fileno()).st_ino
    header = (UNIX_REQUEST.size, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0)
    request = UNIX_REQUEST.pack(*header, socket.AF_UNIX, 0, 0, ANY, inode, UDIAG_SHOW_RQLEN, ANY, ANY)
    try:
        with socket.socket(
            socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, NETLINK_SOCK_DIAG
        ) as diag:
            diag.send(request)
            kind, attribute, depth = UNIX_REPLY.unpack_from(diag.recv(256))
    except (OSError, struct.error):
        return 1  # the kernel has no unix_diag, and all we know is that the queue is not empty
    return int(depth) if (kind, attribute) == (SOCK_DIAG_BY_FAMILY, UNIX_DIAG_RQLEN) else 1


def queue_depth(listener: socket.socket) -> int:
    if listener.family != socket.AF_UNIX:
        return int(
            TCP_INFO.unpack(listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size))[0]
        )
    probe = select.poll()
    probe.register(listener, select.POLLIN)
    return _unix_queue_depth(listener) if probe.poll(0) else 0


def dropped_packets(listener: socket.socket) -> int:
    """For any reason, and retries included. A unix socket drops nothing: its clients block, or get EAGAIN."""
    return int(MEMINFO.unpack(listener.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, MEMINFO.size))[0])


def all_overflows() -> int | None:
    """Packets that any listener of this network namespace had no room for, if that can be read."""
    try:
        lines = [line.split() for line in Path("/proc/net/netstat").read_text().splitlines()]
        names, values = (line for line in lines if line[0] == "TcpExt:")
        return int(values[names.index("ListenOverflows")])
    except (OSError, ValueError, IndexError):
        return None


def somaxconn() -> int | None:
    """The kernel's limit on every backlog, if it can be read."""
    try:
        return int(Path("/proc/sys/net/core/somaxconn").read_text())
    except (OSError, ValueError):
        return None
