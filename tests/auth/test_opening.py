"""What comes before authentication: requests, the start-up packet, the PROXY protocol."""

import socket
import struct

import pytest

from tests.support.logins import PASSWORD, Stranger, attempt, raw
from tests.support.messages import (
    CLOSED,
    GSS_REQUEST,
    PROTOCOL_3_0,
    PROTOCOL_3_2,
    SSL_REQUEST,
    cancel_request,
    frame,
    query,
    startup,
    terminated,
)
from tests.support.raw import scram_answer
from tests.support.waiting import wait_until

MECHANISM_ALONE = frame("p", terminated("SCRAM-SHA-256"), b"\xff" * 4)
BINARY_PROXY = b"\r\n\r\n\0\r\nQUIT\n"


def sasl(first, mechanism="SCRAM-SHA-256"):
    return frame("p", terminated(mechanism), len(first).to_bytes(4), first)


def test_requests_for_encryption_are_declined_and_the_login_goes_on(pooler, role):
    with raw(pooler, role, requests=[GSS_REQUEST, SSL_REQUEST]) as client:
        assert client.answers == b"NN"
        assert client.value("SELECT session_user") == role


@pytest.mark.parametrize(
    ("minor", "options", "answer"),
    [
        (0, {}, None),
        (2, {}, None),
        (1, {}, struct.pack("!II", PROTOCOL_3_0, 0)),
        (9999, {}, struct.pack("!II", PROTOCOL_3_2, 0)),
        (0, {"_pq_.a": "1", "_pq_.b": ""}, struct.pack("!II", PROTOCOL_3_0, 2) + b"_pq_.a\0_pq_.b\0"),
    ],
)
def test_protocol_version_is_negotiated(pooler, role, minor, options, answer):
    with raw(pooler, role, version=PROTOCOL_3_0 | minor, **options) as client:
        assert [reply.body for reply in client.greeting if reply.kind == "v"] == ([answer] if answer else [])
        assert (len(client.key) > 8) == (minor >= 2)
        assert client.value("SELECT 1") == "1"


@pytest.mark.parametrize(
    "parameters",
    [
        {"options": r"-c search_path=a,\ b  -cwork_mem=7MB --lock-timeout=5s -e"},
        {"work_mem": "5MB", "options": "-S 2048 -c lock_timeout=1s -c lock_timeout=2s"},
        {"options": "-c search_path=back\\\\slash\\", "replication": "off"},
        {"options": "-c work_mem"},
        {"options": "stray"},
        {"options": "-c user=postgres"},
        {"options": "--database=template1"},
        {"options": "-c replication=database"},
        {"options": "-c options=-cwork_mem=1MB"},
        {"replication": "perhaps"},
        {"USER": "postgres"},
        {"options": "-c Replication=database"},
        {"options": "-c =1"},
        {"sort_mem": "2048", "options": "-c seed=0.5"},
    ],
    ids=str,
)
def test_start_up_parameters_mean_what_they_do_to_postgresql(pooler, server, role, parameters):
    def outcome(target):
        names = ("search_path", "work_mem", "lock_timeout", "datestyle")
        with raw(target, role, **parameters) as client:
            settings = ", ".join(f"current_setting('{name}')" for name in names)
            return client.greeting.sqlstate or client.rows(f"SELECT session_user, {settings}")

    assert outcome(pooler) == outcome(server)


@pytest.mark.parametrize(
    "options",
    [
        "-fs -f i -fo -fb -ft -fn -fm -fhash",
        "-eS2048 -O",
        "-s",
        "-tpa -t planner -te",
        "-d 0",
        "-d3",
        "-EjbT -C x -D/tmp -r x -v 1 --",
        "-B 100",
        "-F",
        "-fx",
        "-f x",
        "-tp",
        "-x",
        "-S",
        "-",
        "-e -- -e",
        "--work-mem",
        "-ec work_mem",
    ],
)
def test_switches_in_options_mean_what_they_do_to_postgresql(shared_pooler, server, options):
    settings = """
        SELECT name, setting FROM pg_settings
        WHERE name ~ '^(enable_|log_.*_stats|log_statement|log_min_mes|debug_|work_mem|Date|allow_sys)'"""

    def outcome(target):
        with raw(target, server.user, server.password, options=options) as client:
            error = client.greeting.error
            return (error["C"], error["M"]) if error else client.rows(settings)

    assert outcome(shared_pooler) == outcome(server)


def test_long_names_are_cut_as_postgresql_cuts_them(pooler, make_role):
    name = make_role(name="n" * 63)
    assert attempt(pooler, name + "and more") == name


@pytest.mark.parametrize(
    ("packet", "sqlstate"),
    [
        (bytes(8), "08P01"),
        (b"\0\0\0\7abc", "08P01"),
        (b"\xff\xff\xff\xff", "08P01"),
        (b"GET / HTTP/1.1\r\n\r\n", "08P01"),
        ((10005).to_bytes(4), "08P01"),
        (frame("", PROTOCOL_3_0.to_bytes(4)), "08P01"),
        (frame("", PROTOCOL_3_0.to_bytes(4), b"user\0a"), "08P01"),
        (frame("", PROTOCOL_3_0.to_bytes(4), b"user\0a\0\0junk"), "08P01"),
        (startup({"database": "a"}), "28000"),
        (startup({"user": "a"}, 2 << 16), "0A000"),
        (startup({"user": "a"}, 4 << 16), "0A000"),
        (SSL_REQUEST + startup({"user": "a"}), "08P01"),
        (b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n", "08P01"),
    ],
    ids=repr,
)
def test_malformed_first_packet_closes_that_client_alone(shared_pooler, role, packet, sqlstate):
    with raw(shared_pooler, role) as bystander, Stranger(shared_pooler) as stranger:
        replies = stranger.ask(packet)
        assert (replies.kinds, replies.sqlstate) == ("E.", sqlstate)
        assert bystander.value("SELECT 1") == "1"


@pytest.mark.parametrize(
    "messages",
    [
        [query("SELECT 1")],
        [b"p\xff\xff\xff\xff"],
        [b"p\0\0\0\3"],
        [b"p\0\0\x10\0"],
        [frame("p")],
        [frame("p", terminated(PASSWORD))],
        [sasl(b"")],
        [MECHANISM_ALONE, frame("p")],
        [MECHANISM_ALONE, MECHANISM_ALONE],
        [MECHANISM_ALONE, frame("p", b"p=tls-server-end-point,,n=,r=a")],
        [sasl(b"n,,n=,r=a", "SCRAM-SHA-1")],
        [sasl(b"p=tls-server-end-point,,n=,r=a", "SCRAM-SHA-256-PLUS")],
        [sasl(b"p=tls-server-end-point,,n=,r=a")],
        [sasl(b"n,a=postgres,n=,r=a")],
        [sasl(b"n,,m=must,n=,r=a")],
        [sasl(b"n,,n=,r=")],
        [sasl(b"n,,n=,r=a\0b")],
        [sasl(b"n,,n=,r=a"), frame("p")],
        [sasl(b"n,,n=,r=a"), frame("p", b"c=biws,r=a,p=" + b"A" * 43 + b"=")],
        [sasl(b"n,,n=,r=a"), query("SELECT 1")],
    ],
    ids=repr,
)
def test_malformed_authentication_never_lets_a_client_in(shared_pooler, role, messages):
    with Stranger(shared_pooler) as stranger:
        replies = stranger.ask(startup({"user": role}), *messages)
    assert (replies.kinds, replies.sqlstate) == ("R" * len(messages) + "E.", "08P01")


def test_first_scram_message_may_follow_an_empty_challenge(pooler, server, role):
    for target in (server, pooler):
        with Stranger(target) as client:
            client.ask(startup({"user": role, "database": "postgres"}), until="R")
            assert client.ask(MECHANISM_ALONE, until="R")[0].body == (11).to_bytes(4)
            challenge = client.ask(frame("p", b"n,,n=,r=a"), until="R")[0].body[4:].decode()
            assert client.ask(frame("p", scram_answer(PASSWORD, "n=,r=a", challenge))).kinds.endswith("Z")
            assert client.value("SELECT session_user") == role


def test_packets_may_come_a_byte_at_a_time(pooler, role):
    with Stranger(pooler) as stranger:
        stranger.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in startup({"user": role}) + sasl(b"n,,n=,r=a"):
            stranger.send(bytes([byte]))
        assert stranger.read("R", 2)[1].body.startswith(b"\0\0\0\x0br=a")


@pytest.mark.parametrize("key_size", [0, 4, 32, 256, 257])
def test_cancel_with_an_unknown_key_is_closed_in_silence(shared_pooler, key_size):
    with Stranger(shared_pooler) as stranger:
        assert stranger.ask(cancel_request(b"\0\0\0\1" + bytes(key_size))) == [CLOSED]


def test_empty_connection_is_counted_and_not_logged(pooler, caplog):
    before = pooler.stats()
    Stranger(pooler).close()
    wait_until(lambda: (pooler.stats() - before).clients.empty_connections == 1)
    assert (pooler.stats() - before).clients.login_failures == 0
    assert not [record for record in caplog.records if record.name == "pgherd.worker"]


@pytest.mark.parametrize("database", ["pgherd", "pgbouncer"])
def test_reserved_database_admits_only_admin_users(pooler, role, database):
    assert "is reserved" in attempt(pooler, role, dbname=database)
    pooler.configure(admin={"users": [role]})
    with raw(pooler, role, database=database) as client:
        assert client.rows("SHOW VERSION")
    assert "password authentication failed" in attempt(pooler, role, "wrong", dbname=database)


@pytest.fixture
def behind_proxy(pooler, make_role):
    pooler.configure(auth={"method": "trust", "proxy_from": ["127.0.0.0/8"]})
    return startup({"user": make_role("IN ROLE by_trust"), "database": "postgres"})


@pytest.mark.parametrize(
    ("header", "address"),
    [
        (b"PROXY TCP4 198.51.100.7 127.0.0.1 4000 6432\r\n", "198.51.100.7"),
        (b"PROXY TCP6 2001:db8::7 ::1 4000 6432\r\n", "2001:db8::7"),
        (b"PROXY TCP6 ::ffff:198.51.100.8 ::1 4000 6432\r\n", "198.51.100.8"),
        (BINARY_PROXY + b"\x21\x11\0\x10" + bytes([198, 51, 100, 9]) + bytes(8) + b"\4\0\1x", "198.51.100.9"),
        (BINARY_PROXY + b"\x21\x21\0\x24" + b"\x20\1\x0d\xb8" + bytes(32), "2001:db8::"),
    ],
)
def test_trust_does_not_reach_a_remote_client_that_a_proxy_names(pooler, behind_proxy, header, address):
    with Stranger(pooler) as client:
        error = client.ask(header, behind_proxy).error
    assert error["C"] == "28000" and f'host "{address}"' in error["M"] and "auth.hba_file" in error["H"]


@pytest.mark.parametrize(
    ("header", "address"),
    [
        (b"PROXY TCP4 127.1.2.3 127.0.0.1 4000 6432\r\n", "127.1.2.3"),
        (b"PROXY UNKNOWN\r\n", "127.0.0.1"),
        (BINARY_PROXY + b"\x20\0\0\0", "127.0.0.1"),
    ],
)
def test_client_is_listed_under_the_address_that_the_proxy_gave(pooler, behind_proxy, header, address):
    wait_until(lambda: not pooler.clients())
    with Stranger(pooler) as client:
        assert client.ask(header, behind_proxy).kinds.endswith("Z")
        assert [listed.address for listed in pooler.clients()] == [address]


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"PROXY TCP4 127.0.0.1 127.0.0.1 1\r\n",
        b"PROXY TCP4 ::1 ::1 1 2\r\n",
        b"PROXY TCP4 127.0.0.1 127.0.0.1 65536 2\r\n",
        b"PROXY " + b"x" * 120,
        b"PROXY UNKNOWN\r\n" * 2,
        BINARY_PROXY + b"\x21\x11\0\4abcd",
        BINARY_PROXY + b"\x21\x11\xff\xff",
    ],
)
def test_listed_proxy_must_send_one_sound_header(pooler, behind_proxy, header):
    with Stranger(pooler) as client:
        assert client.ask(header, behind_proxy).sqlstate == "08P01"


def test_passthrough_asks_no_remote_client_for_a_password_in_clear(pooler, behind_proxy):
    pooler.configure(auth={"method": "passthrough"})
    with Stranger(pooler) as client:
        replies = client.ask(b"PROXY TCP4 198.51.100.7 127.0.0.1 4000 6432\r\n", behind_proxy)
    assert replies.kinds == "E." and "only over SSL or loopback" in replies.error["M"]
