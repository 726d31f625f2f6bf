"""PostgreSQL's own programs work through the pooler."""

import pytest

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.clients import pgbench, pgbench_init, psql, run_client
from tests.support.messages import COPY_DONE
from tests.support.raw import RawClient

pytestmark = pytest.mark.pgherd(pool={"size": 4})

BALANCES = """SELECT
    (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
    (SELECT sum(bbalance) FROM pgbench_branches), sum(delta), count(*) FROM pgbench_history"""
SCHEMA = """
    CREATE TABLE notes (id serial PRIMARY KEY, body text);
    INSERT INTO notes (body) SELECT repeat('é', n) FROM generate_series(1, 500) n;
    CREATE TABLE replies (note int REFERENCES notes);
    CREATE FUNCTION enter() RETURNS void LANGUAGE sql SET work_mem = '5MB' AS 'SET app.a = 1';
    CREATE VIEW long_notes AS SELECT * FROM notes WHERE length(body) > 100;
    SELECT lo_from_bytea(4242, 'a large object');
"""


def test_psql_prints_the_same(herd):
    script = r"""
        \set QUIET off
        SET search_path = public, pg_temp;
        \d notes
        \encoding latin1
        \encoding
        \copy replies from stdin
1
\.
        \set FETCH_COUNT 7
        SELECT id FROM notes WHERE id < 20 ORDER BY id;
        SELECT 1 AS one, 'a' AS two \gdesc
        DELETE FROM replies;
        SELECT absent;
        \lo_export 4242 /dev/stdout
    """
    psql(herd.dsn(), SCHEMA)
    direct, pooled = (run_client("psql", "-X", herd.dsn(direct=way), input=script) for way in (True, False))
    assert "DELETE 1" in pooled.stdout
    assert (pooled.stdout, pooled.stderr) == (direct.stdout, direct.stderr)


def test_pgbench_balances_add_up(herd):
    pgbench_init(herd.dsn())
    done = 0
    for protocol in ("simple", "extended", "prepared"):
        # A thread each: pgbench blocks in Parse, and would wait for a server that it holds itself.
        options = ["-M", protocol, "-c", 8, "-j", 8, "-t", 20]
        done += pgbench(herd.dsn(), *options)
        assert pgbench(herd.dsn(), "-S", *options) == 160
    *sums, count = psql(herd.dsn(), BALANCES).split("|")
    assert len(set(sums)) == 1 and int(count) == done == 480


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_dump_restores(herd, database, tmp_path, mode):
    def plain_dump(dsn):
        lines = run_client("pg_dump", dsn).stdout.splitlines()
        return [line for line in lines if not line.startswith(("\\restrict", "\\unrestrict"))]  # random keys

    herd.configure(pool={"mode": mode, "size": 8})
    psql(herd.dsn(), SCHEMA)
    run_client("pg_dump", "-Fd", "-j2", "-f", tmp_path / "dump", herd.dsn())
    run_client("pg_restore", "--exit-on-error", "-j2", "-d", herd.dsn(database), tmp_path / "dump")
    assert plain_dump(herd.dsn(database)) == plain_dump(herd.dsn(direct=True))


def test_unix_sockets_and_ipv6_on_both_sides(postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")
    backend = f"postgresql://postgres:{postgres.password}@/?host={postgres.directory}&port={postgres.port}"
    with Herd(
        backends=[backend], listen={"host": ["127.0.0.1", "::1"], "socket_dir": str(directory)}
    ) as herd:
        for address in [("::1", herd.port), directory / f".s.PGSQL.{herd.port}"]:
            with RawClient(herd.dsn(), address=address) as client:
                assert client.rows("SELECT inet_client_addr()") == [(None,)]


def test_replication_passes_through_unpooled(tmp_path):
    with (
        Postgres(settings={"wal_level": "logical"}) as server,
        Herd(backends=[server.url], pool={"mode": "transaction", "size": 1}) as herd,
        RawClient(herd.dsn(), replication="database") as logical,
        RawClient(herd.dsn()) as client,
    ):
        client.rows("CREATE TABLE items (id int); CREATE PUBLICATION everything FOR ALL TABLES")
        logical.rows("CREATE_REPLICATION_SLOT slot TEMPORARY LOGICAL pgoutput")
        start = "START_REPLICATION SLOT slot LOGICAL 0/0 (proto_version '1', publication_names 'everything')"
        assert logical.sql(start, until="WE").kinds[-1] == "W"
        client.rows("INSERT INTO items VALUES (31337)")
        while b"31337" not in logical.read(until="d")[-1].body:
            pass
        assert logical.ask(COPY_DONE).kinds.endswith("CZ")

        client.rows("BEGIN")  # the pool's one connection is taken
        run_client("pg_basebackup", "-d", herd.dsn(), "-D", tmp_path / "copy", "-Ft", "-c", "fast", "-N")
        assert (tmp_path / "copy" / "pg_wal.tar").stat().st_size > 0
