"""The server that an experiment runs against, and the measurement that most of them share."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from pgherd.bench.model import BenchError, Figures
from pgherd.bench.pgbench import Load, Target
from pgherd.bench.pooler import Pooler, Sections, running_pooler
from pgherd.bench.usage import Meter
from pgherd.testing.postgres import Postgres

TABLES = ("pgbench_accounts", "pgbench_branches", "pgbench_history", "pgbench_tellers")
WARM_UP_TRANSACTIONS = 4


def _sql(server: Target, statement: str) -> list[str]:
    return server.run("psql", "-XAtwq", "-z", "-c", statement).rstrip("\n").split("\0")


@dataclass(frozen=True, kw_only=True)
class Lab:
    backend_url: str = field(repr=False)
    user: str
    database: str
    version: str
    server_pid: int | None  # if the server is our own
    seconds: int
    max_size: int | None
    peers: Mapping[str, Target]

    @property
    def server(self) -> Target:
        return Target.of(self.backend_url)

    def size(self, full_size: int) -> int:
        """A number of workers or clients, within `--max-size`."""
        return min(full_size, self.max_size or full_size)

    def pooler(self, sections: Sections) -> contextlib.AbstractContextManager[Pooler]:
        return running_pooler(self.backend_url, sections)

    def through(self, pooler: Pooler) -> Target:
        user, database = quote(self.user, safe=""), quote(self.database, safe="")
        return Target(f"postgresql://{user}@127.0.0.1:{pooler.port}/{database}?sslmode=disable")

    def warm_up(self, target: Target, clients: int) -> None:
        """Open the pool's connections, which is no part of any experiment."""
        target.run("pgbench", "-n", "-S", f"-c{min(clients, 40)}", f"-t{WARM_UP_TRANSACTIONS}")

    def measure(self, pooler: Pooler, load: Load) -> Figures:
        """The rate, and what each transaction costs the pooler."""
        self.warm_up(self.through(pooler), load.clients)
        meter = Meter(pooler.pid)
        transactions, figures = load.run(self.through(pooler), self.seconds)
        return figures | meter.per(transactions)


@contextlib.contextmanager
def _own_server(settings: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    """Trust is for one role that is no superuser, as a pooler with trust would let anyone in as that role."""
    with Postgres(
        settings={"shared_buffers": "128MB", **settings}, hba=["host bench bench 127.0.0.1/32 trust"]
    ) as postgres:
        postgres.sql("CREATE ROLE bench LOGIN")
        postgres.sql("CREATE DATABASE bench OWNER bench")
        yield f"postgresql://bench@{postgres.host}:{postgres.port}/bench?sslmode=disable", postgres.pid


@contextlib.contextmanager
def _pgbench_tables(server: Target) -> Iterator[None]:
    """Tables that are there already are only read. Those made here are dropped again."""
    present = _sql(server, "SELECT " + ", ".join(f"to_regclass('{table}')" for table in TABLES))
    if all(present):
        yield
        return
    if any(present):
        raise BenchError(
            "the database has only some of pgbench's tables: drop them, or name another database"
        )
    try:
        server.run("pgbench", "-i", "-q", "-I", "tgvp")
        yield
    finally:
        _sql(server, f"DROP TABLE IF EXISTS {', '.join(TABLES)}")


@contextlib.contextmanager
def open_lab(
    backend_url: str | None,
    *,
    tables: bool,
    seconds: int,
    max_size: int | None,
    peers: Mapping[str, Target],
    server_settings: Mapping[str, str] | None = None,
) -> Iterator[Lab]:
    with contextlib.ExitStack() as stack:
        server_pid = None
        if backend_url is None:
            backend_url, server_pid = stack.enter_context(_own_server(server_settings or {}))
        server = Target.of(backend_url)
        user, database, version = _sql(
            server, "SELECT user, current_database(), current_setting('server_version')"
        )
        if tables:
            stack.enter_context(_pgbench_tables(server))
        yield Lab(
            backend_url=backend_url,
            user=user,
            database=database,
            version=version,
            server_pid=server_pid,
            seconds=seconds,
            max_size=max_size,
            peers=peers,
        )
