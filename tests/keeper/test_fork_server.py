"""The fork server alone. The test holds every mailbox, so only a pidfd can tell of the supervisor's death."""

import contextlib
import errno
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from pgherd import Herd
from pgherd._native import lib
from pgherd.base.linux import pidfd_open, pidfd_send_signal
from tests.support.herds import pid_of
from tests.support.processes import descendants, is_alive
from tests.support.waiting import wait_until

HEADER = struct.Struct("HHI")
CHILD = struct.Struct("Iiii")
SUPERVISOR = """
import os, signal, sys
from pgherd._native import lib
signal.signal(signal.SIGUSR2, print)
supervisor = os.getpid()
if os.fork() == 0:
    lib.herd_fork_server_run(int(sys.argv[1]), supervisor)
signal.pause()
"""

# A seccomp filter under which close_range(), number 436 on every platform, fails as it does before Linux 5.9.
WITHOUT_CLOSE_RANGE = """
import ctypes, errno, struct
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
SET_NO_NEW_PRIVS, SET_SECCOMP, MODE_FILTER = 38, 22, 2
steps = [(LOAD_NUMBER, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, 436)]
steps += [(RETURN, 0, 0, FAIL | errno.ENOSYS), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
"""


class ForkServer:
    def __init__(self, cleanup, prelude):
        self.cleanup = cleanup
        self.board = self.keep(lib.herd_board_create())
        self.mailbox, far = self.pair()
        command = [sys.executable, "-c", prelude + SUPERVISOR, str(far.fileno())]
        self.supervisor = cleanup.enter_context(
            subprocess.Popen(command, pass_fds=[far.fileno(), self.board])
        )
        cleanup.callback(self.supervisor.kill)
        far.close()

    def keep(self, fd):
        self.cleanup.callback(os.close, fd)
        return fd

    def pair(self):
        ends = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ends[0].settimeout(20)
        return map(self.cleanup.enter_context, ends)

    def send(self, type, body=b"", fds=()):
        socket.send_fds(self.mailbox, [HEADER.pack(lib.HERD_RECORD_VERSION, type, len(body)) + body], fds)

    def receive(self, type):
        """The slot, pid, error and status of the next record, and its descriptors."""
        data, fds, _, _ = socket.recv_fds(self.mailbox, 256, 1)
        assert HEADER.unpack_from(data)[1] == type
        return *CHILD.unpack_from(data, HEADER.size), list(map(self.keep, fds))

    def spawn(self, slot=lib.HERD_KEEPER_SLOT):
        """Returns once the child has answered a ping."""
        near, far = self.pair()
        self.send(lib.HERD_FORK_SPAWN, CHILD.pack(slot, 0, 0, 0), [far.fileno(), self.board])
        _, pid, _, _, (pidfd,) = self.receive(lib.HERD_FORK_SPAWNED)
        near.send(HEADER.pack(lib.HERD_RECORD_VERSION, lib.HERD_ORDER_PING, 8) + bytes(8))
        assert HEADER.unpack_from(near.recv(256))[1] == lib.HERD_EVENT_PONG
        return pid, pidfd


@pytest.fixture
def server(request):
    with contextlib.ExitStack() as cleanup:
        yield ForkServer(cleanup, getattr(request, "param", ""))


def signals_in(mask):
    return {number for number in signal.Signals if int(mask, 16) >> (number - 1) & 1}


@pytest.mark.parametrize("server", ["", WITHOUT_CLOSE_RANGE], ids=["new-linux", "old-linux"], indirect=True)
def test_a_child_starts_clean_and_its_end_is_reported(server):
    pid, pidfd = server.spawn()
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    assert (status["Name"], status["NoNewPrivs"]) == ("pgherd-keeper", "1")
    assert signals_in(status["SigIgn"]) == {signal.SIGINT, signal.SIGHUP, signal.SIGPIPE}
    assert signals_in(status["SigCgt"]) <= {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT}
    targets = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.name != "2"]
    kinds = ["/dev/null", "socket", "scoreboard", "pidfd", "eventpoll"]
    assert [sum(kind in target for target in targets) for kind in kinds] == [2, 1, 1, 0, 1]

    pidfd_send_signal(pidfd, signal.SIGKILL)
    assert server.receive(lib.HERD_FORK_EXITED) == (lib.HERD_KEEPER_SLOT, pid, 0, signal.SIGKILL, [])


def test_a_request_that_cannot_be_met_is_answered_with_its_cause(server):
    server.send(lib.HERD_FORK_SPAWN, CHILD.pack(7, 0, 0, 0))
    assert server.receive(lib.HERD_FORK_SPAWNED) == (7, 0, errno.EBADF, 0, [])


def test_children_and_adopted_processes_are_told_of_the_supervisors_death(server):
    with subprocess.Popen(["sleep", "60"]) as adopted:
        server.send(lib.HERD_FORK_ADOPT, fds=[server.keep(pidfd_open(adopted.pid))])
        server.spawn()
        family = descendants(server.supervisor.pid)
        server.supervisor.kill()
        assert adopted.wait(20) == -signal.SIGTERM
    wait_until(lambda: not any(map(is_alive, family)))


def test_with_its_mailbox_closed_it_stays_for_its_last_child(server):
    pid, pidfd = server.spawn()
    (fork_server,) = set(descendants(server.supervisor.pid)) - {pid}
    server.mailbox.close()
    pidfd_send_signal(pidfd, signal.SIGKILL)
    assert select.select([pidfd], [], [], 20)[0]
    wait_until(lambda: not is_alive(fork_server))
    assert not Path(f"/proc/{pid}").exists(), "it was reaped"


def test_the_hosts_own_children_are_left_for_it_to_reap(postgres):
    with Herd(backends=[postgres.url]) as herd, subprocess.Popen(["sh", "-c", "exit 7"]) as own:
        wait_until(lambda: not is_alive(own.pid))
        fork_server = pid_of(herd, "fork")
        os.kill(fork_server, signal.SIGKILL)
        wait_until(lambda: pid_of(herd, "fork") not in (0, fork_server))
        herd.stop()
        assert own.wait() == 7
