"""What the tests of accepting share."""

import contextlib
import errno
import os
import signal
import socket
from pathlib import Path

from pgherd.config.accept import ACCEPT_STRATEGIES
from tests.support import messages
from tests.support.waiting import wait_until

STRATEGIES = list(ACCEPT_STRATEGIES)
READY_FOR_QUERY = b"Z\0\0\0\5I"


def one_client_workers(count, **more):
    return {"max": count, "clients_per_worker": 1, **more}


def loads(herd):
    return sorted(worker.clients for worker in herd.workers())


def wait_for_clients(herd, count):
    wait_until(lambda: herd.stats().clients.total == count)


def process_status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line for line in lines if line.startswith(f"{field}:")).split()[1]


def context_switches(pids):
    return sum(int(process_status(pid, "voluntary_ctxt_switches")) for pid in pids)


def wait_until_asleep(pids):
    wait_until(lambda: all(process_status(pid, "State") == "S" for pid in pids))


def waiters(herd):
    """The workers that have the listening socket in their epoll sets."""
    listening = [
        row for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        if row[1].endswith(f":{herd.port:04X}") and row[3] == "0A"
    ]  # fmt: skip
    marks = [f" ino:{int(row[9]):x} " for row in listening]

    def waits(pid):
        for path in Path(f"/proc/{pid}/fdinfo").glob("*"):
            with contextlib.suppress(OSError):
                if any(mark in path.read_text() for mark in marks):
                    return True
        return False

    return [worker.pid for worker in herd.workers() if waits(worker.pid)]


@contextlib.contextmanager
def stopped(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: all(process_status(pid, "State") == "T" for pid in pids))
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def knock(port, host="127.0.0.1"):
    """0, an error number, or EAGAIN if there is no answer at once."""
    with socket.socket() as probe:
        probe.settimeout(0.05)
        return probe.connect_ex((host, port))


def is_refused(port, host="127.0.0.1"):
    return knock(port, host) == errno.ECONNREFUSED


def begin_login(herd, address=None):
    """A connection that has sent its start-up packet, whether or not it has been accepted."""
    connection = socket.socket(socket.AF_UNIX if address else socket.AF_INET)
    connection.settimeout(20)
    connection.connect(address or ("127.0.0.1", herd.port))
    connection.sendall(messages.startup({"user": "postgres", "database": "postgres"}))
    return connection


def finish_login(connection):
    received = b""
    while not received.endswith(READY_FOR_QUERY):
        part = connection.recv(4096)
        assert part, f"closed after {received!r}"
        received += part
