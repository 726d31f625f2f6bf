"""The supervisor's own connections, and name resolution."""

import asyncio
import socket
import threading

import pytest

from pgherd.cli.check_connect import try_backends
from pgherd.cluster.connect import FAILURES, connect_to, describe
from pgherd.cluster.login_guard import TermsError
from pgherd.cluster.node import Node
from pgherd.cluster.resolver import Resolver
from pgherd.config import BackendUrl, validate
from pgherd.config.cluster import ClusterSettings
from pgherd.errors import PgherdError
from pgherd.testing.postgres import Postgres
from tests.support.certificates import Authority
from tests.support.logins import md5_secret
from tests.support.processes import free_port

pytestmark = pytest.mark.python_only


def node_of(url, **settings):
    return Node(BackendUrl(url).backends[0], ClusterSettings(**settings))


async def checked(url, **settings):
    node = node_of(url, **settings)
    await node.check(stay_connected=False)
    return node


@pytest.fixture
def names(monkeypatch):
    """Stands in for the name server: a name's addresses, or an Event for a look-up that hangs."""
    table, real = {}, socket.getaddrinfo

    def getaddrinfo(host, port, *arguments, **options):
        if not host.endswith(".test"):
            return real(host, port, *arguments, **options)
        if isinstance(table.get(host), threading.Event):
            table[host].wait()
        if not isinstance(table.get(host), list):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, 0)) for address in table[host]]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return table


async def test_a_check_needs_no_privilege(postgres):
    postgres.sql("CREATE ROLE checker LOGIN PASSWORD 'secret'")
    node = await checked(postgres.dsn(user="checker", password="secret"))
    facts = node.health.facts
    assert (node.health.state, facts.in_recovery, facts.timeline) == ("up", False, 1)
    assert facts.system_id == postgres.sql("SELECT system_identifier FROM pg_control_system()")[0][0]
    assert facts.max_connections == 300 - 3


async def test_a_unix_socket_is_checked(postgres):
    url = f"postgresql://postgres:{postgres.password}@/?host={postgres.directory}&port={postgres.port}"
    assert (await checked(url)).health.state == "up"


async def test_a_wrong_password_is_not_taken_for_a_dead_server(postgres):
    node = await checked(postgres.dsn(password="wrong"))
    assert (node.health.state, node.has_bad_credentials) == ("unchecked", True)
    assert "password authentication failed" in node.trouble


async def test_a_closed_port_is_one_line(caplog):
    port = free_port()
    await checked(f"postgresql://127.0.0.1:{port}")
    assert caplog.messages == [f"backend 127.0.0.1:{port} cannot be reached: connection refused"]


async def test_a_silent_server_is_down_after_the_time_limit():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        node = await checked(f"postgresql://127.0.0.1:{silent.getsockname()[1]}", check_timeout="50ms")
    assert (node.health.state, node.trouble) == ("down", "no answer within 0.05 s")


async def test_the_lasting_connection_leaves_the_urls_database_free(postgres, database):
    node = node_of(postgres.dsn(database))
    await node.check(stay_connected=True)
    try:
        postgres.sql(f"DROP DATABASE {database}")
        postgres.sql(f"CREATE DATABASE {database}")
        ended = (
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'pgherd check'"
        )
        assert postgres.sql(ended)
        await node.check(stay_connected=True)
        assert node.health.state == "up"
    finally:
        node.close()


async def test_the_address_that_answers_comes_first(postgres, names):
    names["db.test"] = ["127.0.0.2", "127.0.0.1"]
    node = await checked(postgres.url.replace("127.0.0.1", "db.test"))
    assert (node.health.state, node.addresses) == ("up", ["127.0.0.1", "127.0.0.2"])


async def test_a_name_that_moves_is_followed(postgres, names):
    names["db.test"] = ["127.0.0.2"]
    node = await checked(postgres.url.replace("127.0.0.1", "db.test"))
    assert node.health.state == "down"
    names["db.test"] = ["127.0.0.1"]
    await node.check(stay_connected=False)
    assert (node.health.state, node.addresses) == ("up", ["127.0.0.1"])
    assert node.abort_before_ns == node.moved_ns > 0


async def test_the_last_good_address_outlasts_the_name_server(names):
    resolver = Resolver("db.test")
    names["db.test"] = ["127.0.0.1"]
    await resolver.refresh(5)
    hanging = names["db.test"] = threading.Event()
    await resolver.refresh(0.01)
    assert (resolver.addresses, resolver.trouble) == (
        ("127.0.0.1",),
        "the name db.test was not resolved within 0.01 s",
    )
    hanging.set()
    await resolver.refresh(5)
    assert resolver.addresses == ("127.0.0.1",) and "not known" in resolver.trouble


@pytest.mark.parametrize(
    ("query", "complaint"),
    [("sslmode=require", "does not offer TLS"), ("require_auth=md5", "require_auth forbids")],
)
async def test_the_urls_terms_bind_the_check_too(postgres, query, complaint):
    node = await checked(f"{postgres.url}?{query}")
    assert node.health.state == "unchecked" and complaint in node.trouble


async def test_no_password_goes_in_clear_to_another_host(monkeypatch):
    received = asyncio.get_running_loop().create_future()

    async def ask_for_password(reader, writer):
        await reader.readexactly(int.from_bytes(await reader.readexactly(4)) - 4)
        writer.write(b"R\0\0\0\x08\0\0\0\x03")
        try:
            received.set_result(await reader.read())
        except ConnectionResetError:
            received.set_result(b"")
        writer.close()

    monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
    async with await asyncio.start_server(ask_for_password, "127.0.0.1", 0) as server:
        url = BackendUrl(f"postgresql://127.0.0.1:{server.sockets[0].getsockname()[1]}?sslmode=disable")
        with pytest.raises(FAILURES) as failure:
            await connect_to(
                url.backends[0], "127.0.0.1", dbname="x", user="x", password="secret", purpose="test"
            )
        assert await received == b""
    assert failure.type is TermsError and "in clear" in describe(failure.value)


async def test_a_certificate_is_verified_against_the_name_and_not_the_address(names, tmp_path):
    authority = Authority(tmp_path, "authority")
    identity = authority.issue("server", "db.test")
    names["db.test"] = names["other.test"] = ["127.0.0.1"]
    with Postgres(tls=(identity.cert, identity.key), hba=["hostnossl all all all reject"]) as server:
        for host, query, state in [
            ("db.test", f"sslmode=verify-full&sslrootcert={authority.file}", "up"),
            ("other.test", f"sslmode=verify-full&sslrootcert={authority.file}", "unchecked"),
            ("other.test", f"sslmode=verify-ca&sslrootcert={authority.file}", "up"),
            ("db.test", "sslmode=allow", "up"),
            ("db.test", "sslmode=disable", "unchecked"),
        ]:
            node = await checked(f"{server.url.replace('127.0.0.1', host)}?{query}")
            assert node.health.state == state, (host, query, node.trouble)


def test_a_check_logs_in_with_a_listed_md5_hash(postgres):
    secret = md5_secret("hashed", "secret")
    postgres.sql(f"CREATE ROLE hashed LOGIN PASSWORD '{secret}' IN ROLE md5_logins")
    url = f"postgresql://hashed@127.0.0.1:{postgres.port}"
    try_backends(validate({"backends": [url], "users": {"hashed": {"password": secret}}}))
    with pytest.raises(PgherdError, match="for whom pgherd has no password"):
        try_backends(validate({"backends": [url]}))
