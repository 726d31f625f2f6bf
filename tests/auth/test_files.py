"""Rules, user lists, certificates and secrets as people write them."""

import ipaddress
import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pgherd._native import lib
from pgherd.auth.certificates import toward_clients
from pgherd.auth.login_data import check_files
from pgherd.auth.rules.hba import read_rules as read_rules_file
from pgherd.auth.secrets import SecretReader
from pgherd.auth.userlist import read_userlist
from pgherd.config import Settings, apply_patch
from pgherd.errors import SettingsError
from tests.support.logins import md5_secret, scram_secret

pytestmark = pytest.mark.python_only

RULES = """# TYPE DATABASE USER ADDRESS METHOD
local all,replication all peer
host "all","a b"  anne, "b""ert" 10.1.2.3/8 \\
    md5 # the office
hostssl sameuser all 2001:db8:: ffff:ffff:: password
"""
USERS = '; comment\n"anne" "two ""words"""\n"bért" "" ignored\n'
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "padded": lambda text: text.replace("\n", " \u00a0\n\t").encode(),
    "unended": lambda text: text.rstrip().encode(),
}


def read_rules(path):
    return read_rules_file(str(path), verifies_clients=False)


def read_users(path):
    return {name: secret.password for name, secret in read_userlist(str(path), SecretReader(b"")).items()}


def test_rules_are_read_as_postgresql_reads_them(write):
    local, office, secure = read_rules(write("hba", RULES))
    assert local.worker_flags & lib.HERD_RULE_REPLICATION and local.method == lib.HERD_AUTH_PEER
    assert (office.databases.literal, office.users.literal) == (("all", "a b"), ("anne", 'b"ert'))
    assert not office.worker_flags & (lib.HERD_RULE_ANY_DATABASE | lib.HERD_RULE_ANY_USER)
    assert office.networks + secure.networks == tuple(
        map(ipaddress.ip_network, ["10.0.0.0/8", "2001:db8::/32"])
    )
    assert secure.method == lib.HERD_AUTH_PASSTHROUGH


def test_includes_keep_their_place(write, tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("first", "more/b.conf", "more/a.conf", "more/c.conf.off"):
        write(name, f"local all {name.replace('/', '_')} trust")
    main = write("hba", "include first", "include_dir more", "include_if_exists gone", "local all last trust")
    assert [rule.users.literal[0] for rule in read_rules(main)] == [
        "first",
        "more_a.conf",
        "more_b.conf",
        "last",
    ]


@pytest.mark.parametrize("line", ["include_dir more", "include_if_exists more/ban.conf"])
def test_an_include_that_cannot_be_read_is_not_skipped(line):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        (top / "hba").write_text(f"{line}\nlocal all all trust\n")
        (top / "hba").chmod(0o644)
        (top / "more").mkdir(0)
        user = os.geteuid()
        os.seteuid(user or pwd.getpwnam("nobody").pw_uid)
        try:
            with pytest.raises(SettingsError, match=r"line 1: cannot read .*more.*Permission denied"):
                read_rules(top / "hba")
        finally:
            os.seteuid(user)


def test_a_blank_after_a_comments_backslash_hides_no_rule(write):
    rules = read_rules(write("hba", "# from C:\\pg\\ ", "local all bob reject", "local all all trust"))
    assert rules[0].users.literal == ("bob",)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_way_of_saving_changes_nothing(write, tmp_path, authority, save):
    saved = tmp_path / "saved"
    saved.write_bytes(save(RULES))
    assert read_rules(saved) == read_rules(write("hba", RULES))
    saved.write_bytes(save(USERS))
    assert read_users(saved) == {"anne": 'two "words"', "bért": None}
    identity = authority.issue("pooler")
    saved.write_bytes(save(identity.cert.read_text() + identity.key.read_text()))
    assert identity.cert.read_text() in toward_clients(Settings(tls={"cert_file": str(saved)}).tls).value.key


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("hots all all all trust", "connection type must be"),
        ("host all all", "ends before the address"),
        ("host all all trust", "address must be"),
        ("host all all 10.0.0.1 trust", "needs a prefix length"),
        ("host all all 10.0.0.0 255.0.255.0 trust", "valid mask"),
        ("host all all 10.0.0.0/33 trust", "address must be"),
        ("host all all db.example.com/24 trust", "address must be"),
        ("host all all 10.0.1 trust", "address must be"),
        ("host all all all radius", "method must be"),
        ("host all all all md5 ldapbindpasswd=hush", "option ldapbindpasswd is not"),
        ("  ldapbindpasswd=hush", "option ldapbindpasswd in place of the connection type"),
        ("host all all all ldapbindpasswd=hush", "in place of the method"),
        ("host all all all ldap ldapurl=ldap://reader:hush@a/o=x", "cannot hold a user"),
        ("host all all all md5 map=staff", "option map is not"),
        ("local all all peer map=staff", "map staff is not in auth.ident_file"),
        ("host all all all ldap ldapbasedn=o=x ldapbindpasswd=hush", "needs ldapserver"),
        ("host all all all ldap ldapserver=a ldapbindpasswd=two hush", "double quotes"),
        ("host all all all ldap ldapserver=a", "needs ldapbasedn"),
        ("host all all all ldap ldapserver=a ldapport=x ldapprefix=cn=", "a port's number"),
        ("host all all all ldap ldapserver=a ldapprefix=cn= ldapbindpasswd=hush", "is for search and bind"),
        ("host all all all ldap ldapurl=hush://a", "ldapurl must be like"),
        ("host all all all ldap ldapurl=ldaps://a/o=x ldaptls=1", "has TLS already"),
        ("host all all all ldap ldapserver=a ldapbasedn=o=x ldapsearchfilter=(cn=x)", "every role"),
        ("local all all gss", "not for local"),
        ("host all all all gss include_realm=no", "must be 0 or 1"),
        ("host all all all oauth issuer=https://a scope=b", "needs issuer, scope and audience"),
        ("host all all all oauth issuer=http://a scope=b audience=c", "https URL"),
        ("host all all all oauth issuer=https://a scope=b validator=c", "loads no validator"),
        ("host ALL all all reject", "lower case"),
        ("host all /^(a all reject", "invalid regular expression"),
        (r"host all /a\b all reject", "not supported in the regular expression"),
        ('host all "anne all reject', "not closed"),
        ("host all \u201canne\u201d all reject", "typographic"),
        ("host all all all peer", "local connections only"),
        ("host all all all cert", "hostssl"),
        ("hostssl all all all cert", "tls.ca_file"),
        ("include hba", "includes itself"),
    ],
)
def test_rule_that_cannot_be_honoured_is_an_error(write, line, complaint):
    with pytest.raises(SettingsError, match=f"auth.hba_file: .*line 2: .*{complaint}") as caught:
        read_rules(write("hba", "local all all trust", line))
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("anne hush", "double quotes"),
        ('"anne" "hush', "double quotes"),
        ('"anne" "hu"sh"', "double quotes"),
        ('"" "hush"', "1 to 63 bytes"),
        (f'"anne" "{scram_secret()[:-9]}hush"', "SCRAM secret"),
        (f'"anne" "{md5_secret("anne").upper()}"', "lower case"),
    ],
)
def test_bad_user_line_is_named_but_not_quoted(write, line, complaint):
    with pytest.raises(SettingsError, match=f"auth.users_file: .*line 1: .*{complaint}") as caught:
        read_users(write("users", line))
    assert "hush" not in str(caught.value)


def test_unusable_settings_name_their_key(authority, write):
    one, other = authority.issue("one"), authority.issue("other")
    for sections, complaint in [
        ({"tls": {"mode": "require"}}, "tls.cert_file: must be set"),
        ({"tls": {"cert_file": str(one.cert)}}, "tls.key_file: .* no private key"),
        ({"tls": one.as_pooler | {"key_file": str(other.key)}}, "tls.cert_file: .* key values mismatch"),
        ({"tls": one.as_pooler | {"ca_file": "/nowhere"}}, "tls.ca_file: cannot read /nowhere"),
        ({"auth": {"method": "cert"}}, "auth.method: cert needs"),
        ({"auth": {"method": "ldap"}}, r"auth.method: ldap needs ldapserver.*see auth.options"),
        ({"auth": {"options": "pamservice=x"}}, "auth.options: the option pamservice is not"),
        ({"auth": {"options": "clientcert=verify-ca"}}, "auth.options: client certificates need"),
        ({"auth": {"ident_file": write("ident", "a b")}}, "auth.ident_file: .*line 1: ends before"),
        ({"auth": {"ca_file": write("ca", "none")}}, "auth.ca_file: .* no certificate"),
        ({"auth": {"keytab_file": "/nowhere"}}, "auth.keytab_file: cannot read /nowhere"),
        ({"auth": {"hba_file": write("empty", "# none")}}, "has no rule"),
        ({"auth": {"proxy_from": "10.0.0.0/8, lb"}}, "not 'lb'"),
        ({"users": {"a": {"server_password_file": write("two", "a", "b")}}}, "must hold one line"),
        ({"backends": "postgresql://a@127.0.0.1?sslmode=verify-ca"}, "needs sslrootcert"),
    ]:
        with pytest.raises(SettingsError, match=complaint):
            check_files(apply_patch(Settings(), sections))


def test_only_root_can_become_another_user_and_never_returns():
    script = (
        "import os; from pgherd.supervisor.privileges import drop_privileges; "
        "drop_privileges('nobody'); print(*os.getresuid(), *os.getresgid(), 0 in os.getgroups())"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    nobody = pwd.getpwnam("nobody")
    if os.geteuid() in (0, nobody.pw_uid):
        assert result.stdout.split() == [str(nobody.pw_uid)] * 3 + [str(nobody.pw_gid)] * 3 + ["False"]
    else:
        assert "only root can become nobody" in result.stderr
