"""Logins by psql, with tickets from a real KDC."""

import os
import shutil
import subprocess

import pytest

from pgherd.testing.programs import program
from tests.support.directories import Kdc
from tests.support.logins import Stranger, conninfo
from tests.support.messages import frame, startup

WRONG = "GSSAPI authentication failed"


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    with Kdc(tmp_path_factory.mktemp("kdc")) as server:
        yield server


@pytest.fixture
def user(make_role):
    return make_role("IN ROLE by_trust")


@pytest.fixture
def use(pooler, kdc, write, tmp_path, monkeypatch):
    monkeypatch.setenv("KRB5_CONFIG", kdc.environment["KRB5_CONFIG"])
    monkeypatch.setenv("KRB5RCACHEDIR", str(tmp_path))

    def configure(options, keytab=kdc.keytab):
        files = {
            "hba_file": write("hba", f"host all all all gss {options}"),
            "ident_file": write("ident", r"staff /^(.*)@EXAMPLE\.COM$ \1"),
        }
        pooler.configure(auth=files | {"keytab_file": keytab})

    return configure


def psql(pooler, user, environment):
    target = conninfo(pooler, user, "", host="localhost", hostaddr="127.0.0.1", gssencmode="prefer")
    command = [program("psql"), "-XAtwc", "SELECT session_user", target]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return (done.stdout or done.stderr).strip()


@pytest.mark.parametrize("options", ["map=staff", "include_realm=0 krb_realm=EXAMPLE.COM"])
def test_a_ticket_is_for_its_own_user(pooler, kdc, use, user, role, options):
    use(options)
    ticket = kdc.log_in(user)
    assert psql(pooler, user, ticket) == user
    assert WRONG in psql(pooler, role, ticket)


@pytest.mark.parametrize("options", ["", "include_realm=0 krb_realm=OTHER.COM"])
def test_the_realm_counts(pooler, kdc, use, user, options):
    use(options)
    assert WRONG in psql(pooler, user, kdc.log_in(user))


def test_a_ticket_for_other_keys_is_refused(pooler, kdc, use, user, tmp_path):
    kdc.add("postgres/elsewhere", keytab := str(tmp_path / "keytab"))
    use("map=staff", keytab)
    assert WRONG in psql(pooler, user, kdc.log_in(user))


@pytest.mark.parametrize(
    ("message", "sqlstate"),
    [
        (frame("p", b"x" * 60000), "28000"),
        (frame("p") + frame("p", b"x"), "28000"),
        (b"p" + (70000).to_bytes(4), "08P01"),
    ],
    ids=["nonsense", "empty", "too long"],
)
def test_a_token_that_is_no_ticket(pooler, use, user, message, sqlstate):
    use("map=staff")
    with Stranger(pooler) as client:
        client.ask(startup({"user": user}), until="R")
        assert client.ask(message).sqlstate == sqlstate


def test_a_keytab_that_has_gone(pooler, kdc, use, user, tmp_path, caplog):
    use("map=staff", keytab := shutil.copy(kdc.keytab, str(tmp_path / "keytab")))
    os.remove(keytab)
    assert "a service that is needed is unavailable" in psql(pooler, user, kdc.log_in(user))
    assert "auth.keytab_file cannot be used" in caplog.text


def test_only_a_client_with_no_ticket_yet_needs_the_kdc(pooler, use, user, role, tmp_path_factory):
    with Kdc(tmp_path_factory.mktemp("kdc")) as own:
        use("map=staff", own.keytab)
        known, new = own.log_in(user), own.log_in(role)
        assert psql(pooler, user, known) == user
    assert psql(pooler, user, known) == user
    assert "Cannot contact any KDC" in psql(pooler, role, new)
