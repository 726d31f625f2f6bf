"""A streaming standby of the throwaway server, behind the test's pooler, and a failover to it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pgherd.base.loop_thread import LoopThread
from pgherd.errors import PgherdError
from pgherd.testing.administration import Administrator
from pgherd.testing.controls import wait_for
from pgherd.testing.postgres import Postgres
from pgherd.testing.template import Template, explicit_url

if TYPE_CHECKING:
    from pgherd.testing.herds import DatabaseHerd

NAME = "pgherd_standby"  # the database that clients ask the pooler for
LONGEST_LAG_MS = 2**31 - 1
IS_STREAMING = "SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'"
PRIMARY_SETTINGS = {
    "synchronous_commit": "local",  # or a commit would be sent only at the WAL writer's next turn
    "wal_keep_size": "1GB",
}


class Node:
    """A server, and a connection for giving it orders."""

    def __init__(self, server: Postgres, herd: DatabaseHerd, thread: LoopThread) -> None:
        self.server = server
        self._herd = herd
        self._thread = thread
        self._administrator = Administrator(server.dsn(), "pgherd standby")

    def sql(self, statement: str) -> list[Any]:
        return self._thread.run(self._administrator.fetch(statement))

    def set(self, **settings: str | None) -> None:
        """Returns when the postmaster has signalled all its children, as a new session then shows."""
        before = self.sql("SELECT pg_conf_load_time()")
        for name, value in settings.items():
            self.sql(f"ALTER SYSTEM SET {name} = " + ("DEFAULT" if value is None else f"'{value}'"))
        self.sql("SELECT pg_reload_conf()")
        self.disconnect()
        wait_for(lambda: self.sql("SELECT pg_conf_load_time()") != before, "a reload")

    def wait_until_all_is_sent(self) -> None:
        """So that it does not depend on chance whether a failover loses the last commit."""
        ((position,),) = self.sql("SELECT pg_current_wal_flush_lsn()::text")
        behind = f"SELECT FROM pg_stat_replication WHERE (flush_lsn >= '{position}') IS NOT TRUE"
        wait_for(lambda: not self.sql(behind), "the standby to receive all WAL")

    def disconnect(self) -> None:
        self._thread.run(self._administrator.close())

    def wait_until_pooler_finds(self, state: str, role: str | None = None) -> None:
        name = f"{self.server.host}:{self.server.port}"

        def has_found() -> bool:
            (node,) = (node for node in self._herd.backends() if node.name == name)
            return node.state == state and role in (None, node.role)

        wait_for(has_found, f"the pooler to find {name} {role or state}")


class Standby:
    """What `herd_standby` gives."""

    def __init__(self, herd: DatabaseHerd, primary: Node, standby: Node) -> None:
        self._herd = herd
        self._primary = primary
        self._standby = standby
        self._lag_ms = 0
        self._is_following = True

    def dsn(self, user: str | None = None, *, direct: bool = False, scheme: str = "postgresql") -> str:
        """The test's database on the standby, through the pooler unless `direct`."""
        return self._herd.dsn(NAME, user, direct=direct, scheme=scheme)

    def params(self, user: str | None = None, *, direct: bool = False) -> dict[str, Any]:
        return self._herd.params(NAME, user, direct=direct)

    def set_lag(self, seconds: float) -> None:
        """Each commit from now on shows on the standby this much later. All earlier ones show at once."""
        if not seconds >= 0:
            raise ValueError(f"seconds must be at least 0, not {seconds}")
        if not self._is_following:
            raise PgherdError("the standby no longer follows the primary")
        self._primary.sql("CHECKPOINT")  # flushes commits that did not wait for that
        ((position,),) = self._primary.sql("SELECT pg_current_wal_flush_lsn()::text")
        self._delay_replay(0)
        has_replayed = f"SELECT WHERE pg_last_wal_replay_lsn() >= '{position}'"
        wait_for(lambda: bool(self._standby.sql(has_replayed)), "the standby to catch up")
        self._delay_replay(round(min(seconds * 1000, LONGEST_LAG_MS)))

    def catch_up(self) -> None:
        """Return when the standby shows all that has been committed. Later commits lag as before."""
        self.set_lag(self._lag_ms / 1000)

    def disconnect(self) -> None:
        """Catch up, and then receive nothing more: a failover loses what is committed after this."""
        if self._is_following:
            self.set_lag(0)
            self._is_following = False
            self._standby.set(primary_conninfo="")
            wait_for(lambda: not self._standby.sql("SELECT FROM pg_stat_wal_receiver"), "streaming to end")

    def _delay_replay(self, milliseconds: int) -> None:
        if milliseconds != self._lag_ms:
            self._standby.set(recovery_min_apply_delay=str(milliseconds))
            self._lag_ms = milliseconds


class Failover:
    """What `herd_failover` gives. Calling it does both steps."""

    def __init__(self, herd: DatabaseHerd, primary: Node, standby: Node) -> None:
        self._herd = herd
        self._primary = primary
        self._standby = standby
        self._has_crashed = self._is_promoted = False

    def __call__(self) -> None:
        self.crash_primary()
        self.promote_standby()

    def crash_primary(self) -> None:
        """Open transactions are cut off, and new ones wait in the pooler, up to `pool.failover_timeout`."""
        if not self._has_crashed:
            self._has_crashed = True
            self._primary.wait_until_all_is_sent()
            self._primary.server.crash()
        self._primary.wait_until_pooler_finds("down")

    def promote_standby(self) -> None:
        """Returns when the pooler sends all traffic there. A primary that is still up is replaced."""
        if not self._is_promoted:
            self._is_promoted = True
            if not self._has_crashed:
                self._primary.wait_until_all_is_sent()
            self._standby.sql("SELECT pg_promote(false)")
            # No standby is left, so its readers stay where they are.
            self._herd.configure(databases={NAME: {"target": "prefer-standby"}})
            self._standby.wait_until_pooler_finds("up", "primary")


@contextlib.contextmanager
def standby_for(herd: DatabaseHerd, template: Template) -> Iterator[tuple[Standby, Failover]]:
    """At the end the first server is the primary again, and the only one."""
    first = template.throwaway
    if first is None:
        raise PgherdError("only a throwaway PostgreSQL can be given a standby, and this one is not pgherd's")
    with contextlib.ExitStack() as undo:
        thread = LoopThread("pgherd-standby")
        undo.callback(thread.finish)
        primary = Node(first, herd, thread)
        undo.callback(primary.disconnect)
        primary.set(**PRIMARY_SETTINGS)
        undo.callback(primary.set, **dict.fromkeys(PRIMARY_SETTINGS))
        undo.callback(primary.disconnect)  # a restart may have cut it
        template.databases.settle()  # a clone that is half made must be neither copied nor lost in a crash
        second = undo.enter_context(Postgres(standby_of=first, settings=first.settings))
        standby = Node(second, herd, thread)
        undo.callback(standby.disconnect)

        undo.callback(herd.configure, backends=[template.backend_url], databases={NAME: None})
        undo.callback(first.start_up)
        herd.configure(
            backends=[template.backend_url, explicit_url(second)],
            databases={NAME: {"dbname": herd.database, "target": "standby"}},
            cluster={"check_interval": "50ms", "max_lag": 0},
        )
        wait_for(lambda: bool(standby.sql(IS_STREAMING)), "the standby to connect")
        primary.wait_until_pooler_finds("up", "primary")
        standby.wait_until_pooler_finds("up", "standby")
        yield Standby(herd, primary, standby), Failover(herd, primary, standby)
