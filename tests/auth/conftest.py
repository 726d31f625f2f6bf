"""One server with TLS, and one pooler that each test reconfigures."""

import itertools

import pytest
from psycopg import sql

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.certificates import Authority
from tests.support.logins import connect, scram_secret

# Members of by_METHOD must log in to the server that way; all others use SCRAM.
SERVER_RULES = [
    "hostnossl all +by_tls all reject",
    "hostssl all +by_plain all reject",
    "hostssl all +by_cert all cert",
    *(f"host all +by_{method} all {method}" for method in ("trust", "password", "md5")),
]

_serial = itertools.count(1)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"), "Test CA")


@pytest.fixture(scope="session")
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"), "Another CA")


@pytest.fixture(scope="session")
def tls(authority):
    """The pooler's `tls` section."""
    return authority.issue("pooler", "localhost", "127.0.0.1").as_pooler | {"ca_file": authority.file}


@pytest.fixture(scope="package")
def server(authority):
    identity = authority.issue("server", "localhost")
    files = {"root.crt": identity.cert.with_name(authority.file.rpartition("/")[2])}
    with Postgres(
        settings={"ssl_ca_file": "root.crt"}, hba=SERVER_RULES, tls=(identity.cert, identity.key), files=files
    ) as postgres:
        yield postgres


@pytest.fixture(scope="package")
def admin(server):
    """A superuser's direct connection."""
    with connect(server, server.user, server.password) as connection:
        for group in ("tls", "plain", "cert", "trust", "password", "md5", "scram"):
            connection.execute(f"CREATE ROLE by_{group}")
        yield connection


@pytest.fixture(scope="package")
def make_role(admin):
    def make(options="", *, name=None, secret=None):
        name = name or f"role_{next(_serial)}"
        statement = sql.SQL(
            f"CREATE ROLE {{}} {'' if 'NOLOGIN' in options else 'LOGIN'} PASSWORD {{}} {options}"
        )
        admin.execute(statement.format(sql.Identifier(name), secret or scram_secret()))
        return name

    return make


@pytest.fixture
def role(make_role):
    """A new role on the server, with a SCRAM secret of PASSWORD."""
    return make_role()


@pytest.fixture(scope="package")
def shared_pooler(server, admin):
    settings = {"workers": {"max": 2}, "pool": {"mode": "transaction", "failover_timeout": "100ms"}}
    with Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd:
        yield herd


@pytest.fixture
def pooler(shared_pooler):
    yield shared_pooler
    shared_pooler.reload()
    shared_pooler.reconnect()


@pytest.fixture
def write(tmp_path):
    """Write a file of lines, and return its path."""

    def write_lines(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return str(tmp_path / name)

    return write_lines
