"""A pooler of a test's own, in front of a role whose connections PostgreSQL itself limits."""

import os
import re
import resource
import tempfile
from collections import Counter
from pathlib import Path

from pgherd import Herd
from tests.support.clients import pgbench
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))  # long loads with many clients, in place of short ones
ONE_CLIENT = {"clients_per_worker": 1}


class Site:
    def __init__(self, postgres, database, cleanup):
        self.postgres, self.database, self.cleanup = postgres, database, cleanup
        self.role = f"user_of_{database}"
        postgres.sql(f"CREATE ROLE {self.role} LOGIN PASSWORD 'secret'")
        cleanup.callback(postgres.sql, f"DROP ROLE {self.role}")

    def start(self, *, limit=None, workers=None, url=None, **pool):
        """PostgreSQL refuses a connection past `limit`, which is the pool's size unless given."""
        self.limit_connections(limit or pool["size"])
        herd = Herd(
            backends=[url or self.postgres.url],
            accept={"strategy": "exclusive"},  # which spreads clients over the workers
            auth={"method": "trust"},
            users={self.role: {"password": "secret"}},
            pool={"mode": "transaction", "backend_limit": 0} | pool,  # or the role's limit would hide a fault
            workers={"max": 2} | (workers or {}),
        )
        self.herd = self.cleanup.enter_context(herd)
        wait_until(lambda: herd.stats().workers.spare == herd.settings.workers.max)
        return herd

    def limit_connections(self, limit):
        self.postgres.sql(f"ALTER ROLE {self.role} CONNECTION LIMIT {limit}")

    def dsn(self, database=None):
        return self.herd.dsn(database or self.database, self.role)

    def connect(self, database=None, **parameters):
        return self.cleanup.enter_context(RawClient(self.dsn(database), **parameters))

    def connect_as_owner(self, database):
        return RawClient(self.herd.dsn(database))

    def backends(self, condition="true"):
        sql = f"SELECT pid FROM pg_stat_activity WHERE usename = $1 AND {condition}"
        return {pid for (pid,) in self.postgres.sql(sql, self.role)}

    def refusals(self):
        """The logins that would have passed the limit. Unlike sampling, this misses none."""
        return len(re.findall(f'too many connections for role "{self.role}"', self.postgres.log()))

    def load(self, clients, seconds, script="SELECT 1"):
        """Run pgbench, and return each client's count of transactions."""
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        with tempfile.TemporaryDirectory() as logs:
            pgbench(self.dsn(), "-c", clients, "-T", seconds, "-l", f"--log-prefix={logs}/log", script=script)
            lines = [line for log in Path(logs).iterdir() for line in log.read_text().splitlines()]
        counts = Counter(int(line.split()[0]) for line in lines)
        return [counts[client] for client in range(clients)]
