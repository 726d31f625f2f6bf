"""Logins by psycopg's libpq with bearer tokens, which it gets from a hook as a program would give them."""

import ctypes
import re
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.directories import Issuer
from tests.support.logins import Stranger, attempt
from tests.support.messages import frame, startup, terminated

WRONG = "OAuth bearer authentication failed"
UNAVAILABLE = "a service that is needed is unavailable"


class BearerRequest(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_char_p) for name in ("discovery", "scope", "poll", "cleanup", "token"))


@pytest.fixture
def issuer(authority, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Issuer(authority.issue("issuer", "127.0.0.1")) as server:
        yield server


@pytest.fixture
def user(make_role):
    return make_role("IN ROLE by_trust")


@pytest.fixture
def use(pooler, issuer, authority, write):
    def configure(options="", **auth):
        rule = f'host all all all oauth issuer={issuer.url} scope="openid db" audience=pooler {options}'
        pooler.configure(auth={"hba_file": write("hba", rule), "ca_file": authority.file} | auth)

    configure()
    return configure


@pytest.fixture
def log_in(pooler, issuer, use):
    libpq = ctypes.CDLL(re.search(r"/\S*psycopg_binary\S*/libpq\S*", Path("/proc/self/maps").read_text())[0])

    def with_token(user, token):
        encoded, asked = token.encode(), []

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(BearerRequest))
        def hook(_kind, _connection, request):
            asked.append((request.contents.discovery.decode(), request.contents.scope))
            request.contents.token = encoded
            return 1

        libpq.PQsetAuthDataHook(hook)
        try:
            answer = attempt(pooler, user, oauth_issuer=issuer.url, oauth_client_id="tests")
        finally:
            libpq.PQsetAuthDataHook(None)
        assert asked == [(f"{issuer.url}/.well-known/openid-configuration", b"openid db")], answer
        return answer

    return with_token


def test_a_token_is_for_its_own_user(log_in, issuer, user, role):
    assert log_in(user, issuer.token(user)) == user
    assert (
        log_in(user, issuer.token(user, aud=["x", "pooler"], scope=None, scp=["db"], pad="x" * 40000)) == user
    )
    assert WRONG in log_in(role, issuer.token(user))
    assert issuer.requests == 2


def test_wrong_tokens(log_in, issuer, user, caplog):
    tokens = {
        "expired": issuer.token(user, exp=time.time() - 60),
        "everlasting": issuer.token(user, exp=None),
        "early": issuer.token(user, nbf=time.time() + 600),
        "another audience": issuer.token(user, aud="mail"),
        "no audience": issuer.token(user, aud=None),
        "another issuer": issuer.token(user, iss="https://other.example"),
        "another scope": issuer.token(user, scope="dbx"),
        "no one's": issuer.token(None),
        "another key": issuer.token(user, ec.generate_private_key(ec.SECP256R1())),
        "another kind of key": issuer.token(user, rsa.generate_private_key(65537, 2048), "RS256"),
        "a shared secret": issuer.token(user, "s" * 32, "HS256"),
        "unsigned": issuer.token(user, algorithm="none"),
        "opaque": "abcdef",
    }
    for name, token in tokens.items():
        assert WRONG in log_in(user, token), name
        assert token not in caplog.text


def test_a_map_leads_from_a_claim_to_a_role(log_in, use, issuer, user, write):
    use("claim=email map=staff", ident_file=write("ident", r"staff /^(.*)@example\.com$ \1"))
    assert log_in(user, issuer.token("17", email=f"{user}@example.com")) == user
    assert WRONG in log_in(user, issuer.token(user, email=f"{user}@example.org"))
    assert log_in(user, issuer.token("17", email=f"{user}@example.com", email_verified=True)) == user
    assert WRONG in log_in(user, issuer.token("18", email=f"{user}@example.com", email_verified=False))


def test_a_new_key_is_fetched_and_the_old_one_forgotten(log_in, issuer, user, monkeypatch):
    for name in ("REREAD_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(f"pgherd.auth.methods.issuer.{name}", 0)
    old = issuer.token(user)
    assert log_in(user, old) == user
    issuer.rotate("second")
    assert log_in(user, issuer.token(user)) == user
    assert WRONG in log_in(user, old)


def test_known_keys_outlast_an_outage(log_in, use, issuer, user, caplog):
    assert log_in(user, issuer.token(user)) == user
    issuer.is_down = True
    assert log_in(user, issuer.token(user)) == user
    use(cache_ttl=0)
    assert UNAVAILABLE in log_in(user, issuer.token(user))
    assert "gives status 503" in caplog.text


def test_an_issuer_must_show_who_it_is(log_in, use, issuer, user, other_authority):
    use(ca_file=other_authority.file)
    assert UNAVAILABLE in log_in(user, issuer.token(user))


@pytest.mark.parametrize("message", [b"", b"p=x,,\1auth=\1\1", b"n,,\1\1", b"n,,\1auth=\1auth=\1\1"])
def test_a_malformed_message(pooler, use, user, message):
    with Stranger(pooler) as client:
        client.ask(startup({"user": user}), until="R")
        assert (
            client.ask(frame("p", terminated("OAUTHBEARER"), len(message).to_bytes(4), message)).sqlstate
            == "28000"
        )
