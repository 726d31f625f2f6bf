"""systemd's protocols for a service: readiness, the watchdog and socket activation."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
import time

log = logging.getLogger("pgherd")

FIRST_ACTIVATED_FD = 3


def activated_sockets() -> list[socket.socket]:
    """Take over the sockets that systemd passed to this process. A second call finds none."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    count = os.environ.pop("LISTEN_FDS", "")
    os.environ.pop("LISTEN_PID")
    os.environ.pop("LISTEN_FDNAMES", None)
    sockets = []
    for fd in range(FIRST_ACTIVATED_FD, FIRST_ACTIVATED_FD + (int(count) if count.isdigit() else 0)):
        listener = socket.socket(fileno=fd)
        listener.set_inheritable(False)
        if listener.type != socket.SOCK_STREAM or not listener.getsockopt(
            socket.SOL_SOCKET, socket.SO_ACCEPTCONN
        ):
            raise OSError(f"descriptor {fd} from systemd is not listening: use ListenStream= with Accept=no")
        listener.setblocking(False)
        sockets.append(listener)
    return sockets


def notify(*assignments: str) -> None:
    """Tell the service manager, if there is one. Never blocks."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if not address.startswith(("/", "@")):
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
            manager.sendto("\n".join(assignments).encode(), address)
    except OSError as error:
        log.warning("could not notify systemd: %s", error.strerror)


def notify_reloading() -> None:
    """To be followed by READY=1, whether or not the reload succeeds."""
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


async def feed_watchdog() -> None:
    """Run until cancelled, on the loop whose health is in question. Returns at once without a watchdog."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return
    limit_us = 0
    with contextlib.suppress(ValueError):
        limit_us = int(os.environ.get("WATCHDOG_USEC", "0"))
    while limit_us > 0:
        notify("WATCHDOG=1")
        await asyncio.sleep(limit_us / 1e6 / 3)
