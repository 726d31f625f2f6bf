"""systemd's protocols, with the test in the place of the service manager."""

import os
import signal
import socket
import subprocess
import sys

from tests.support.clients import psql
from tests.support.command import PGHERD

# As systemd does: the socket becomes descriptor 3, and the variables name the service's own process.
ACTIVATE = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.set_inheritable(3, True)
pid = str(os.getpid())
os.execve(sys.argv[2], sys.argv[2:], os.environ | {"LISTEN_FDS": "1", "LISTEN_PID": pid, "WATCHDOG_PID": pid})
"""


def test_a_service_is_activated_reloaded_upgraded_and_stopped(postgres, tmp_path):
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        manager.bind(f"\0pgherd-test-{os.getpid()}")
        manager.settimeout(20)

        def expect(assignment):
            while assignment not in manager.recv(4096).decode().split("\n"):
                pass

        environment = {
            "NOTIFY_SOCKET": f"@pgherd-test-{os.getpid()}",
            "WATCHDOG_USEC": "600000",
            "PGHERD_BACKENDS": postgres.url,
            "PGHERD_API__PORT": "0",
            "PGHERD_LISTEN__PORT": "0",
            "XDG_RUNTIME_DIR": str(tmp_path),
        }
        dsn = postgres.dsn().replace(f":{postgres.port}/", f":{listener.getsockname()[1]}/")
        command = [sys.executable, "-c", ACTIVATE, str(listener.fileno()), *PGHERD, "run"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], env=os.environ | environment) as service:
            try:
                assert psql(dsn, "SELECT 'asked before the start'") == "asked before the start"
                expect("READY=1")
                for number in (signal.SIGHUP, signal.SIGUSR2):
                    service.send_signal(number)
                    expect("RELOADING=1")
                    expect("READY=1")
                    expect("WATCHDOG=1")
                    assert psql(dsn, "SELECT 1") == "1"
                service.terminate()
                expect("STOPPING=1")
                assert service.wait(20) == 0
            finally:
                service.kill()
