"""A server that lies or babbles fails that one login, and learns no password."""

import base64
import contextlib

import psycopg
import pytest

from tests.support.fake_server import VICTIM, FakeServer, error, request
from tests.support.logins import PASSWORD, attempt, connect, scram_secret
from tests.support.messages import frame, terminated
from tests.support.processes import free_port
from tests.support.waiting import wait_until

OK = request(0)
READY = frame("Z", b"I")
SCRAM = request(10, terminated("SCRAM-SHA-256", ""))


def challenge(text=b"r=%sx,s=c2FsdA==,i=1"):
    return lambda first: request(11, text % first.rpartition(b"r=")[2])


@pytest.fixture
def fake(pooler, server):
    with contextlib.closing(FakeServer(server)) as peer:
        pooler.configure(backends=[peer.url()], users={VICTIM: {"password": PASSWORD}})
        yield peer


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ([b"HTTP/1.1 400 Bad Request\r\n"], "malformed message"),
        ([b"R\0\0\0\3"], "malformed message"),
        ([READY], "malformed message"),
        ([frame("E")], "malformed message"),
        ([frame("E", b"SFATAL\0Mno code\0\0")], "malformed message"),
        ([OK + frame("S", b"name") + READY], "malformed message"),
        ([OK + frame("K", b"abc") + READY], "malformed message"),
        ([OK + frame("Z", b"T")], "malformed message"),
        ([OK + frame("S", terminated("a", "b" * 30000)) * 10 + READY], "malformed message"),
        ([frame("R")], "not supported"),
        ([request(7)], "not supported"),
        ([request(10, terminated("OAUTHBEARER", ""))], "mechanisms"),
        ([request(12, b"v=")], "signature"),
        ([SCRAM, OK + READY], "broke off"),
        ([SCRAM, request(3)], "broke off"),
        ([SCRAM, challenge(), OK + READY], "broke off"),
        ([SCRAM, challenge(), request(12, b"v=" + base64.b64encode(bytes(32))) + OK + READY], "signature"),
        ([SCRAM, challenge(b"r=x%s,s=c2FsdA==,i=1")], "challenge"),
        ([SCRAM, challenge(b"r=%sx,s=,i=1")], "challenge"),
        ([SCRAM, challenge(b"r=%sx,s=c2FsdA==,i=0")], "challenge"),
        ([SCRAM, challenge(b"r=%sx,s=c2FsdA==,i=4294967297")], "challenge"),
        ([error("28000", "go away")], "go away"),
    ],
)
def test_bad_reply_fails_that_login_alone(pooler, fake, role, script, complaint):
    fake.script = script
    assert complaint in attempt(pooler, VICTIM)
    assert PASSWORD.encode() not in b"".join(fake.heard)
    assert attempt(pooler, role) == role
    assert pooler.stats().workers.crashed == 0


def test_silent_server_is_given_up(pooler, fake):
    fake.script = [b""]
    pooler.configure(
        backends=[fake.url("sslmode=disable&connect_timeout=0.3")], pool={"failover_timeout": 0.5}
    )
    assert "timeout expired" in attempt(pooler, VICTIM)


def test_plain_bytes_after_the_answer_to_an_ssl_request_are_refused(pooler, fake):
    pooler.configure(backends=[fake.url("sslmode=prefer")], cluster={"check_interval": "1min"})
    fake.tls_answer = b"S" + OK + READY
    assert "unencrypted data" in attempt(pooler, VICTIM)


@pytest.mark.parametrize(("terms", "is_sent"), [("", False), ("&require_auth=password,scram-sha-256", True)])
def test_password_goes_in_clear_off_loopback_only_if_the_url_asks(pooler, fake, terms, is_sent):
    fake.script = [request(3), error("28P01", "no")]
    # Linux takes 0.0.0.0 to this machine, and it is no loopback address.
    pooler.configure(backends=[fake.url("sslmode=disable" + terms, host="0.0.0.0")])
    assert ("FATAL:  no" if is_sent else "has not shown who it is") in attempt(pooler, VICTIM)
    wait_until(lambda: fake.heard)
    assert (PASSWORD.encode() in b"".join(fake.heard)) == is_sent


def test_host_name_is_sent_even_when_nothing_is_verified(pooler, fake):
    fake.tls_answer = b"S"
    pooler.configure(backends=[fake.url("sslmode=prefer&hostaddr=127.0.0.1", host="named.invalid")])
    fake.script = [error("28000", "and then in plain")]
    assert "and then in plain" in attempt(pooler, VICTIM)
    hellos = [packet for packet in fake.heard if packet.startswith(b"\x16")]
    assert hellos and all(b"named.invalid" in hello for hello in hellos)


def test_backend_without_stored_secrets_is_given_none(pooler, fake):
    fake.script = [request(3)]
    pooler.configure(backends=[fake.url("sslmode=disable&stored_secrets=off")])
    assert "no stored password" in attempt(pooler, VICTIM)
    pooler.configure(auth={"method": "passthrough"})
    assert "no stored password" in attempt(pooler, VICTIM)
    assert PASSWORD.encode() not in b"".join(fake.heard)


@pytest.mark.parametrize("has_trusted_peer", [False, True])
def test_backend_without_stored_secrets_is_given_no_proof_of_one(pooler, server, fake, has_trusted_peer):
    """It could hand the real server's challenge on, and log in there with the answer."""
    secret = scram_secret()
    salt = secret.partition(":")[2].partition("$")[0]
    fake.script = [SCRAM, challenge(b"r=%sx,s=" + salt.encode() + b",i=8"), error("28P01", "proof taken")]
    peers = [f"postgresql://postgres@127.0.0.1:{free_port()}"] if has_trusted_peer else []
    pooler.configure(
        backends=[fake.url("sslmode=disable&stored_secrets=off"), *peers],
        users={VICTIM: {"password": secret}},
        pool={"failover_timeout": "5s"},
    )
    assert "no stored password" in attempt(pooler, VICTIM)
    assert b",p=" not in b"".join(fake.heard)


def test_keys_do_not_follow_a_database_to_a_backend_without_stored_secrets(pooler, server, role):
    with connect(pooler, role) as client:
        url = f"{server.url}?sslmode=disable&stored_secrets=off".replace("127.0.0.1", "localhost")
        pooler.configure(databases={"postgres": {"backends": [url]}})
        with pytest.raises(psycopg.Error, match="no stored password"):
            client.execute("SELECT 1")
