"""The pooler under test: a private copy of the package with the sanitizer build, run from a settings file."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import tomlkit

from pgherd.config.keys import nest
from tests.soak.journal import PATIENCE_SECONDS
from tests.soak.logs import Log
from tests.support.native import ROOT, compile_library
from tests.support.processes import is_alive

START_SECONDS = 300  # Python loads slowly under the sanitizers, and far more so on a busy machine
SUPERVISOR, FORK_SERVER, KEEPER, WORKER = "supervisor", "pgherd-fork", "pgherd-keeper", "pgherd-worker"
NOTIFIER = "pgherd-notifier"


class Pooler:
    def __init__(self, journal, directory, extension, settings):
        self._journal = journal
        self._directory = directory
        self.settings = settings  # by dotted key; None stands for the default
        self.process = None
        self.gauges = directory / "gauges"
        self.reports = directory / "reports"
        self.log = Log(directory / "log")
        for made in self.gauges, self.reports:
            made.mkdir()
        self.log.path.touch()
        # An upgrade loads the package again, and the checkout may be built anew meanwhile.
        shutil.copytree(ROOT / "pgherd", directory / "pgherd", ignore=shutil.ignore_patterns("*.so"))
        shutil.copy(extension, directory / "pgherd" / "_native.abi3.so")
        self._environment = self._sanitized_environment()
        self._api = httpx.Client(
            base_url=f"https://127.0.0.1:{settings['api.port']}",
            timeout=PATIENCE_SECONDS * 2,
            trust_env=False,
            verify=False,
            limits=httpx.Limits(keepalive_expiry=1),
        )

    def _sanitized_environment(self):
        plain = {name: text for name, text in os.environ.items() if not name.startswith(("PG", "LD_PRELOAD"))}
        command = ["sh", ROOT / "scripts" / "with-sanitizers", "env", "-0"]
        listing = subprocess.run(command, env=plain, capture_output=True, text=True, check=True).stdout
        environment = dict(item.split("=", 1) for item in listing.split("\0") if item)
        for name in "ASAN_OPTIONS", "UBSAN_OPTIONS":
            environment[name] += f":log_path={self.reports}/report"
        gauge = compile_library(self._directory, Path(__file__).with_name("heap_gauge.c"))
        environment["LD_PRELOAD"] += f" {gauge}"
        return environment | {
            "SOAK_GAUGES": str(self.gauges),
            "PGHERD_RUNTIME_DIR": str(self._directory / "run"),
        }

    def start(self):
        self._save(self.settings)
        with self.log.path.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "pgherd", "run", "pgherd.toml"],
                cwd=self._directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._journal.wait_while(
            lambda: not self.try_get("/v1/about") and "the pooler has not started", seconds=START_SECONDS
        )

    def kill_all(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        while survivors := self.processes():
            for pid in survivors:
                send_signal(pid, signal.SIGKILL)

    def processes(self):
        """Their roles, by process id. Orphans are among them: ours are those that write to our log."""
        found = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/2") == str(self.log.path) and is_alive(pid):
                    name = Path(f"/proc/{pid}/comm").read_text().strip()
                    found[pid] = SUPERVISOR if pid == self.process.pid else name
        return found

    def pids(self, role):
        return sorted(pid for pid, its_role in self.processes().items() if its_role == role)

    def request(self, method, path, **options):
        token_file = self.settings.get("api.token_file")
        token = Path(token_file).read_text() if token_file else self.settings["api.token"]
        return self._api.request(method, path, headers={"Authorization": f"Bearer {token}"}, **options)

    def call(self, method, path, **options):
        reply = self.request(method, path, **options)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def try_get(self, path):
        """None while the API is not served."""
        assert self.process.poll() is None, f"the supervisor has exited with {self.process.returncode}"
        with contextlib.suppress(httpx.TransportError):
            reply = self.request("GET", path)
            return reply.json() if reply.is_success else None

    def reload(self, changes):
        self._save(self.settings | changes)
        self.call("POST", "/v1/reload")
        self.settings |= changes

    def patch(self, changes):
        self.call("PATCH", "/v1/config", json=_nested(changes))
        self.settings |= changes
        self._save(self.settings)

    def await_settings(self):
        def laggards():
            generation = self.call("GET", "/v1/stats")["generation"]
            behind = [each for each in self.call("GET", "/v1/workers") if each["generation"] < generation]
            return behind and f"workers run settings older than generation {generation}: {behind}"

        self._journal.wait_while(laggards)

    def _save(self, settings):
        given = {key: value for key, value in settings.items() if value is not None}
        (self._directory / "pgherd.toml").touch(0o600)
        (self._directory / "pgherd.toml").write_text(tomlkit.dumps(_nested(given)))


def _nested(settings):
    merged = {}
    for key, value in settings.items():
        _merge(merged, nest(tuple(key.split(".")), value))
    return merged


def _merge(table, addition):
    for name, value in addition.items():
        if isinstance(value, dict):
            _merge(table.setdefault(name, {}), value)
        else:
            table[name] = value


def send_signal(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
