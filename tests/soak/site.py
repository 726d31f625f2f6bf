"""What a soak runs on: a primary, a standby and a pooler, any of which can be replaced."""

import contextlib
import io
import json
import tempfile
import threading
from collections import Counter
from pathlib import Path

from pgherd.testing.postgres import Postgres
from tests.security.certificates import Authority
from tests.support.command import running_pgherd
from tests.support.processes import descendants, free_port, is_alive
from tests.support.waiting import wait_until

POOL_SIZE = 6
ACCOUNTS = 50
USER, PASSWORD = "teller", "teller's password"
SCHEMA = [
    f"CREATE ROLE {USER} LOGIN PASSWORD $${PASSWORD}$$",
    f"CREATE TABLE accounts AS SELECT id, 0 AS balance FROM generate_series(1, {ACCOUNTS}) AS id",
    "CREATE TABLE transfers (client text, serial int)",  # no key: one that is applied twice must show
    "CREATE TABLE copied (client text)",
    f"GRANT ALL ON accounts, transfers, copied TO {USER}",
]
LIMITS = {
    "pool.mode": "transaction",
    "pool.size": POOL_SIZE,
    "pool.wait_timeout": "5s",
    "pool.failover_timeout": "5s",
    "pool.idle_in_transaction_timeout": "10s",
    "pool.query_timeout": "15s",
    "workers.max": 3,
    "workers.drain_timeout": "5s",
    "cluster.check_interval": "200ms",
}


class Site(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.violations = []
        self.counts = Counter()
        self.over = threading.Event()
        self.port = free_port()
        self.logs = io.StringIO()
        self._pooler_life = contextlib.ExitStack()

    def start(self):
        directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pgherd-soak-")))
        self._file = directory / "pgherd.toml"
        self._identity = Authority(directory, "soak").issue("localhost", "127.0.0.1")
        self.primary = self.enter_context(Postgres())
        for statement in SCHEMA:
            self.primary.sql(statement)
        self.add_standby()
        self.callback(self.stop_pooler)
        self.start_pooler()

    def violate(self, text):
        self.violations.append(text)
        self.over.set()

    def add_standby(self):
        self.standby = self.enter_context(Postgres(standby_of=self.primary))
        settings = LIMITS | {f"tls.{key}": path for key, path in self._identity.as_pooler.items()}
        settings["backends"] = [self.primary.url, self.standby.url]
        self._file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))

    def start_pooler(self):
        running = running_pgherd(self._file, settings={"listen.port": self.port})
        self.pooler = self._pooler_life.enter_context(running)

    def stop_pooler(self):
        with contextlib.redirect_stdout(self.logs):
            self._pooler_life.close()

    def processes(self, name=""):
        """The pooler's children whose names contain `name`."""
        found = []
        for pid in descendants(self.pooler.process.pid):
            with contextlib.suppress(OSError):
                found += [pid] if name in Path(f"/proc/{pid}/comm").read_text() and is_alive(pid) else []
        return found

    def server_connections(self):
        return self.primary.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = $1", USER)[0][0]

    def await_no_server_connections(self):
        wait_until(
            lambda: self.server_connections() == 0, "the old pooler's connections to close", timeout=60
        )
