"""A primary and a standby that can change places, and the bank that they hold."""

import contextlib

import psycopg

from pgherd.testing.postgres import Postgres
from tests.soak.logs import Log
from tests.soak.tap import Tap

ACCOUNTS = 50
PASSWORD = "a teller's password"
# Each user has one database name, and so one pool. "far" is reached through the taps.
DATABASE_OF = {"ann": "near", "bob": "far", "cat": "reports"}

_SETTINGS = {
    "synchronous_commit": "on",  # so that a crash loses nothing that was acknowledged
    "hot_standby_feedback": "on",
    "max_standby_streaming_delay": -1,
    "wal_retrieve_retry_interval": "100ms",
    "wal_keep_size": "96MB",
    "min_wal_size": "32MB",
    "max_wal_size": "64MB",
    "log_connections": "on",
    "log_disconnections": "on",
    "log_line_prefix": "%m [%p] %u ",
    "log_min_error_statement": "panic",
    "log_timezone": "UTC",
}
_SCHEMA = f"""
    CREATE ROLE clerk;
    CREATE ROLE ann LOGIN PASSWORD $${PASSWORD}$$ IN ROLE clerk;
    CREATE TABLE accounts AS SELECT id, 0 AS balance FROM generate_series(1, {ACCOUNTS}) AS id;
    ALTER TABLE accounts ADD PRIMARY KEY (id);
    -- No key: a transfer that is applied twice must show.
    CREATE TABLE transfers (mark text, payer int, payee int, amount int);
    CREATE UNLOGGED TABLE copied (mark text) WITH (vacuum_truncate = off);
    GRANT ALL ON accounts, transfers, copied TO clerk;
    CREATE FUNCTION transfer(text, int, int, int) RETURNS text LANGUAGE sql AS $$
        UPDATE accounts SET balance = balance - $4 WHERE id = $2;
        UPDATE accounts SET balance = balance + $4 WHERE id = $3;
        INSERT INTO transfers VALUES ($1, $2, $3, $4) RETURNING mark $$"""


class Cluster(contextlib.ExitStack):
    def start(self, journal, identity):
        self._journal = journal
        self.primary = self.enter_context(Postgres(settings=_SETTINGS, tls=(identity.cert, identity.key)))
        self.sql(_SCHEMA)
        ((self.secret,),) = self.sql("SELECT rolpassword FROM pg_authid WHERE rolname = 'ann'")
        for user in DATABASE_OF.keys() - {"ann"}:
            self.sql(f"CREATE ROLE {user} LOGIN PASSWORD '{self.secret}' IN ROLE clerk")
        self.standby = self.enter_context(Postgres(settings=_SETTINGS, standby_of=self.primary))
        self.nodes = [self.primary, self.standby]
        self.taps = [Tap(node.port) for node in self.nodes]
        self.logs = [Log(node.directory / "log") for node in self.nodes]

    def urls(self, sslmode, *, tapped=False):
        """The superuser's, for `backends`."""
        ends = self.taps if tapped else self.nodes
        credentials = f"postgres:{self.primary.password}"
        options = f"sslmode={sslmode}&connect_timeout=20"
        return [f"postgresql://{credentials}@127.0.0.1:{end.port}?{options}" for end in ends]

    @property
    def primary_tap(self):
        return self.taps[self.nodes.index(self.primary)]

    def sql(self, *statements):
        """Run on the primary. Returns the last one's rows."""
        with psycopg.connect(self.primary.dsn(), autocommit=True, sslmode="disable") as connection:
            cursor = [connection.execute(statement) for statement in statements][-1]
            return cursor.fetchall() if cursor.description else []

    def await_standby(self):
        ((written,),) = self.sql("SELECT pg_current_wal_flush_lsn()")
        caught_up = (
            f"SELECT 1 FROM pg_stat_replication WHERE state = 'streaming' AND replay_lsn >= '{written}'"
        )
        self._journal.wait_while(lambda: not self.sql(caught_up) and "the standby is behind")

    def fail_over(self):
        """A clean shutdown hands the standby every commit, so one that is missing is the pooler's fault."""
        self.await_standby()
        old, new = self.primary, self.standby
        source = f"host=127.0.0.1 port={new.port} user=postgres password={new.password}"
        self.sql(f"ALTER SYSTEM SET primary_conninfo = '{source}'")
        old.shut_down()
        new.promote()
        self.primary, self.standby = new, old
        (old.directory / "data" / "standby.signal").touch(0o644)
        old.start_up()
        self.await_standby()
