"""Pools reconnect when a change on the server leaves their sessions out of date, and only then."""

import logging

import pytest

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.raw import RawClient
from tests.support.waiting import wait_for_checks, wait_until

PID = "SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()"
OFTEN = {"check_interval": "10ms"}


@pytest.fixture
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
def watched(postgres, database):
    """A pooler that checks often, for a role of the same name as `database`, which it calls "alias"."""
    postgres.sql(f"CREATE ROLE {database} LOGIN PASSWORD 'secret'")
    settings = {"pool": {"mode": "transaction"}, "workers": {"max": 1}, "cluster": {"check_interval": "10ms"}}
    with Herd(backends=[postgres.url], databases={"alias": {"dbname": database}}, **settings) as herd:
        yield herd
    postgres.sql(f"DROP ROLE {database}")


def test_new_defaults_of_a_role_or_database_reach_its_pools_and_no_others(watched, postgres, database):
    def ask(name, user, password, sql):
        with RawClient(f"postgresql://{user}:{password}@127.0.0.1:{watched.port}/{name}") as client:
            return client.parameters["TimeZone"], client.value(sql)

    def zones():
        return set(ask("alias", database, "secret", "SHOW TimeZone"))

    def bystander():
        return ask("template1", postgres.user, postgres.password, PID)

    usual, undisturbed = zones(), bystander()
    for change, expected in [
        ("DATABASE {0} SET TimeZone = 'Asia/Tokyo'", {"Asia/Tokyo"}),
        ("ROLE {0} SET TimeZone = 'Asia/Dubai'", {"Asia/Dubai"}),
        ("ROLE {0} IN DATABASE {0} SET TimeZone = 'Asia/Seoul'", {"Asia/Seoul"}),
        ("ROLE {0} IN DATABASE {0} RESET ALL; ALTER ROLE {0} RESET ALL", {"Asia/Tokyo"}),
        ("DATABASE {0} RESET TimeZone", usual),
    ]:
        postgres.sql(f"DO $$BEGIN ALTER {change.format(database)}; END$$")
        wait_until(lambda expected=expected: zones() == expected, change)

    for change in [
        "CREATE ROLE passer_by",
        "ALTER ROLE passer_by IN DATABASE template1 SET work_mem = 999",
        f"ALTER ROLE {postgres.user} IN DATABASE {database} SET work_mem = 999",
        "DROP ROLE passer_by",
    ]:
        postgres.sql(change)
        wait_for_checks(watched)
    assert bystander() == undisturbed


def test_the_greeting_follows_a_reload_of_the_server():
    def reload(name, value):
        server.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        server.sql("SELECT pg_reload_conf()")

    def greeting():
        with RawClient(herd.dsn("template1")) as newcomer:
            return newcomer.parameters

    settings = {"pool": {"mode": "transaction"}, "workers": {"max": 1}, "cluster": {"check_interval": "10ms"}}
    with (
        Postgres() as server,
        Herd(backends=[server.url], **settings) as herd,
        RawClient(herd.dsn("template1")) as early,
    ):
        pid = early.value("SELECT pg_backend_pid()")
        server.sql("ALTER DATABASE postgres SET IntervalStyle = sql_standard")  # where the checks run
        wait_for_checks(herd)
        reload("work_mem", "9MB")
        wait_until(lambda: early.value("SHOW work_mem") == "9MB")
        wait_for_checks(herd)
        assert early.value("SELECT pg_backend_pid()") == pid

        for name, value in [
            ("TimeZone", "Asia/Tokyo"),
            ("DateStyle", "German, DMY"),
            ("IntervalStyle", "iso_8601"),
            ("standard_conforming_strings", "off"),
            ("application_name", "unnamed"),
        ]:
            reload(name, value)
            wait_until(lambda name=name, value=value: greeting()[name] == value, name)


def test_a_server_that_withholds_its_defaults_is_checked_all_the_same(server):
    server.sql("CREATE ROLE humble LOGIN PASSWORD 'secret'")
    server.sql("REVOKE SELECT ON pg_db_role_setting FROM PUBLIC")
    url = server.dsn(user="humble", password="secret")
    with Herd(backends=[url], workers={"max": 1}, cluster={"check_interval": "10ms"}) as herd:
        wait_for_checks(herd)
        assert herd.backends()[0].state == "up"
    assert server.log().count("permission denied for table pg_db_role_setting") == 1


def test_a_renewal_spares_other_users_and_a_hold_after_a_write(watched, postgres, database):
    postgres.sql("CREATE SEQUENCE ids", database=database)
    watched.configure(pool={"hold_after_write": True})
    with (
        RawClient(f"postgresql://{database}:secret@127.0.0.1:{watched.port}/alias") as other,
        RawClient(watched.dsn("alias")) as writer,
    ):
        others_server = other.value(PID)
        writer.rows("SELECT nextval('ids')")
        postgres.sql(f"ALTER ROLE {postgres.user} IN DATABASE {database} SET work_mem = 999")
        wait_for_checks(watched)
        assert writer.value("SELECT lastval()") == "1"
        assert writer.value("SHOW work_mem") == "999kB"
        assert other.value(PID) == others_server


def test_a_role_that_is_made_again_while_a_standby_lags_is_renewed_there_twice(server, caplog):
    def role_id():
        with RawClient(f"postgresql://app:secret@127.0.0.1:{herd.port}/postgres") as client:
            return client.value("SELECT current_user::text::regrole::oid")

    caplog.set_level(logging.INFO)
    server.sql("CREATE ROLE app LOGIN PASSWORD 'secret'")
    [(secret,)] = server.sql("SELECT rolpassword FROM pg_authid WHERE rolname = 'app'")
    settings = {"databases": {"postgres": {"target": "standby"}}, "auth": {"cache_ttl": 0}, "cluster": OFTEN}
    with (
        Postgres(standby_of=server) as standby,
        Herd(backends=[standby.url, server.url], workers={"max": 1}, **settings) as herd,
    ):
        first = role_id()
        standby.sql("SELECT pg_wal_replay_pause()")
        wait_until(lambda: standby.sql("SELECT pg_get_wal_replay_pause_state()")[0][0] == "paused")
        server.sql(f"DO $$BEGIN DROP ROLE app; CREATE ROLE app LOGIN PASSWORD '{secret}'; END$$")
        for _ in range(4):
            assert role_id() == first
            wait_for_checks(herd)
        standby.sql("SELECT pg_wal_replay_resume()")
        wait_until(lambda: caplog.text.count("after a change on the server") >= 2)
        wait_for_checks(herd)
        assert role_id() != first
    assert caplog.text.count("after a change on the server") == 2


@pytest.mark.parametrize(("databases", "cache_ttl"), [(["postgres", "reads"], 0), (["reads"], "1min")])
def test_a_role_that_is_made_again_gets_no_former_session_on_a_standby_that_cannot_be_asked(
    server, databases, cache_ttl
):
    def user_of(database):
        with RawClient(f"postgresql://app:secret@127.0.0.1:{herd.port}/{database}") as client:
            return client.value("SELECT current_user")

    server.sql("CREATE ROLE app LOGIN PASSWORD 'secret'")
    [(secret,)] = server.sql("SELECT rolpassword FROM pg_authid WHERE rolname = 'app'")
    server.sql(
        "CREATE OR REPLACE FUNCTION pg_catalog.pg_conf_load_time() RETURNS timestamptz"
        " AS $$ SELECT to_timestamp(1 / (NOT pg_is_in_recovery())::int) $$ LANGUAGE sql"
    )
    reads = {"dbname": "postgres", "target": "standby"}
    settings = {"databases": {"reads": reads}, "auth": {"cache_ttl": cache_ttl}}
    with (
        Postgres(standby_of=server) as standby,
        Herd(backends=[server.url, standby.url], workers={"max": 1}, cluster=OFTEN, **settings) as herd,
    ):
        assert set(map(user_of, databases)) == {"app"}
        wait_for_checks(herd)
        server.sql(
            f"DO $$BEGIN ALTER ROLE app RENAME TO former; CREATE ROLE app LOGIN PASSWORD '{secret}'; END$$"
        )
        wait_until(lambda: standby.sql("SELECT FROM pg_roles WHERE rolname = 'former'"))
        wait_for_checks(herd)
        assert set(map(user_of, databases)) == {"app"}


def test_checks_that_cannot_look_for_changes_say_so_once(server, caplog):
    server.sql(
        "CREATE OR REPLACE FUNCTION pg_catalog.pg_conf_load_time() RETURNS timestamptz"
        " AS $$ SELECT to_timestamp(1 / 0) $$ LANGUAGE sql"
    )
    with Herd(backends=[server.url], workers={"max": 1}, cluster=OFTEN) as herd:
        for _ in range(3):
            wait_for_checks(herd)
        assert herd.backends()[0].state == "up"
    assert caplog.text.count("cannot be asked about changed defaults") == 1
