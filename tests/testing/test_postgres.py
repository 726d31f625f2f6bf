import os
from pathlib import Path

import psycopg
import pytest

from pgherd.testing.postgres import Postgres
from pgherd.testing.programs import PostgresError
from tests.support.processes import descendants, is_alive
from tests.testing.servers import started_from_cache

pytestmark = pytest.mark.python_only


def test_only_its_owner_can_get_in(postgres):
    assert postgres.directory.stat().st_mode & 0o077 == 0
    for host in (postgres.host, str(postgres.directory)):
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(postgres.dsn(password="guess"), host=host)


def test_data_and_port_survive_a_restart():
    with started_from_cache(Postgres(settings={"cluster_name": "it's"})) as primary:
        primary.sql("CREATE TABLE kept AS SELECT 7 AS n")
        dsn = primary.dsn()
        primary.restart()
        with psycopg.connect(dsn) as connection:
            assert connection.execute("SELECT n, current_setting('cluster_name') FROM kept").fetchone() == (
                7,
                "it's",
            )
        pid = primary.pid
    assert not is_alive(pid)
    assert not primary.directory.exists()


def test_a_failed_start_quotes_the_server_and_cleans_up():
    server = Postgres(settings={"no_such_setting": 1})
    children = descendants(os.getpid())
    with pytest.raises(PostgresError, match='unrecognized configuration parameter "no_such_setting"'):
        started_from_cache(server).__enter__()
    assert not server.directory.exists()
    assert not [
        pid for pid in descendants(os.getpid()) if pid not in children and "janitor" in command_of(pid)
    ]


def command_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_text() if is_alive(pid) else ""
