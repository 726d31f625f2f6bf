"""What shuts a role out of PostgreSQL shuts it out of a warm pool too, however it logs in."""

import getpass
import time

import pytest

from tests.support.logins import PASSWORD, attempt, raw, scram_secret
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_for_checks, wait_until

RULE = "must be listed in [users] or named by a rule"
BARS = [
    "ALTER ROLE {role} NOLOGIN",
    "ALTER ROLE {role} VALID UNTIL '2001-01-01'",
    "ALTER ROLE {role} CONNECTION LIMIT 0",
    "REVOKE by_scram FROM {role}",
    "DROP ROLE {role}",
    "ALTER DATABASE guarded ALLOW_CONNECTIONS false",
    "ALTER DATABASE guarded CONNECTION LIMIT 0",
    "UPDATE pg_database SET datconnlimit = -2 WHERE datname = 'guarded'",
]


def verdict(target, user, password=PASSWORD, database="guarded"):
    with raw(target, user, password, database) as client:
        return [client.greeting.error.get(field) for field in "SCMDH"]


@pytest.fixture(scope="module")
def lasting_database(admin):
    admin.execute("CREATE DATABASE guarded")
    admin.execute("REVOKE CONNECT ON DATABASE guarded FROM PUBLIC")
    admin.execute("GRANT CONNECT ON DATABASE guarded TO by_scram, by_trust")


@pytest.fixture
def member(lasting_database, admin, make_role):
    """A role that may connect to the database "guarded"."""
    yield make_role("IN ROLE by_scram")
    admin.execute("UPDATE pg_database SET datconnlimit = -1, datallowconn = true WHERE datname = 'guarded'")


@pytest.mark.parametrize(
    ("way", "bar"),
    [
        *((way, bar) for way in ("found", "listed") for bar in BARS),
        ("found", "ALTER ROLE {role} PASSWORD NULL"),
    ],
)
def test_new_logins_get_the_servers_error_and_old_clients_stay(pooler, server, admin, member, way, bar):
    listed = {"users": {member: {"password": PASSWORD}}} if way == "listed" else {}
    pooler.configure(auth={"cache_ttl": "20ms", "lookup": way == "found"}, **listed)
    with raw(pooler, member, database="guarded") as old:
        old.rows("BEGIN")
        admin.execute(bar.format(role=member))
        expected = verdict(server, member)
        assert expected[0] == "FATAL"
        wait_until(lambda: verdict(pooler, member) == expected)
        assert old.value("SELECT 1") == "1"


def test_it_takes_under_five_seconds_whatever_is_cached(pooler, admin, member, make_role, write):
    listed, passed, expired = (make_role("IN ROLE by_scram") for _ in range(3))
    trusted = make_role("IN ROLE by_trust")
    rules = [f"host all {trusted} all trust", f"host all {passed},{expired} all passthrough"]
    auth = {"cache_ttl": "1h", "hba_file": write("hba", *rules, "host all all all scram-sha-256")}
    pooler.configure(auth=auth, users={listed: {"password": PASSWORD}})
    changes = dict.fromkeys([member, listed, passed], "ALTER ROLE {} CONNECTION LIMIT 0")
    changes |= {expired: "ALTER ROLE {} VALID UNTIL '2001-01-01'", trusted: "DROP ROLE {}"}
    for role, change in changes.items():
        assert attempt(pooler, role, dbname="guarded") == role
        admin.execute(change.format(role))
    began = time.monotonic()
    errors = ["too many connections for role"] * 3 + ["password authentication failed", "does not exist"]
    for role, error in zip(changes, errors, strict=True):
        wait_until(lambda role=role, error=error: error in attempt(pooler, role, dbname="guarded"))
    assert time.monotonic() - began < 5


def test_a_bar_that_is_lifted_is_lifted_at_once(pooler, admin, member):
    pooler.configure(auth={"cache_ttl": "1h"})
    admin.execute("ALTER DATABASE guarded ALLOW_CONNECTIONS false")
    assert verdict(pooler, member)[1] == "55000"
    admin.execute("ALTER DATABASE guarded ALLOW_CONNECTIONS true")
    assert attempt(pooler, member, dbname="guarded") == member


def test_limits_of_0_spare_a_superuser(pooler, server, admin, member):
    admin.execute("ALTER DATABASE guarded CONNECTION LIMIT 0")
    assert attempt(pooler, server.user, server.password, dbname="guarded") == server.user


@pytest.fixture
def log_in(pooler, tls, authority, write, tmp_path_factory):
    """By a method, under a rule for `names`."""
    directory = str(tmp_path_factory.mktemp("s"))

    def outcome(method, role, names="all", **auth):
        rule = f"local all {names} peer" if method == "peer" else f"hostssl all {names} all {method}"
        pooler.configure(
            tls=tls,
            listen={"socket_dir": directory},
            auth=auth | {"hba_file": write(f"{method}-{names}", rule)},
        )
        options = {"host": directory} if method == "peer" else {"sslmode": "require"}
        return attempt(pooler, role, **options, **authority.issue(role).as_client)

    return outcome


@pytest.mark.parametrize("options", ["SUPERUSER", "REPLICATION", "IN ROLE postgres"])
@pytest.mark.parametrize("method", ["scram-sha-256", "cert", "trust", "passthrough"])
def test_a_privileged_role_must_be_listed_or_named_by_a_rule(
    pooler, admin, make_role, log_in, method, options
):
    role, has_password = make_role(options), method in ("scram-sha-256", "passthrough")
    if not has_password:
        admin.execute(f"GRANT by_trust TO {role}")
    refusal = log_in(method, role, lookup=method == "scram-sha-256")
    assert ("password authentication failed" if method == "scram-sha-256" else RULE) in refusal
    assert log_in(method, role, names=role) == role
    pooler.configure(users={role: {}})
    assert log_in(method, role) == role


def test_peer_lets_no_superuser_in_with_look_ups_off(pooler, server, admin, make_role, log_in):
    me, owner = getpass.getuser(), make_role()
    pooler.configure(backends=[server.dsn("postgres", owner, PASSWORD) + "?sslmode=disable"])
    if me == server.user:
        assert RULE in log_in("peer", me, lookup=False)
        return
    admin.execute(f'DROP ROLE IF EXISTS "{me}"')
    make_role("SUPERUSER", name=me)
    try:
        assert RULE in log_in("peer", me, lookup=False)
    finally:
        admin.execute(f'DROP ROLE "{me}"')


def test_while_the_catalog_cannot_be_read_no_superuser_gets_in(pooler, server, make_role, role, log_in):
    chief = make_role("SUPERUSER")
    pooler.configure(backends=[server.dsn("postgres", "nobody", "wrong") + "?sslmode=disable"])
    assert "could not look up" in log_in("cert", chief, lookup=False)
    assert RULE in log_in("passthrough", chief)
    assert log_in("passthrough", role) == role


NAMES = {
    "LATIN1": "müller".encode("latin-1"),
    "GBK": "乗用户".encode("gbk"),
    "EUC_JP": "利用者".encode("euc_jp"),
}


@pytest.mark.parametrize("encoding", NAMES)
def test_names_in_other_encodings_log_in_as_they_do_directly(pooler, server, admin, encoding):
    name = NAMES[encoding]
    admin.execute("CREATE DATABASE bytes TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'")

    def run(statement):
        with RawClient(server.dsn("bytes")) as client:
            assert not client.ask(query(statement.replace(b"NAME", b'"%b"' % name))).error

    def session(target):
        dsn = f"postgresql://x:{PASSWORD}@127.0.0.1:{target.port}"
        with RawClient(dsn, user=name, database=name, application_name=name) as client:
            return client.greeting.sqlstate or client.rows(
                "SELECT md5(session_user), current_setting('work_mem')"
            )

    run(b"CREATE ROLE NAME LOGIN PASSWORD '%b'" % scram_secret().encode())
    run(b"CREATE DATABASE NAME TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'")
    try:
        pooler.configure(auth={"cache_ttl": 0}, cluster={"check_interval": "10ms"})
        assert session(pooler) == session(server) != "28P01"
        assert name.decode(errors="backslashreplace") in [pool.user for pool in pooler.pools()]
        wait_for_checks(pooler)
        run(b"ALTER ROLE NAME SET work_mem = '77kB'")
        wait_until(lambda: session(pooler) == session(server))
        pooler.configure(
            auth={"query": "SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1; -- mine"}
        )
        assert session(pooler) == session(server)
        run(b"ALTER ROLE NAME NOLOGIN")
        assert session(pooler) == session(server) == "28000"
    finally:
        run(b"DROP DATABASE NAME WITH (FORCE)")
        run(b"DROP ROLE NAME")
        admin.execute("DROP DATABASE bytes WITH (FORCE)")
