"""Stands between `pgherd exec` and its command, and ends what the command leaves running.

Run as a script by a bare interpreter, with its parent's process id and the command. All three stay in one
process group, so the terminal, job control and pipelines work as they would for the command alone.

The parent reports each signal N that it gets, as SIGRTMIN + N. If N is pending here too, it was sent to the
whole group, as Ctrl-C is, and the command must not get it twice. SIGRTMIN means that the parent died.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
AWAITED = {signal.SIGCHLD, signal.SIGRTMIN, *(signal.SIGRTMIN + number for number in FORWARDED)}
GRACE_SECONDS = 2
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def main(parent: int, command: list[str]) -> int:
    """Its parent has blocked FORWARDED and AWAITED for it."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    prctl(PR_SET_PDEATHSIG, signal.SIGRTMIN)
    if os.getppid() != parent:
        return 1
    if (child := os.fork()) == 0:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os._exit(become(command))
    for early in signal.sigpending() & FORWARDED:  # the group may not have had the child in it yet
        os.kill(child, early)

    while (status := reap().get(child)) is None:
        number = signal.sigwait(AWAITED)
        if number == signal.SIGRTMIN:
            end_descendants(signal.SIGKILL, spare_daemons=False)
            return 1
        if number != signal.SIGCHLD:
            number -= signal.SIGRTMIN
            if signal.sigtimedwait([number], 0) is None or os.getpgid(child) != os.getpgrp():
                with contextlib.suppress(PermissionError):  # such as sudo
                    os.kill(child, number)
    end_descendants(signal.SIGTERM, spare_daemons=True)
    end_descendants(signal.SIGKILL, spare_daemons=True)
    return status if status >= 0 else 128 - status


def become(command: list[str]) -> int:
    """Returns a shell's status for a command that cannot be run."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "it has no name")
        print(f"pgherd: cannot run {command[0]!r}: {reason}", file=sys.stderr, flush=True)
        return 127 if isinstance(error, FileNotFoundError) else 126


def reap() -> dict[int, int]:
    statuses = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return statuses


def end_descendants(number: signal.Signals, *, spare_daemons: bool) -> None:
    """A daemon has made a session of its own in order to outlast its starter, as tmux and Gradle do."""
    deadline = time.monotonic() + GRACE_SECONDS
    signalled: set[int] = set()
    while (left := descendants(spare_daemons)) and time.monotonic() < deadline:
        for pid in left - signalled:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)
        signalled |= left
        signal.sigtimedwait([signal.SIGCHLD], 0.02)


def descendants(spare_daemons: bool) -> set[int]:
    reap()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            _, parent, _, session, *_ = file.read().rpartition(b")")[2].split()
            if not spare_daemons or int(session) == os.getsid(0):
                children.setdefault(int(parent), []).append(int(pid))
    family = [os.getpid()]
    for member in family:
        family += children.pop(member, ())
    return set(family[1:])


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
