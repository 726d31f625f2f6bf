"""TLS toward clients and toward servers."""

import hashlib
import os
import re
import shutil
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgherd import Herd
from pgherd.auth import lookup
from pgherd.errors import SettingsError
from tests.support.logins import PASSWORD, Stranger, attempt, connect, conninfo
from tests.support.messages import CLOSED, SSL_REQUEST, cancel_request, frame, query, startup, terminated
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

UNVERIFIED = "could not log in to server .* SSL error: .*certificate"
USES_TLS = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture
def context(authority):
    return ssl.create_default_context(cafile=authority.file)


@pytest.fixture
def trusted(pooler, tls, make_role):
    """The start-up packet of a user who needs no password."""
    pooler.configure(tls=tls, auth={"method": "trust"})
    return startup({"user": make_role("IN ROLE by_trust"), "database": "postgres"})


def secured(pooler, context):
    client = Stranger(pooler)
    client.send(SSL_REQUEST)
    assert client.stream.read(1) == b"S"
    try:
        client.start_tls(context)
    except OSError:
        client.close()
        raise
    return client


def is_sleeping(admin):
    return admin.execute("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone()[0]


@pytest.mark.parametrize(
    ("mode", "plain", "secure"),
    [("allow", None, None), ("require", "requires SSL", None), ("disable", None, "does not support SSL")],
)
def test_mode_says_who_may_connect(pooler, tls, role, mode, plain, secure):
    pooler.configure(tls=tls | {"mode": mode})
    assert (plain or role) in attempt(pooler, role)
    assert (secure or role) in attempt(pooler, role, sslmode="require", channel_binding="require")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_min_version_is_kept(pooler, trusted, context, version):
    context.maximum_version = version
    with secured(pooler, context) as client:
        assert client.ask(trusted).kinds.endswith("Z")
    pooler.configure(tls={"min_version": "1.3"})
    if version == ssl.TLSVersion.TLSv1_2:
        with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
            secured(pooler, context)


def test_direct_negotiation_needs_alpn(pooler, trusted, context):
    with Stranger(pooler) as client:
        client.start_tls(context)
        assert "without ALPN" in client.read().error["M"]
    context.set_alpn_protocols(["h2"])
    with Stranger(pooler) as client, pytest.raises(ssl.SSLError):
        client.start_tls(context)
    context.set_alpn_protocols(["h2", "postgresql"])
    with Stranger(pooler) as client:
        client.start_tls(context)
        assert client.ask(trusted).kinds.endswith("Z") and client.value("SELECT 1") == "1"


def test_plain_bytes_after_the_request_are_refused(pooler, trusted):
    with Stranger(pooler) as client:
        assert "unencrypted data" in client.ask(SSL_REQUEST + trusted).error["M"]
    with Stranger(pooler) as client:
        client.send(SSL_REQUEST)
        assert client.stream.read(1) == b"S"
        client.send(trusted)
        wait_until(lambda: pooler.stats().clients.total == 0)


def test_stripped_offer_of_channel_binding_is_noticed(pooler, tls, role, context):
    pooler.configure(tls=tls)
    with secured(pooler, context) as client:
        first = frame("p", terminated("SCRAM-SHA-256"), (9).to_bytes(4), b"y,,n=,r=a")
        assert "channel binding negotiation error" in client.ask(startup({"user": role}), first).error["M"]


def test_proof_bound_to_another_certificate_is_refused(pooler, tls, role, context):
    pooler.configure(tls=tls)
    first = b"p=tls-server-end-point,,n=,r=a"
    with secured(pooler, context) as client:
        opening = frame("p", terminated("SCRAM-SHA-256-PLUS"), len(first).to_bytes(4), first)
        nonce = client.ask(startup({"user": role}), opening, until="R", count=2)[1].body[4:].split(b",")[0]
        final = b"c=cD10bHMtc2VydmVyLWVuZC1wb2ludCws" + b"A" * 43 + b"=," + nonce + b",p=" + b"A" * 43 + b"="
        assert "channel binding check failed" in client.ask(frame("p", final)).error["M"]


def test_client_certificate_must_be_valid_and_name_the_user(
    pooler, tls, authority, other_authority, make_role
):
    role = make_role("IN ROLE by_trust")
    revoked = authority.issue(role)
    pooler.configure(tls=tls | {"crl_file": authority.revoke(revoked)}, auth={"method": "cert"})

    def outcome(identity):
        return attempt(pooler, role, "", sslmode="require", **identity.as_client)

    assert outcome(authority.issue(role)) == role
    assert "certificate authentication failed" in outcome(authority.issue("another"))
    assert "certificate authentication failed" in outcome(authority.issue(role + "\0x"))
    for bad in (authority.issue(role, expired=True), revoked, other_authority.issue(role)):
        assert "connection failed" in outcome(bad)
    assert "requires a valid client certificate" in attempt(pooler, role, sslmode="require")
    assert "requires a valid client certificate" in attempt(pooler, role)


def test_certificate_does_not_admit_a_superuser_while_look_ups_are_refused(
    pooler, tls, authority, make_role, monkeypatch
):
    role = make_role("SUPERUSER IN ROLE by_trust")
    identity = authority.issue(role).as_client
    pooler.configure(tls=tls, auth={"method": "cert"})
    monkeypatch.setattr(lookup, "MAX_WAITING_NEW_NAMES", 0)
    assert "could not look up" in attempt(pooler, role, "", sslmode="require", **identity)
    pooler.configure(users={role: {}})
    assert attempt(pooler, role, "", sslmode="require", **identity) == role


def test_rule_can_ask_for_a_certificate_and_a_password(pooler, tls, authority, role, write):
    pooler.configure(tls=tls, auth={"hba_file": write("hba", "hostssl all all all md5 clientcert=verify-ca")})
    anyone = authority.issue("anyone").as_client | {"sslmode": "require"}
    assert attempt(pooler, role, **anyone) == role
    assert "password authentication failed" in attempt(pooler, role, "wrong", **anyone)
    assert "requires a valid client certificate" in attempt(pooler, role, sslmode="require")


def test_new_certificate_is_served_and_old_clients_stay(pooler, authority, role, tmp_path, caplog):
    def install(identity, *parts):
        for part in parts:
            shutil.copy(getattr(identity, part), tmp_path / part)

    def verified():
        return attempt(pooler, role, sslmode="verify-full", sslrootcert=authority.file)

    install(authority.issue("pooler", "127.0.0.1", expired=True), "cert", "key")
    pooler.configure(tls={"cert_file": str(tmp_path / "cert"), "key_file": str(tmp_path / "key")})
    assert "certificate verify failed" in verified()
    with connect(pooler, role, sslmode="require") as old:
        renewed = authority.issue("pooler", "127.0.0.1")
        install(renewed, "cert")
        wait_until(lambda: "key values mismatch" in caplog.text)
        assert attempt(pooler, role, sslmode="require") == role
        install(renewed, "key")
        wait_until(lambda: verified() == role)
        assert old.execute("SELECT 1").fetchone() == (1,)


def test_own_connections_keep_the_old_pair_until_both_files_are_replaced(
    server, authority, role, make_role, tmp_path, caplog
):
    owner = make_role("SUPERUSER IN ROLE by_cert")
    first, strangers = authority.issue(owner), authority.issue("stranger")
    cert, key = shutil.copy(first.cert, tmp_path / "cert"), shutil.copy(first.key, tmp_path / "key")
    terms = f"sslmode=verify-ca&sslrootcert={authority.file}&sslcert={cert}&sslkey={key}"
    url = f"{server.dsn('postgres', owner, PASSWORD)}?{terms}"
    with Herd(backends=[url], workers={"max": 1}, cluster={"check_interval": "20ms"}) as herd:
        shutil.copy(strangers.cert, cert)
        wait_until(lambda: "what was read before stays in force" in caplog.text)
        herd.reconnect()
        assert attempt(herd, role) == role
        assert "refuses to be checked" not in caplog.text
        shutil.copy(strangers.key, key)
        wait_until(lambda: "certificate authentication failed" in caplog.text)


def test_encrypted_key_needs_its_pass_phrase(pooler, authority, role):
    files = authority.issue("pooler", pass_phrase="phrase").as_pooler
    with pytest.raises(SettingsError, match="pass phrase"):
        pooler.configure(tls=files)
    pooler.configure(tls=files | {"key_password": "phrase"})
    assert attempt(pooler, role, sslmode="require") == role


def test_records_toward_clients_are_at_most_8_kb(pooler, trusted, context):
    with secured(pooler, context) as client:
        client.ask(trusted)
        client.send(query("SELECT repeat('x', 100000)"))
        sizes = []
        while sum(sizes) < 100000:
            sizes.append(len(client.socket.recv(65536)))  # one record each
    assert max(sizes) == 8192


async def test_large_messages_pass_both_ways_through_tls_on_both_sides(pooler, server, tls, role):
    pooler.configure(tls=tls, backends=[f"{server.url}?sslmode=require"])
    value = hashlib.shake_128().digest(4_000_000)
    async with await psycopg.AsyncConnection.connect(conninfo(pooler, role, sslmode="require")) as connection:
        cursor = await connection.execute(f"SELECT %b, ({USES_TLS})", [value], binary=True)
        assert await cursor.fetchone() == (value, True)


def test_reply_reaches_a_client_that_half_closes_without_close_notify(pooler, trusted, context):
    with secured(pooler, context) as client:
        client.ask(trusted)
        client.send(query("SELECT 'heard' FROM pg_sleep(0.2)"), frame("X"))
        socket.socket.shutdown(client.socket, socket.SHUT_WR)  # SSLSocket's own would drop the session
        assert client.read().kinds == "TDCZ"


def test_records_that_came_together_are_all_read_without_another_event(pooler, trusted, context):
    """Many records come in one write, so OpenSSL holds the later ones when the socket is empty."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = context.wrap_bio(incoming, outgoing, server_hostname="localhost")
    with Stranger(pooler) as client:

        def complete(operation):
            while True:
                try:
                    return operation()
                except ssl.SSLWantReadError:
                    client.socket.sendall(outgoing.read())
                    incoming.write(client.socket.recv(65536) or pytest.fail("the pooler hung up"))

        client.send(SSL_REQUEST)
        assert client.socket.recv(1) == b"S"
        complete(session.do_handshake)
        for message in (trusted, *(query(f"SELECT 'reply {n}.' /* {' ' * 700} */") for n in range(20))):
            session.write(message)
        replies = b""
        while b"reply 19." not in replies:
            replies += complete(session.read)
    assert re.findall(rb"reply (\d+)\.", replies) == [b"%d" % n for n in range(20)]


def test_failed_session_leaves_no_error_for_the_next_one(server, tls, role, context):
    """OpenSSL has one queue of errors for the whole worker."""
    with (
        Herd(backends=[f"{server.url}?sslmode=require"], tls=tls, workers={"max": 1}) as herd,
        connect(herd, role, sslmode="require") as bystander,
    ):
        for after_handshake in (False, True):
            with secured(herd, context) if after_handshake else Stranger(herd) as broken:
                os.write(broken.socket.fileno(), b"\x16\x03\x03\x00\x20" + bytes(32))
                wait_until(lambda: herd.stats().clients.total == 1)
            assert bystander.execute("SELECT length(%s)", ["x" * 100000]).fetchone() == (100000,)


def test_pooler_ends_a_session_with_close_notify(pooler, trusted, context):
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    with secured(pooler, context) as client:
        client.ask(trusted)
        client.socket.suppress_ragged_eofs = False
        client.send(frame("X"))
        assert client.socket.recv(1) == b""


def test_cancel_goes_over_tls_on_both_sides(pooler, server, admin, trusted, context):
    pooler.configure(backends=[f"{server.url}?sslmode=require"], tls={"mode": "require"})
    with secured(pooler, context) as client:
        client.ask(trusted)
        client.send(query("SELECT pg_sleep(30)"))
        wait_until(lambda: is_sleeping(admin))
        with secured(pooler, context) as canceller:
            assert canceller.ask(cancel_request(client.key)) == [CLOSED]
        assert client.read().sqlstate == "57014"


@pytest.mark.parametrize("sslmode", ["disable", "allow", "prefer", "require"])
@pytest.mark.parametrize("accepts", ["scram", "tls", "plain"])
def test_sslmode_means_what_it_does_in_libpq(pooler, server, make_role, sslmode, accepts):
    role = make_role(f"IN ROLE by_{accepts}")
    pooler.configure(backends=[f"{server.url}?sslmode={sslmode}"])
    direct, pooled = attempt(server, role, sql=USES_TLS, sslmode=sslmode), attempt(pooler, role, sql=USES_TLS)
    assert pooled == direct if isinstance(direct, bool) else "pg_hba.conf rejects" in pooled


@pytest.fixture
def reach(pooler, server, role):
    """Give the server other terms. The node stays in use, so it is a worker that meets them."""

    def outcome(user=role, **terms):
        query = "&".join(f"{name}={value}" for name, value in ({"hostaddr": server.host} | terms).items())
        pooler.configure(backends=[f"{server.url}?{query}"], users={user: {"password": PASSWORD}})
        pooler.reconnect()
        return attempt(pooler, user, sql=USES_TLS)

    return outcome


def test_server_certificate_is_verified(reach, authority, other_authority):
    ours = {"sslrootcert": authority.file}
    assert reach(sslmode="verify-full", host="localhost", channel_binding="require", **ours) is True
    assert reach(sslmode="verify-ca", host="elsewhere.invalid", **ours) is True
    for host in ("elsewhere.invalid", "127.0.0.1"):
        assert "certificate does not match host name" in reach(sslmode="verify-full", host=host, **ours)
    for sslmode in ("require", "verify-ca"):
        assert re.search(UNVERIFIED, reach(sslmode=sslmode, sslrootcert=other_authority.file))
    assert re.search(UNVERIFIED, reach(sslrootcert="system", host="localhost"))


def test_password_goes_in_clear_off_loopback_only_to_a_verified_server(reach, authority, make_role):
    role = make_role("IN ROLE by_password")
    # Linux takes 0.0.0.0 to this machine, and it is no loopback address.
    remote = {"hostaddr": "0.0.0.0", "host": "localhost"}
    assert "has not shown who it is" in reach(role, sslmode="require", **remote)
    assert reach(role, sslmode="verify-full", sslrootcert=authority.file, **remote) is True


def test_expired_server_certificate_passes_only_unverified(reach, server, admin, authority, role):
    def serve(identity, outcome):
        shutil.copyfile(identity.cert, server.directory / "data/server.crt")
        shutil.copyfile(identity.key, server.directory / "data/server.key")
        admin.execute("SELECT pg_reload_conf()")
        wait_until(lambda: outcome in attempt(server, role, sslmode="verify-ca", sslrootcert=authority.file))

    try:
        serve(authority.issue("server", "localhost", expired=True), "certificate verify failed")
        assert "SSL error: certificate has expired" in reach(sslmode="verify-ca", sslrootcert=authority.file)
        assert reach(sslmode="require") is True
    finally:
        serve(authority.issue("server", "localhost"), role)


def test_server_can_be_reached_by_direct_negotiation(pooler, server, tls, role):
    """PostgreSQL takes it from version 17 on, so the server here is another pooler."""
    pooler.configure(tls=tls | {"mode": "require"})
    terms = "sslmode=require&sslnegotiation=direct&channel_binding=require"
    url = f"postgresql://{server.user}:{server.password}@127.0.0.1:{pooler.port}?{terms}"
    with Herd(backends=[url], workers={"max": 1}) as outer:
        assert attempt(outer, role) == role


def test_client_certificate_is_shown_to_the_server(reach, authority, make_role):
    role = make_role("IN ROLE by_cert")
    assert "requires a valid client certificate" in reach(role, sslmode="require")
    identity = authority.issue(role, pass_phrase="phrase")
    assert reach(role, sslmode="require", sslpassword="phrase", **identity.as_client) is True


@pytest.mark.parametrize(
    ("server_method", "terms", "error"),
    [
        ("md5", {"require_auth": "scram-sha-256"}, None),
        ("trust", {"require_auth": "scram-sha-256"}, "require_auth"),
        ("password", {"require_auth": "!password"}, "require_auth"),
        ("trust", {"channel_binding": "require"}, "channel binding is required"),
        ("password", {"channel_binding": "require"}, "channel binding is required"),
    ],
)
def test_server_cannot_choose_a_weaker_method_than_the_url_allows(
    reach, make_role, server_method, terms, error
):
    outcome = reach(make_role(f"IN ROLE by_{server_method}"), sslmode="require", **terms)
    assert outcome is True if error is None else error in outcome


def test_one_client_workers_share_tls_connections_without_new_logins(server, role):
    settings = {"workers": {"max": 12, "clients_per_worker": 1}, "pool": {"mode": "transaction", "size": 3}}
    with Herd(backends=[f"{server.url}?sslmode=require"], **settings) as herd:

        def work(number):
            with connect(herd, role) as connection:
                rows = [connection.execute(f"SELECT {number}, {turn}").fetchone() for turn in range(30)]
            return rows == [(number, turn) for turn in range(30)]

        with ThreadPoolExecutor(10) as threads:
            assert all(threads.map(work, range(10)))
        assert herd.stats().servers.logins < 30


def test_a_worker_that_keeps_borrowing_a_tls_connection_opens_its_own(server, make_role):
    role = make_role("IN ROLE by_trust")
    with (
        Herd(
            backends=[f"{server.url}?sslmode=require"],
            auth={"method": "trust"},
            users={role: {"password": PASSWORD}},
            workers={"max": 2, "clients_per_worker": 1},
            pool={"mode": "transaction", "size": 1},
        ) as herd,
        RawClient(herd.dsn(database="postgres", user=role)) as lender,
        RawClient(herd.dsn(database="postgres", user=role)) as borrower,
    ):
        lender.rows("SELECT 1")
        borrower.rows("SELECT 1")
        assert (herd.stats().servers.handovers, herd.stats().servers.logins) == (1, 1)
        for _ in range(201):
            borrower.rows("SELECT 1")
        assert herd.stats().servers.logins == 2
        assert not any(each.relayed for each in herd.servers())
