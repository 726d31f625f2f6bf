"""The API's token lets no one in as a role whose password they do not know."""

import httpx
import pytest

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.logins import PASSWORD, attempt, raw, scram_secret
from tests.support.waiting import wait_until

WRONG = "password authentication failed"


@pytest.fixture(scope="module")
def shared_pooler(server, admin):
    settings = {"workers": {"max": 1}, "pool": {"mode": "transaction"}, "api": {"port": 0}}
    with Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd:
        yield herd


@pytest.fixture(scope="module")
def api(shared_pooler):
    headers = {"Authorization": f"Bearer {shared_pooler.api_token}"}
    with httpx.Client(base_url=shared_pooler.api_url, headers=headers, trust_env=False) as client:
        yield client


@pytest.fixture
def patch(api, pooler, monkeypatch):
    monkeypatch.setattr("pgherd.auth.rest_changes.WRONG_PASSWORD_SECONDS", 0)
    return lambda **sections: api.patch("/v1/config", json=sections)


def is_refused(reply, reason):
    return reply.status_code == 422 and reason in reply.json()["detail"]


@pytest.mark.parametrize("server_method", ["scram", "trust"])
@pytest.mark.parametrize("secret", ["chosen", scram_secret("chosen")], ids=["plain", "hashed"])
def test_a_password_must_be_the_roles_own(pooler, patch, make_role, server_method, secret):
    role = make_role(f"IN ROLE by_{server_method}")
    assert attempt(pooler, role) == role
    assert is_refused(patch(users={role: {"password": secret}}), "does not confirm")
    assert WRONG in attempt(pooler, role, "chosen")
    assert patch(users={role: {"password": PASSWORD}}).is_success


def test_a_login_is_the_proof_where_secrets_are_hidden(pooler, server, patch, make_role, role):
    trusted = make_role("IN ROLE by_trust")
    pooler.configure(backends=[server.dsn("postgres", make_role(), PASSWORD) + "?sslmode=disable"])
    assert is_refused(patch(users={role: {"password": "chosen"}}), "does not confirm")
    assert is_refused(patch(users={trusted: {"password": "chosen"}}), "does not confirm")
    assert patch(users={role: {"password": PASSWORD}}).is_success
    assert attempt(pooler, role) == role


def test_nothing_is_set_aside_for_a_role_that_is_created_later(pooler, server, patch, make_role):
    assert is_refused(patch(users={"later": {"password": "chosen"}}), "has no role 'later'")
    url = server.dsn("postgres", "later", "chosen") + "?sslmode=disable"
    assert is_refused(patch(databases={"other": {"backends": [url]}}), "has no role 'later'")
    assert patch(users={"limited": {"max_clients": 1}}).is_success
    pooler.configure(auth={"method": "trust"})
    assert is_refused(patch(users={"later": {"max_clients": 1}}), "has no role 'later'")
    pooler.configure(auth={"method": "scram-sha-256"})
    make_role("SUPERUSER IN ROLE by_trust", name="later")
    assert WRONG in attempt(pooler, "later", "chosen")


def test_an_admin_user_that_is_no_role_keeps_the_password_of_the_file(pooler, patch):
    pooler.configure(users={"operator": {"password": PASSWORD}}, admin={"users": ["operator"]})
    assert is_refused(patch(users={"operator": {"password": "chosen"}}), "has no role 'operator'")
    assert patch(users={"operator": {"max_clients": 1}}).is_success
    with raw(pooler, "operator", database="pgherd") as client:
        assert client.rows("SHOW VERSION")


def test_the_servers_own_hash_is_taken(patch, make_role):
    secret = scram_secret()
    assert patch(users={make_role(secret=secret): {"password": secret}}).is_success


def test_a_privileged_role_cannot_be_listed_without_its_password(patch, make_role, role):
    assert is_refused(patch(users={make_role("SUPERUSER"): {"max_clients": 1}}), "is a superuser")
    assert patch(users={role: {"max_clients": 1}}).is_success


@pytest.mark.parametrize("marking", ["", "&stored_secrets=off"])
def test_the_password_of_a_url_needs_proof_too(pooler, server, patch, role, marking):
    chosen, own = (
        f"{server.dsn('postgres', role, one)}?sslmode=disable{marking}" for one in ("chosen", PASSWORD)
    )
    assert is_refused(patch(backends=[chosen]), "does not confirm")
    assert is_refused(patch(databases={"postgres": {"backends": [chosen]}}), "does not confirm")
    assert patch(backends=[own]).is_success


def test_a_new_name_for_a_trusting_server_opens_nothing(pooler, server, patch, make_role):
    role = make_role("IN ROLE by_trust")
    url = f"postgresql://{role}:chosen@localhost:{server.port}?sslmode=disable"
    assert is_refused(patch(backends=[f"{url}&require_auth=none"]), "require_auth=none")
    assert patch(backends=[url]).is_success
    assert "it asks for no password" in attempt(pooler, role, "chosen")


def test_a_client_that_a_new_host_let_in_never_reaches_a_trusted_one(pooler, patch, role):
    assert attempt(pooler, role) == role
    with Postgres() as own:
        own.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{scram_secret('chosen')}'")
        assert patch(databases={"postgres": {"backends": [own.url]}}).is_success
        with raw(pooler, role, "chosen") as client:
            assert client.value("SHOW port") == str(own.port)
            assert patch(databases=None).is_success
            assert client.sql("SHOW port").sqlstate == "57P01"
    assert attempt(pooler, role) == role


def test_another_name_for_a_database_gets_round_no_rule(pooler, patch, write):
    pooler.configure(auth={"hba_file": write("hba", "host open all all trust", "host all all all md5")})
    assert is_refused(patch(databases={"open": {"dbname": "postgres"}}), "auth.hba_file")
    assert patch(databases={"other": {"dbname": "postgres"}}).is_success


def test_removing_a_user_says_how_it_can_still_log_in(pooler, patch, make_role, role, write, caplog):
    barred, filed = make_role("NOLOGIN"), make_role()
    users = {name: {"password": PASSWORD} for name in (role, barred, filed, "no_role")}
    pooler.configure(users=users, auth={"users_file": write("users", f'"{filed}" "{PASSWORD}"')})
    by_user = {warning.split("'")[1]: warning for warning in patch(users=None).json()["warnings"]}
    assert by_user.keys() == {role, filed}
    assert "can still log in with its password on the server, by a look-up" in by_user[role]
    assert "can still log in with its secret in auth.users_file" in by_user[filed]

    caplog.clear()
    write("users", "")
    wait_until(lambda: f"{filed!r} has been removed, but can still log in with its password" in caplog.text)

    pooler.configure(users=users, auth={"lookup": False, "users_file": None})
    assert patch(users=None).json()["warnings"] == []


def test_another_name_gets_round_no_pattern_and_no_query(pooler, patch, write):
    pooler.configure(auth={"hba_file": write("hba", "host /^op all all trust", "host all all all md5")})
    assert is_refused(patch(databases={"open": {"dbname": "postgres"}}), "auth.hba_file")
    pooler.configure(databases={"shop": {"auth_query": "SELECT $1, NULL"}})
    assert is_refused(patch(databases={"other": {"dbname": "shop"}}), "looked up in a way of its own")
    assert is_refused(patch(databases={"shop": {"dbname": "postgres"}}), "looked up in a way of its own")
    assert is_refused(patch(databases={"shop": None}), "over REST")
