"""The `pgherd` command as a process, for what `Herd` cannot show: signals, exit statuses, files."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.processes import free_port
from tests.support.waiting import wait_until

PGHERD = [sys.executable, "-c", "import sys; from pgherd.cli import main; sys.exit(main())"]
TOKEN = "a-token-for-tests-0123456789"


def pgherd(*arguments, env=None, **options):
    """Run a command that ends by itself, and return the CompletedProcess."""
    command = [*PGHERD, *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, timeout=50, env=environment, **options)


@dataclass
class RunningPgherd:
    process: subprocess.Popen
    port: int
    api_port: int
    api: httpx.Client
    output: Path

    def dsn(self, postgres, database="postgres"):
        return postgres.dsn(database).replace(f":{postgres.port}/", f":{self.port}/")

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def log(self):
        return self.output.read_text(errors="replace")

    def is_serving(self):
        assert self.process.poll() is None, f"pgherd exited with {self.process.returncode}:\n{self.log()}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.api_port)) == 0


@contextlib.contextmanager
def running_pgherd(*arguments, settings=None, env=None, **options):
    """`pgherd run ARGUMENTS` on free ports, with `settings` by dotted key, from when its API listens."""
    settings = {"listen.port": free_port(), "api.port": free_port(), "api.token": TOKEN} | (settings or {})
    env = {"PGHERD_WORKERS__DRAIN_DELAY": "0"} | (env or {})
    flags = [
        f"--set={key}={value if isinstance(value, str | Path) else json.dumps(value)}"
        for key, value in settings.items()
    ]
    with (
        tempfile.NamedTemporaryFile(prefix="pgherd-output-") as output,
        httpx.Client(
            base_url=f"http://127.0.0.1:{settings['api.port']}",
            headers={"Authorization": f"Bearer {settings['api.token']}"},
            timeout=30,
            trust_env=False,
            verify=False,  # plain HTTP; this spares loading the system's certificates
        ) as api,
    ):
        command = [*PGHERD, "run", *map(str, arguments), *flags]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | env, **options)
        running = RunningPgherd(
            process, settings["listen.port"], settings["api.port"], api, Path(output.name)
        )
        try:
            wait_until(running.is_serving, "pgherd to start")
            yield running
        finally:
            process.send_signal(signal.SIGCONT)
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            finally:
                process.kill()
                print(running.log())
