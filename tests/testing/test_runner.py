"""Signals, the terminal and stray processes under `pgherd exec`, with no database to wait for."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.processes import is_alive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only

RUNNER = """
import os, sys
from pgherd.testing.command.runner import Runner
sys.exit(Runner().run(sys.argv[1:], os.environ))
"""
COUNTER = """
import os, signal
wanted = {signal.SIGINT, signal.SIGHUP, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", os.isatty(0) and input(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
raise SystemExit(7)
"""


@contextlib.contextmanager
def running(*command, before=("env", "--default-signal"), **options):
    arguments = [*before, sys.executable, "-c", RUNNER, *command]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -PIPE $$"], 141), (["no such"], 127), (["/"], 126)],
)
def test_the_status_is_what_a_shell_would_give(command, status):
    with running(*command) as process:
        assert (process.stdout.read(), process.wait()) == ("", status)


def test_each_signal_arrives_once_from_the_terminal_the_group_or_kill():
    keyboard, terminal = pty.openpty()
    before = ("env", "--default-signal", "setsid", "--ctty")
    with running(
        sys.executable, "-Sc", COUNTER, before=before, stdin=terminal, start_new_session=False
    ) as process:
        os.write(keyboard, b"typed\n")
        assert process.stdout.readline() == "ready typed\n"
        for send, name in [
            (lambda: os.write(keyboard, b"\x03"), "SIGINT\n"),
            (lambda: os.killpg(process.pid, signal.SIGHUP), "SIGHUP\n"),
        ]:
            process.send_signal(signal.SIGSTOP)  # so that a second one could not arrive in time to be merged
            send()
            assert process.stdout.readline() == name
            process.send_signal(signal.SIGCONT)
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 7)
    os.close(keyboard)
    os.close(terminal)


def test_open_descriptors_and_ignored_signals_are_inherited():
    read, write = os.pipe()
    script = f"kill -HUP $$; echo alive >/dev/fd/{write}"
    with running("sh", "-c", script, before=["nohup"], pass_fds=[write]) as process:
        os.close(write)
        with open(read) as pipe:
            assert (pipe.read(), process.wait()) == ("alive\n", 0)


@pytest.mark.parametrize("is_killed", [False, True])
def test_strays_end_with_the_command_and_a_daemon_only_at_a_kill(is_killed):
    script = "(sleep 60 & echo $!); setsid -f sh -c 'echo $$; exec sleep 60'; read line"
    with running("sh", "-c", script, stdin=subprocess.PIPE) as process:
        stray, daemon = (int(process.stdout.readline()) for _ in range(2))
        process.kill() if is_killed else process.stdin.close()
        process.wait()
        if not is_killed:
            assert not is_alive(stray) and is_alive(daemon)
            os.kill(daemon, signal.SIGKILL)
        wait_until(lambda: not is_alive(stray) and not is_alive(daemon))
