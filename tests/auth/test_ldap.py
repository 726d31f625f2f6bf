"""Logins against a real OpenLDAP."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.directories import Slapd, reserved_port
from tests.support.logins import PASSWORD, attempt, connect, raw
from tests.support.waiting import wait_until

WRONG = "LDAP authentication failed"
UNAVAILABLE = "a service that is needed is unavailable"
SIMPLE = f'ldapprefix=uid= ldapsuffix=",{Slapd.BASE}"'
READER = f'ldapbinddn="{Slapd.READER}" ldapbindpasswd="{Slapd.READER_PASSWORD}"'
SEARCH = f'ldapbasedn="{Slapd.BASE}" {READER}'
PLAIN = "ldapserver=127.0.0.1 ldapport={port}"


@pytest.fixture(scope="module")
def slapd(tmp_path_factory, authority):
    with Slapd(tmp_path_factory.mktemp("slapd"), authority.issue("directory", "127.0.0.1")) as server:
        yield server


@pytest.fixture
def user(slapd, role):
    """The server wants the same password as the directory."""
    slapd.add(role, PASSWORD)
    return role


@pytest.fixture
def use(pooler, slapd, authority, write):
    def configure(options, first="", **auth):
        rule = f"host all all all ldap {options.format(port=slapd.port, tls_port=slapd.tls_port)}"
        pooler.configure(auth={"hba_file": write("hba", first, rule), "ca_file": authority.file} | auth)

    return configure


@pytest.mark.parametrize(
    "options",
    [
        f"{PLAIN} {SIMPLE}",
        f"{PLAIN} {SEARCH}",
        f'{PLAIN} {SEARCH} ldapsearchfilter="(&(host=any)(uid=$username))" ldaptls=1',
        f'ldapurl="ldaps://127.0.0.1:{{tls_port}}/{Slapd.BASE}?uid?sub" {READER}',
    ],
    ids=["simple", "search", "starttls", "ldaps"],
)
def test_right_and_wrong_passwords(pooler, use, user, make_role, options):
    use(options)
    assert attempt(pooler, user) == user
    assert WRONG in attempt(pooler, user, "wrong")
    assert WRONG in attempt(pooler, make_role())


@pytest.mark.parametrize("options", [SIMPLE, SEARCH], ids=["simple", "search"])
def test_a_name_is_only_a_name(pooler, slapd, use, user, make_role, options):
    use(f"{PLAIN} {options}")
    assert WRONG in attempt(pooler, f"{user}*")
    slapd.add(odd := make_role(name=f"{user}, (é)"), PASSWORD)
    assert attempt(pooler, odd) == odd


def test_a_search_must_find_one_entry(pooler, slapd, use, role, caplog):
    for name in ("one", "two"):
        slapd.add(f"{role}-{name}", PASSWORD, host=role)
    use(f"{PLAIN} {SEARCH} ldapsearchattribute=host")
    assert WRONG in attempt(pooler, role)
    wait_until(lambda: "several entries" in caplog.text)


def test_the_server_still_decides_who_may_log_in(pooler, slapd, use, make_role):
    use(f"{PLAIN} {SIMPLE}")
    for options, complaint in [("NOLOGIN", "not permitted to log in"), ("SUPERUSER", "must be listed")]:
        slapd.add(role := make_role(options), PASSWORD)
        assert complaint in attempt(pooler, role)


def test_a_listed_password_is_the_one_for_the_server(pooler, slapd, server, use, role):
    slapd.add(role, "of the directory")
    use(f"{PLAIN} {SIMPLE}")
    pooler.configure(users={role: {"password": PASSWORD}})
    assert attempt(pooler, role, "of the directory") == role
    assert WRONG in attempt(pooler, role)
    assert f'failed for user "{role}"' not in server.log()


@pytest.mark.parametrize(
    "options",
    ["ldapserver=127.0.0.1 ldapport={tls_port} ldapscheme=ldaps", f"{PLAIN} ldaptls=1"],
    ids=["ldaps", "starttls"],
)
def test_a_directory_must_show_who_it_is(pooler, use, user, other_authority, options):
    use(f"{options} {SIMPLE}", ca_file=other_authority.file)
    assert UNAVAILABLE in attempt(pooler, user)
    use(f"{options.replace('127.0.0.1', '127.1')} {SIMPLE}")  # the same host, by a name that it cannot prove
    assert UNAVAILABLE in attempt(pooler, user)


def test_a_wrong_password_for_the_search_is_not_the_clients_fault(pooler, use, user, caplog):
    use(f"{PLAIN} {SEARCH} ldapbindpasswd=hush")
    assert UNAVAILABLE in attempt(pooler, user)
    wait_until(lambda: "Invalid credentials" in caplog.text)
    assert "hush" not in caplog.text and PASSWORD not in caplog.text


def test_the_next_server_is_tried(pooler, use, user):
    with reserved_port() as closed:
        use(f'ldapserver="127.0.0.1:{closed} 127.0.0.1:{{port}}" {SIMPLE}')
        assert attempt(pooler, user) == user
        use(f"ldapserver=127.0.0.1:{closed} {SIMPLE}")
        with raw(pooler, user) as client:
            assert client.greeting.sqlstate == "57P03"


@pytest.mark.parametrize("scheme", ["ldap", "ldaps"])
def test_a_silent_server_keeps_no_thread(pooler, use, user, scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        use(f"ldapurl={scheme}://127.0.0.1:{silent.getsockname()[1]} {SIMPLE}", timeout="100ms")
        assert UNAVAILABLE in attempt(pooler, user)
        wait_until(lambda: all(thread.name != "pgherd-login" for thread in threading.enumerate()))


def test_an_outage_disturbs_only_new_logins_by_the_directory(pooler, slapd, use, user, make_role):
    other = make_role()
    use(f"{PLAIN} {SIMPLE}", f"host all {other} all scram-sha-256", cache_ttl=0, timeout="30s")
    with connect(pooler, user) as connected, ThreadPoolExecutor() as threads:
        slapd.process.send_signal(signal.SIGSTOP)
        try:
            waiting = threads.submit(attempt, pooler, user)
            wait_until(lambda: any(thread.name == "pgherd-login" for thread in threading.enumerate()))
            assert connected.execute("SELECT 1").fetchone() == (1,)
            assert attempt(pooler, other) == other
            assert not waiting.done()
        finally:
            slapd.process.send_signal(signal.SIGCONT)
        assert waiting.result() == user


def test_an_accepted_password_is_remembered_for_the_time_set(pooler, slapd, use, user):
    use(f"{PLAIN} {SIMPLE}", cache_ttl="1min")
    assert attempt(pooler, user) == user
    slapd.admin.delete_s(f"uid={user},{Slapd.BASE}")
    assert attempt(pooler, user) == user
    assert WRONG in attempt(pooler, user, "another")
    pooler.configure(auth={"cache_ttl": 0})
    assert WRONG in attempt(pooler, user)
