"""Logins against a real OpenLDAP."""

import signal
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.directories import Slapd, reserved_port
from tests.support.logins import PASSWORD, attempt, connect
from tests.support.waiting import PATIENCE_SECONDS, wait_until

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
        pooler.reload()  # or a file of the same name is not read again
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


def test_a_search_must_find_one_entry(pooler, slapd, use, role):
    use(f"{PLAIN} {SEARCH} ldapsearchattribute=host", cache_ttl=0)
    for count in (1, 2, 3):
        slapd.add(f"{role}-{count}", PASSWORD, host=role)
        answer = attempt(pooler, role)
        assert answer == role if count == 1 else WRONG in answer


def test_one_method_for_all_needs_no_file(pooler, slapd, user):
    options = f"{PLAIN.format(port=slapd.port)}\n{SEARCH}"
    pooler.configure(auth={"method": "ldap", "options": options})
    assert attempt(pooler, user) == user
    assert WRONG in attempt(pooler, user, "wrong")
    assert Slapd.READER_PASSWORD not in str(pooler.settings.dump())


def test_spellings_of_a_name_share_its_guesses(pooler, use, user):
    use(f"{PLAIN} {SIMPLE}")
    began = time.monotonic()
    for name in (user, user.upper(), user.title(), f" {user}", f"{user} ", f"{user}  "):
        assert WRONG in attempt(pooler, name, "wrong")
    assert time.monotonic() - began > 0.9


def test_another_spelling_gets_round_nothing(pooler, slapd, use, make_role):
    """The directory takes every one of these, and a database with one role for all would too."""
    for name in ("ann", "bob", "cy", "ext_di", "eve", "flo"):
        slapd.add(name, PASSWORD)
    make_role(name="Cy")
    use(f"{PLAIN} {SIMPLE}", "host all ann,Bob,/^EXT_ all reject")
    pooler.configure(users={"Eve": {}})
    for name in ("Ann", "ann ", " ann", "\N{FULLWIDTH LATIN SMALL LETTER A}nn", "bob", "cy", "ext_di", "eve"):
        assert WRONG in attempt(pooler, name), name
    assert attempt(pooler, "Cy") == "Cy"
    for name in ("Eve", "flo"):  # left to the server
        assert f'password authentication failed for user "{name}"' in attempt(pooler, name)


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
    use(
        f"{options.replace('127.0.0.1', 'localhost')} {SIMPLE}"
    )  # the same host, by a name that it cannot prove
    assert UNAVAILABLE in attempt(pooler, user)


def test_a_wrong_password_for_the_search_is_not_the_clients_fault(pooler, use, user, caplog):
    use(f"{PLAIN} {SEARCH} ldapbindpasswd=hush")
    assert UNAVAILABLE in attempt(pooler, user)
    assert "Invalid credentials" in caplog.text
    assert "hush" not in caplog.text and PASSWORD not in caplog.text


def test_the_next_server_is_tried(pooler, use, user):
    with reserved_port() as closed:
        use(f'ldapserver="127.0.0.1:{closed} 127.0.0.1:{{port}}" {SIMPLE}')
        assert attempt(pooler, user) == user
        use(f"ldapserver=127.0.0.1:{closed} {SIMPLE}")
        assert UNAVAILABLE in attempt(pooler, user)


def test_plain_bytes_behind_starttls_are_no_answer(pooler, use, user, authority):
    """Someone on the network adds a successful bind to the reply. The real server then says nothing."""
    identity, context = authority.issue("directory", "127.0.0.1"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert, identity.key)

    def success(number, kind):
        return bytes([0x30, 12, 2, 1, number, kind, 7, 10, 1, 0, 4, 0, 4, 0])

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(PATIENCE_SECONDS)
        use(f"ldapurl=ldap://127.0.0.1:{listener.getsockname()[1]} ldaptls=1 {SIMPLE}")
        answer = threads.submit(attempt, pooler, user)
        with listener.accept()[0] as plain:
            plain.recv(100)
            plain.sendall(success(1, 0x78) + success(1, 0x61) + success(2, 0x61))
            with context.wrap_socket(plain, server_side=True) as secure:
                assert PASSWORD.encode() in secure.recv(1000)
        assert UNAVAILABLE in answer.result()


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
