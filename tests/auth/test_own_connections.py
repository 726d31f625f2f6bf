"""The supervisor's own connections, which read every user's secret, are as wary as the workers'."""

import base64
import contextlib
import datetime
import hashlib
import shutil

import asyncpg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

from pgherd.cluster.connect import connect_to
from pgherd.cluster.login_guard import TermsError
from pgherd.cluster.scram import channel_of
from pgherd.config import BackendUrl
from tests.auth.test_bad_servers import OK, READY, SCRAM, challenge
from tests.support.fake_server import VICTIM, FakeServer, request
from tests.support.logins import PASSWORD

pytestmark = pytest.mark.python_only


async def session_user(url, user, password=PASSWORD):
    backend = BackendUrl(url).backends[0]
    connection = await connect_to(
        backend, "127.0.0.1", dbname="postgres", user=user, password=password, purpose="test"
    )
    try:
        return await connection.fetchval("SELECT session_user")
    finally:
        await connection.close()


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ([SCRAM, OK + READY], "broke off"),
        ([SCRAM, request(3)], "broke off"),
        ([SCRAM, READY], "broke off"),
        ([SCRAM, challenge(), OK + READY], "broke off"),
        ([SCRAM, challenge(), request(12, b"v=" + base64.b64encode(bytes(32))) + OK + READY], "signature"),
        ([request(12)], "signature"),
        ([OK + request(3)], "after the login"),
        ([SCRAM, challenge(b"r=x%s,s=c2FsdA==,i=1")], "challenge"),
        ([SCRAM, challenge(b"r=%sx,s=c2FsdA==,i=999999999")], "too much work"),
    ],
)
async def test_server_must_prove_that_it_knows_the_secret(server, script, complaint):
    with contextlib.closing(FakeServer(server, script)) as fake:
        with pytest.raises(TermsError, match=complaint):
            await session_user(fake.url(), VICTIM)
        assert PASSWORD.encode() not in b"".join(fake.heard)


@pytest.mark.parametrize("binding", ["disable", "prefer", "require"])
async def test_scram_over_tls(server, make_role, binding):
    url = f"{server.url}?sslmode=require&channel_binding={binding}"
    role = make_role(secret="a\u00a0b")
    assert await session_user(url, role, "a\u00a0b") == role
    with pytest.raises(asyncpg.InvalidPasswordError):
        await session_user(url, role, "wrong")


async def test_required_channel_binding_is_not_done_without(server, role):
    with pytest.raises(TermsError, match="channel binding is required"):
        await session_user(f"{server.url}?sslmode=disable&channel_binding=require", role)


async def test_default_client_certificate_is_a_stored_secret(
    server, authority, make_role, tmp_path, monkeypatch
):
    role = make_role("IN ROLE by_cert")
    identity = authority.issue(role)
    (tmp_path / ".postgresql").mkdir()
    shutil.copy(identity.cert, tmp_path / ".postgresql/postgresql.crt")
    shutil.copy(identity.key, tmp_path / ".postgresql/postgresql.key")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert await session_user(f"{server.url}?sslmode=require", role) == role
    with pytest.raises(asyncpg.PostgresError, match="requires a valid client certificate"):
        await session_user(f"{server.url}?sslmode=require&stored_secrets=off", role)


def test_channel_is_hashed_as_the_certificate_is_signed():
    def certificate(key, algorithm, **options):
        name, day = x509.Name([]), datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day)
        return builder.sign(key, algorithm, **options).public_bytes(serialization.Encoding.DER)

    curve_key, rsa_key = ec.generate_private_key(ec.SECP256R1()), rsa.generate_private_key(65537, 1024)
    for algorithm in (hashes.SHA224(), hashes.SHA256(), hashes.SHA384(), hashes.SHA512()):
        pss = {"rsa_padding": padding.PSS(padding.MGF1(algorithm), 16)}
        for key, options in ((curve_key, {}), (rsa_key, {}), (rsa_key, pss)):
            der = certificate(key, algorithm, **options)
            assert channel_of(der) == hashlib.new(algorithm.name, der).digest()
    assert channel_of(certificate(ed25519.Ed25519PrivateKey.generate(), None)) == b""
