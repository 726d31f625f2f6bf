"""A backend URL, in its environment, leads the workers and the supervisor where it leads psql."""

import asyncio
import shutil

import pytest
from cryptography import x509

from pgherd import Herd
from pgherd.cluster.node import Node
from pgherd.config import BackendUrl, validate
from pgherd.config.cluster import ClusterSettings
from pgherd.errors import SettingsError
from tests.support.clients import run_client
from tests.support.logins import PASSWORD, attempt
from tests.support.waiting import wait_until

SESSION = """
    SELECT concat_ws(' ', current_setting('work_mem'), current_setting('TimeZone'),
        current_setting('DateStyle'), current_setting('geqo'), ssl, client_dn)
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()"""


def by_psql(url, sql=SESSION):
    done = run_client("psql", "-XAtw", "-c", sql, url, check=False)
    return done.stdout.strip() if done.returncode == 0 else None


def by_check(url):
    async def check():
        node = Node(BackendUrl(url).backends[0], ClusterSettings())
        await node.check(stay_connected=False)
        return node.health.state == "up"

    return asyncio.run(check())


def by_worker(pooler, url, user):
    """The client's own driver would follow the environment too."""
    pooler.configure(backends=[url], users={user: {"password": PASSWORD}})
    pooler.reconnect()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PGSERVICE", "PGOPTIONS", "PGTZ", "PGDATESTYLE", "PGGEQO", "PGCHANNELBINDING"):
            patch.delenv(name, raising=False)
        outcome = attempt(pooler, user, sql=SESSION)
    return None if "connection failed" in outcome else outcome


@pytest.fixture(scope="module")
def user(make_role):
    return make_role()


@pytest.fixture(scope="module")
def files(server, authority, other_authority, user, tmp_path_factory):
    directory = tmp_path_factory.mktemp("libpq")
    served = x509.load_pem_x509_certificate((server.directory / "data/server.crt").read_bytes())
    own = authority.issue(user)
    for name, serial in (("revoking", served.serial_number), ("harmless", own.serial + 10_000)):
        (directory / name).mkdir()
        shutil.copy(authority.revoke(type(own)(own.cert, own.key, serial)), directory / name / "list.crl")
        (directory / name / f"{authority.name_hash}.r0").symlink_to("list.crl")
    (directory / "services").write_text(
        f"[other]\nsslmode=disable\n\n[db]\n# one\n  port={server.port}\nsslmode=require\n[last]\nport=1\n"
    )
    names = {"ca": authority.file, "other_ca": other_authority.file, "cert": own.cert, "key": own.key}
    return names | {"dir": directory, "port": server.port}


@pytest.mark.parametrize(
    ("place", "variables", "connects"),
    [
        ("localhost:{port}/postgres", "PGSSLMODE=verify-full PGSSLROOTCERT={ca}", True),
        ("127.0.0.1:{port}/postgres", "PGSSLMODE=verify-full PGSSLROOTCERT={ca}", False),
        ("localhost:{port}/postgres", "PGSSLMODE=require PGSSLROOTCERT={other_ca}", False),
        ("localhost:{port}/postgres", "PGSSLMODE=disable", True),
        ("localhost:{port}/postgres?sslmode=disable", "PGSSLMODE=verify-full", True),
        ("localhost:{port}/postgres", "PGREQUIRESSL=1 PGSSLROOTCERT={other_ca}", False),
        ("localhost:{port}/postgres", "PGSSLCERT={cert} PGSSLKEY={key}", True),
        ("localhost:{port}/postgres", "PGSSLMODE=disable PGCHANNELBINDING=require", False),
        *[
            ("localhost:{port}/postgres?sslmode=verify-ca", f"PGSSLROOTCERT={{ca}} {lists}", connects)
            for lists, connects in [
                ("PGSSLCRL={dir}/revoking/list.crl", False),
                ("PGSSLCRLDIR={dir}/revoking", False),
                ("PGSSLCRLDIR={dir}/harmless", True),
            ]
        ],
        ("", "PGHOST=localhost PGPORT={port} PGDATABASE=postgres", True),
        ("db.invalid/postgres", "PGHOSTADDR=127.0.0.1 PGPORT={port}", True),
        ("localhost:{port}/postgres", "PGOPTIONS=-S77 PGTZ=Asia/Tokyo PGDATESTYLE=German PGGEQO=off", True),
        ("localhost:{port}/postgres?options=-S88", "PGOPTIONS=-S77 PGTZ=default", True),
        ("localhost/postgres", "PGSERVICE=db PGSERVICEFILE={dir}/services PGSSLMODE=disable PGPORT=1", True),
    ],
)
def test_variables_are_honoured_and_the_url_wins(
    pooler, user, files, monkeypatch, place, variables, connects
):
    url = f"postgresql://{user}:{PASSWORD.replace(' ', '%20')}@{place.format(**files)}"
    with monkeypatch.context() as patch:
        for assignment in variables.format(**files).split():
            patch.setenv(*assignment.split("=", 1))
        expected = by_psql(url)
        assert (expected is not None) == by_check(url) == connects
        assert by_worker(pooler, url, user) == expected


@pytest.mark.python_only
@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PGSSLMODE", "verify"),
        ("PGSSLMODE", ""),
        ("PGPORT", "tcp://10.0.0.1:5432"),
        ("PGGSSENCMODE", "require"),
        ("PGSSLCERTMODE", "require"),
        ("PGSSLSNI", "0"),
        ("PGSSLMAXPROTOCOLVERSION", "TLSv1.2"),
        ("PGTARGETSESSIONATTRS", "standby"),
        ("PGREQUIREPEER", "postgres"),
        ("PGCLIENTENCODING", "auto"),
        ("PGSERVICE", "undefined"),
    ],
)
def test_a_variable_that_cannot_be_honoured_stops_the_start(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SettingsError, match=variable):
        Herd(backends=["postgresql://app@"])


@pytest.mark.python_only
def test_the_url_overrules_a_variable_that_cannot_be_honoured(monkeypatch):
    monkeypatch.setenv("PGGSSENCMODE", "require")
    assert validate({"backends": ["postgresql://app@db?gssencmode=disable"]}).all_backends()[0].host == "db"


@pytest.mark.python_only
def test_a_service_file_from_windows_reads_the_same(monkeypatch, tmp_path):
    (tmp_path / "services").write_bytes("[db] \r\n host = db \r\nport=7\r\n".encode("utf-8-sig"))
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGSERVICE", "db")
    assert BackendUrl("postgresql://").backends[0].name == "db:7"


@pytest.mark.python_only
@pytest.mark.parametrize(
    ("place", "lines"),
    [
        ("LocalHost:{port}/postgres", ["localhost:*:*:*:wrong", "LocalHost:*:*:*:{right}"]),
        ("localhost:{port}", ["*:*:postgres:*:wrong", "*:*:{user}:{user}:{right}"]),
        ("localhost:{port}/postgres", ["*:*:{user}:*:wrong", "*:{port}:postgres:*:{right}"]),
        ("/postgres?hostaddr=127.0.0.1&port={port}", ["localhost:*:*:*:wrong", "127.0.0.1:*:*:*:{right}"]),
    ],
)
def test_the_password_file_gives_the_line_that_psql_takes(server, user, monkeypatch, tmp_path, place, lines):
    names = {"port": server.port, "user": user, "right": PASSWORD}
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text("\n".join(lines).format(**names))
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    url = f"postgresql://{user}@{place.format(**names)}"
    complaint = run_client("psql", "-Xw", "-c", "", url, check=False).stderr
    assert complaint == "" or f'database "{user}" does not exist' in complaint
    assert by_check(url)


def test_options_of_the_url_reach_look_ups(pooler, server, user):
    query = "SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1 AND current_setting('a.b')::bool"
    pooler.configure(backends=[f"{server.url}?sslmode=disable&options=-c%20a.b%3Don"], auth={"query": query})
    assert attempt(pooler, user) == user


@pytest.fixture(scope="module")
def serve(server, admin, authority, user):
    def install(identity):
        shutil.copyfile(identity.cert, server.directory / "data/server.crt")
        shutil.copyfile(identity.key, server.directory / "data/server.key")
        loaded = attempt(server, user, sql="SELECT pg_conf_load_time()")
        admin.execute("SELECT pg_reload_conf()")
        wait_until(lambda: attempt(server, user, sql="SELECT pg_conf_load_time()") != loaded)

    yield install
    install(authority.issue("server", "localhost"))


@pytest.mark.parametrize(
    ("names", "accepted", "refused"),
    [
        (["127.0.0.1"], ["127.0.0.1"], ["127.0.0.2"]),
        (["127.0.0.1", "db.test"], ["127.0.0.1", "DB.test"], []),
        (["127.0.0.1", "127.0.0.2"], ["127.0.0.2", "127.2"], ["127.0.0.1"]),
        (
            ["db.test", "*.internal"],
            ["db.internal", "my_db.internal"],
            ["db.test", "a.b.internal", "internal"],
        ),
        (["my_db"], ["my_db"], ["my_db.test"]),
        (["x", "d*.test", x509.DNSName("127.0.0.1")], ["127.0.0.1"], ["db.test"]),
        (["db.test\0.x"], [], ["db.test"]),
    ],
    ids=repr,
)
def test_verify_full_takes_the_certificates_that_psql_takes(
    pooler, server, authority, user, serve, names, accepted, refused
):
    serve(authority.issue(*names))
    terms = f"hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={authority.file}"
    for host in accepted + refused:
        url = f"{server.dsn('postgres', user, PASSWORD)}?host={host}&{terms}"
        verdicts = [by_psql(url) is not None, by_check(url), by_worker(pooler, url, user) is not None]
        assert verdicts == [host in accepted] * 3, host
