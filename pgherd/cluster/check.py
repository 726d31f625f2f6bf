"""Ask one server what it is."""

import contextlib
import ssl
from collections.abc import Awaitable, Callable

import asyncpg

from pgherd.cluster.connect import FAILURES
from pgherd.cluster.election import Facts
from pgherd.cluster.login_guard import TermsError

# A lasting connection to any other database would block its DROP DATABASE, or its use as a template.
MAINTENANCE_DATABASE = "postgres"
# No such database, no CONNECT privilege, connections disallowed, or no line in pg_hba.conf.
CLOSED_DATABASE = ("3D000", "42501", "55000", "28000")

_BASIC = """
    recovering AS in_recovery,
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - coalesce(current_setting('reserved_connections', true)::int, 0) AS max_connections,
    current_setting('server_version') AS version"""

# The timeline comes from the name of the current WAL file: the control file learns of a promotion only at
# the next checkpoint.
_REPLICATION = """
    extract(epoch FROM pg_postmaster_start_time())::float8 AS started_at,
    (SELECT system_identifier FROM pg_control_system()) AS system_id,
    CASE WHEN recovering THEN (SELECT nullif(received_tli, 0) FROM pg_stat_wal_receiver)
        ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END AS timeline,
    (CASE WHEN recovering THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END
        - '0/0')::bigint AS wal_position,
    extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp())::float8 AS replay_age"""

_FULL_QUERY = f"SELECT {_BASIC}, {_REPLICATION} FROM pg_is_in_recovery() AS recovering"
_BASIC_QUERY = f"SELECT {_BASIC} FROM pg_is_in_recovery() AS recovering"

# How managed services and look-alikes turn down a function or a catalog.
WITHHELD = (
    asyncpg.InsufficientPrivilegeError,
    asyncpg.FeatureNotSupportedError,
    asyncpg.UndefinedFunctionError,
    asyncpg.UndefinedTableError,
    asyncpg.ObjectNotInPrerequisiteStateError,
)


def is_refusal(error: BaseException) -> bool:
    """Whether a failure shows that the server is running, and so may well be serving others."""
    if isinstance(error, asyncpg.PostgresError):
        # Class 08 is a lost connection; 57P0x a server that is starting, stopping or has crashed.
        return not (error.sqlstate or "08").startswith(("08", "57P0"))
    return isinstance(error, TermsError | ssl.SSLCertVerificationError | asyncpg.InterfaceError)


class Checker:
    def __init__(
        self, connect: Callable[[str], Awaitable[asyncpg.Connection]], lost: Callable[[], None]
    ) -> None:
        self._connect = connect
        self._lost = lost  # the lasting connection has been closed from the other end
        self._connection: asyncpg.Connection | None = None
        self.dbname = MAINTENANCE_DATABASE  # the last that let us in
        self._query = _FULL_QUERY
        self._needs_new_login = False

    @property
    def connection(self) -> asyncpg.Connection | None:
        return self._connection

    async def check(self, fallback_dbname: str) -> Facts:
        """Raises one of FAILURES. The caller sets the time limit, and calls `finish` afterwards."""
        try:
            facts = None
            needs_new_login, self._needs_new_login = self._needs_new_login, False
            if self._connection is not None and not needs_new_login:
                # Someone may have ended just this connection, so only a new one's failure counts.
                with contextlib.suppress(*FAILURES):
                    facts = await self._ask(self._connection)
            if facts is None:
                self.disconnect()
                self._connection = await self._connect_anywhere(fallback_dbname)
                self._connection.add_termination_listener(self._on_termination)
                facts = await self._ask(self._connection)
        except BaseException:
            self.disconnect()
            raise
        return facts

    def finish(self, *, stay_connected: bool) -> None:
        if not stay_connected or self.dbname != MAINTENANCE_DATABASE:
            self.disconnect()

    def log_in_anew(self) -> None:
        """Have the next check log in anew: a server that is shutting down still answers old connections."""
        self._needs_new_login = True

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.terminate()

    def _on_termination(self, connection: asyncpg.Connection) -> None:
        if connection is self._connection:
            self._lost()

    async def _connect_anywhere(self, fallback_dbname: str) -> asyncpg.Connection:
        refusals = []
        for dbname in dict.fromkeys((self.dbname, MAINTENANCE_DATABASE, fallback_dbname, "template1")):
            try:
                connection = await self._connect(dbname)
            except asyncpg.PostgresError as error:
                if error.sqlstate not in CLOSED_DATABASE:
                    raise
                refusals.append(error)
            else:
                self.dbname = dbname
                return connection
        raise refusals[0]

    async def _ask(self, connection: asyncpg.Connection) -> Facts:
        try:
            row = await connection.fetchrow(self._query)
        except WITHHELD:
            row = await connection.fetchrow(_BASIC_QUERY)
            self._query = _BASIC_QUERY
        return Facts(**row)
