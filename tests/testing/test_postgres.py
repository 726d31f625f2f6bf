import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from pgherd.testing.postgres import Postgres
from pgherd.testing.programs import PostgresError
from tests.support.processes import descendants, is_alive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only


def test_only_its_owner_can_get_in(postgres):
    assert postgres.directory.stat().st_mode & 0o077 == 0
    for host in (postgres.host, str(postgres.directory)):
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(postgres.dsn(password="guess"), host=host)


def test_data_and_port_survive_a_restart_and_a_standby_follows():
    with Postgres(settings={"cluster_name": "it's"}) as primary:
        primary.sql("CREATE TABLE kept AS SELECT 7 AS n")
        dsn = primary.dsn()
        primary.restart()
        with psycopg.connect(dsn) as connection:
            assert connection.execute("SELECT n, current_setting('cluster_name') FROM kept").fetchone() == (
                7,
                "it's",
            )
        with Postgres(standby_of=primary) as standby:
            assert standby.sql("SELECT n, pg_is_in_recovery() FROM kept") == [(7, True)]
        pid = primary.pid
    assert not is_alive(pid)
    assert not primary.directory.exists()


def test_a_failed_start_quotes_the_server_and_cleans_up():
    server = Postgres(settings={"no_such_setting": 1})
    children = descendants(os.getpid())
    with pytest.raises(PostgresError, match='unrecognized configuration parameter "no_such_setting"'):
        server.start()
    assert not server.directory.exists()
    assert not [
        pid for pid in descendants(os.getpid()) if pid not in children and "janitor" in command_of(pid)
    ]


def command_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_text() if is_alive(pid) else ""


def test_nothing_outlives_a_killed_owner():
    script = "from pgherd.testing.postgres import *; print(Postgres().start().directory, flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        directory = Path(owner.stdout.readline().decode().strip())
        assert (directory / "data").exists()
        family = descendants(owner.pid)
        owner.kill()
    wait_until(lambda: not directory.exists() and not any(map(is_alive, family)))
