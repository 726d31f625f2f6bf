"""`pgherd import`."""

import ast
import codecs
import re
import tomllib
from pathlib import Path

import psycopg
import pytest

from pgherd import Herd, importers
from pgherd.config import Settings
from pgherd.config.keys import known_keys
from pgherd.errors import SettingsError
from pgherd.importers import import_file
from pgherd.testing.postgres import Postgres
from tests.support.command import pgherd
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only

PGBOUNCER = """\
; Two shops and their reports
[databases]
shop = host=db1 port=5433 pool_size=5
reports = host=db2 dbname='all reports' pool_mode=statement connect_query='SELECT ''x'''
* = host=db1 port=5433 auth_user=finder

[users]
batch = pool_mode=session max_user_client_connections=3

[pgbouncer]
listen_addr = 127.0.0.1, ::1
listen_port = 7000
auth_type = scram-sha-256
pool_mode = transaction
default_pool_size = 30
max_client_conn = 900
query_wait_timeout = 2.5
server_lifetime = 0
admin_users = ann, bob
pkt_buf = 8192
"""

PGPOOL = """\
# One primary and a standby
backend_hostname0 = 'db1'
backend_port0 = 5432
backend_hostname1 = '/run/postgresql'   # on this host
backend_port1 = 5433
backend_weight1 = 2
sr_check_user = 'checker'
sr_check_password = 'p@ss#1'
port = 9000
num_init_children = 100
serialize_accept = on
process_management_mode = dynamic
min_spare_children = 8
max_spare_children = 16
child_life_time = 2min
child_max_connections = 1000
listen_backlog_multiplier = 3
reserved_connections = 5
memory_cache_enabled = on
"""

SAMPLES = {"pgbouncer.ini": PGBOUNCER, "pgpool.conf": PGPOOL}


@pytest.fixture
def imported(tmp_path):
    def run(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        translation = import_file(path)
        if translation.problems:
            raise SettingsError(translation.problems)
        return translation

    return run


def noted_keys(translation):
    return {note.text.split(": ")[1] for note in translation.notes if note.text.startswith("/")}


def test_pgbouncer(imported):
    translation = imported("pgbouncer.ini", PGBOUNCER)
    assert translation.data == {
        "backends": ["postgresql://finder@db1:5433"],
        "listen": {
            "host": ["127.0.0.1", "::1"],
            "port": 7000,
            "socket_dir": "/tmp",
            "max_clients": 900,
            "when_full": "refuse",
        },
        "pool": {
            "size": 30,
            "mode": "transaction",
            "wait_timeout": 2.5,
            "server_lifetime": "1ms",
            "prewarm": False,
        },
        "auth": {"method": "scram-sha-256"},
        "admin": {"users": ["ann", "bob"]},
        "databases": {
            "shop": {"pool": {"size": 5}},
            "reports": {
                "dbname": "all reports",
                "pool": {"mode": "statement"},
                "connect_query": "SELECT 'x'",
                "backends": ["postgresql://db2:5432/all%20reports"],
            },
        },
        "users": {"batch": {"pool": {"mode": "session"}, "max_clients": 3}},
    }
    assert noted_keys(translation) == {"connect_query", "pkt_buf", "shop", "reports"}


def test_pgpool(imported):
    translation = imported("pgpool.conf", PGPOOL)
    assert translation.data == {
        "backends": [
            "postgresql://checker:p%40ss%231@db1:5432",
            "postgresql://checker:p%40ss%231@%2Frun%2Fpostgresql:5433",
        ],
        "listen": {
            "host": ["localhost"],
            "port": 9000,
            "socket_dir": "/tmp",
            "backlog": 300,
            "max_clients": 95,
            "when_full": "refuse",
        },
        "workers": {"max": 100, "clients_per_worker": 1, "idle_timeout": 120, "retire_after_clients": 1000},
        "pool": {
            "mode": "transaction",
            "reads": "auto",
            "size": 100,
            "server_idle_timeout": 0,
            "server_lifetime": 0,
        },
        "cluster": {"weights": {"db1:5432": 50, "/run/postgresql:5433": 100}},
        "accept": {"strategy": "serial"},
        "spare": {"strategy": "gentle", "min": 8, "max": 16},
    }
    assert noted_keys(translation) == {"memory_cache_enabled"}


def test_pgpool_without_load_balancing_keeps_sessions(imported):
    translation = imported("pgpool.conf", PGPOOL + "load_balance_mode = off\n")
    assert translation.get("pool.mode") == "session" and translation.get("pool.reads") is None
    assert "backend_weight1" in noted_keys(translation)


def test_the_fallback_databases_pool_does_not_reach_the_named_ones(imported):
    data = imported("a.ini", "[databases]\nnamed = host=db\n* = host=db pool_size=2\n").data
    assert (data["pool"]["size"], data["databases"]) == (2, {"named": {"pool": {"size": 20}}})


@pytest.mark.parametrize(
    ("key", "ours"), [("tcp_keepidle", "keepalive_idle"), ("tcp_keepintvl", "keepalive_interval")]
)
def test_a_keepalive_left_to_the_system_gets_a_note(imported, key, ours):
    zero, given = (imported("pgbouncer.ini", f"{PGBOUNCER}{key} = {seconds}") for seconds in (0, 7))
    assert ours not in zero.data["listen"] and key in noted_keys(zero)
    assert given.data["listen"][ours] == 7 and key not in noted_keys(given)


def test_a_demand_for_tls_1_3_toward_servers_is_kept(imported):
    data = imported("pgbouncer.ini", f"{PGBOUNCER}server_tls_protocols = TLSv1.3").data
    assert data["backends"] == ["postgresql://finder@db1:5433?ssl_min_protocol_version=TLSv1.3"]


def test_without_an_auth_user_only_listed_users_get_in(imported):
    assert imported("a.ini", "[databases]\n* = host=db\n").data["auth"]["lookup"] is False


def test_pgpools_passwords_become_users(imported, tmp_path):
    (tmp_path / "pool_passwd").write_text(f"ann:md5{'0' * 32}\nbob:TEXTa\\:b\ncid:AESxyz\n")
    translation = imported("pgpool.conf", PGPOOL)
    assert translation.data["users"] == {"ann": {"password": "md5" + "0" * 32}, "bob": {"password": "a:b"}}
    assert translation.data["auth"] == {"method": "md5"} and "cid" in noted_keys(translation)


def test_a_password_that_is_not_utf8_is_refused_rather_than_changed(imported, tmp_path):
    (tmp_path / "pool_passwd").write_bytes("ann:TEXTgr\u00fcn\n".encode("latin-1"))
    with pytest.raises(SettingsError, match="pool_passwd:1: this line is not UTF-8"):
        imported("pgpool.conf", PGPOOL)


@pytest.mark.parametrize(
    ("name", "directive", "included"),
    [
        ("pgbouncer.ini", "%include more/a.conf", "listen_port = 7001"),
        ("pgpool.conf", "include 'more/a.conf'", "port = 7001"),
        ("pgpool.conf", "include_if_exists = 'gone.conf'\ninclude_dir = 'more'", "port = 7001"),
    ],
)
def test_includes_are_followed_and_the_last_word_wins(imported, tmp_path, name, directive, included):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "a.conf").write_text(included)
    translation = imported(name, SAMPLES[name] + directive)
    assert translation.data["listen"]["port"] == 7001
    assert any("port: overridden at" in note.text for note in translation.notes)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", " \t\n  ").replace(" = ", "="),
        lambda text: "# caf\xe9\n".encode("latin-1") + text.rstrip().encode(),
        lambda text: text.replace("port =", "PORT =").replace("[users]", "[Users]").replace("= on", "= ON"),
    ],
)
def test_how_a_file_was_saved_makes_no_difference(imported, name, save):
    assert imported(name, save(SAMPLES[name])).data == imported(name, SAMPLES[name]).data


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        ("pgbouncer.ini", "listen_port = many", ":21: listen_port: must be a whole number"),
        ("pgbouncer.ini", "listen_port = 70000", ":21: listen_port: listen.port: must be at most 65535"),
        ("pgbouncer.ini", "listen_addr = * ; all", ":21: listen_addr: a comment needs a line of its own"),
        (
            "pgbouncer.ini",
            "[databases]\nx = host=a password='hunter2",
            ":22: x: expected name=value after host",
        ),
        ("pgbouncer.ini", "[database]", r":21: unknown section \[database\]"),
        ("pgbouncer.ini", "%include pgbouncer.ini", ":21: .* includes itself"),
        ("pgbouncer.ini", "%include gone.ini", ":21: cannot read .*gone.ini"),
        ("pgpool.conf", "sr_check_password = 'hunter2", ":20: expected `name = value`"),
        ("pgpool.conf", "sr_check_user = \u2018ann\u2019", ":20: the value is in typographic quotes"),
        ("pgpool.conf", "child_life_time = soon", ":20: child_life_time: must be a time"),
        ("pgpool.conf", "reserved_connections = 100", ":20: reserved_connections: must be less"),
    ],
)
def test_an_error_names_the_line_and_no_password(imported, name, line, complaint):
    with pytest.raises(SettingsError, match=complaint) as failure:
        imported(name, SAMPLES[name] + line)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize("name", SAMPLES)
def test_what_is_printed_serves_queries(postgres, tmp_path, name):
    (tmp_path / "userlist.txt").write_text(f'"postgres" "{postgres.password}"\n')
    (tmp_path / "pool_passwd").write_text(f"postgres:TEXT{postgres.password}\n")
    texts = {
        "pgbouncer.ini": f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
        "listen_addr = 127.0.0.1\nunix_socket_dir =\nauth_file = userlist.txt\nmystery = 1\n",
        "pgpool.conf": f"backend_hostname0 = '127.0.0.1'\nbackend_port0 = {postgres.port}\nsocket_dir = ''\n"
        "num_init_children = 3\nserialize_accept = on\nmystery = 1\n",
    }
    (tmp_path / name).write_text(texts[name])
    done = pgherd("import", tmp_path / name)
    assert done.returncode == 0 and "mystery: no equivalent" in done.stderr
    settings = tomllib.loads(done.stdout)
    settings["listen"]["port"] = 0
    with Herd(**settings) as herd:
        dsn = herd.dsn(database="postgres", user="postgres", password=postgres.password)
        with psycopg.connect(dsn) as connection:
            assert connection.execute("SELECT 1").fetchone() == (1,)


def test_look_ups_go_to_the_database_that_auth_dbname_stands_for(imported):
    text = "[databases]\napp = host=db1\nauthdb = host=db1 dbname=roles\n[pgbouncer]\nauth_user = finder\n"
    translation = imported("a.ini", f"{text}auth_query = SELECT * FROM secret_of($1)\nauth_dbname = authdb\n")
    assert translation.data["backends"] == ["postgresql://finder@db1:5432/roles"]


def test_a_database_gets_only_the_look_up_settings_that_differ(imported):
    data = imported(
        "a.ini",
        "[databases]\nfirst = host=db\nsecond = host=db\nthird = host=db auth_user=other auth_dbname=first\n"
        "fourth = host=db auth_query='SELECT * FROM own($1)'\n"
        "[pgbouncer]\nauth_user = finder\nauth_query = SELECT * FROM usual($1)\n",
    ).data
    assert data["backends"] == ["postgresql://finder@db:5432/first"]
    assert data["databases"] == {
        "first": {},
        "second": {"auth_dbname": "second"},
        "third": {"auth_user": "other", "auth_dbname": "first"},
        "fourth": {"auth_query": "SELECT * FROM own($1)", "auth_dbname": "fourth"},
    }


@pytest.mark.parametrize(
    ("lines", "auth"),
    [
        ("auth_type = pam", {"method": "pam", "options": "pamservice=pgbouncer"}),
        (
            'auth_type = ldap\nauth_ldap_options = ldapurl="ldap://directory/dc=shop?uid?sub"',
            {"method": "ldap", "options": 'ldapurl="ldap://directory/dc=shop?uid?sub"'},
        ),
    ],
)
def test_ldap_and_pam_are_carried_over(imported, lines, auth):
    translation = imported("pgbouncer.ini", PGBOUNCER + lines)
    assert translation.data["auth"] == auth
    assert any("only over TLS" in note.text for note in translation.notes)


def test_rules_keep_their_maps(imported, tmp_path):
    (tmp_path / "hba").write_text("local all all peer map=staff\n")
    (tmp_path / "ident").write_text("staff root ann\n")
    lines = "auth_type = hba\nauth_hba_file = hba\nauth_ident_file = ident"
    assert imported("pgbouncer.ini", PGBOUNCER + lines).data["auth"]["ident_file"] == str(tmp_path / "ident")


@pytest.mark.parametrize(("method", "is_kept"), [("trust", False), ("md5", True)])
def test_trusted_clients_do_not_gain_the_password_of_pgpools_checks(imported, tmp_path, method, is_kept):
    (tmp_path / "pool_hba.conf").write_text(f"host all all all {method}\n")
    translation = imported("pgpool.conf", f"{PGPOOL}enable_pool_hba = on")
    assert ("p%40ss" in translation.toml()) == is_kept
    assert ("sr_check_password" in noted_keys(translation)) != is_kept


def test_one_run_reports_every_problem(tmp_path):
    (tmp_path / "users.txt").write_text('ann secret\n"bob" "fine"\n"cat" "SCRAM-SHA-256$cut"\n')
    (tmp_path / "hba.conf").write_text("host all all 10.0.0.0/99 md5\nhost all all all nonsense\n")
    (tmp_path / "a.ini").write_text(
        "[databases]\nshop = host=${HOST}\nnonsense\n[pgbouncer]\nlisten_port = 70000\npool_mode = fast\n"
        "auth_type = hba\nauth_hba_file = hba.conf\nauth_file = users.txt\nclient_tls_sslmode = require\n"
        "client_tls_cert_file = gone.crt\n"
    )
    done = pgherd("import", tmp_path / "a.ini")
    assert (done.returncode, done.stdout) == (2, "") and "Done" not in done.stderr
    problems = [line for line in done.stderr.splitlines() if line.startswith("pgherd: ")]
    places = ["ini:2: host", "ini:3: ", "ini:5: listen_port", "ini:6: pool_mode", "gone.crt"]
    places += ["users.txt, line 1", "users.txt, line 3", "hba.conf, line 1", "hba.conf, line 2"]
    assert [place for place in places if not any(place in problem for problem in problems)] == []


def test_a_result_that_does_not_load_is_printed_but_is_a_failure(tmp_path):
    (tmp_path / "a.ini").write_text("[databases]\n* = host=db\n[pgbouncer]\nauth_file = gone.txt\n")
    done = pgherd("import", tmp_path / "a.ini")
    assert done.returncode == 2 and "a.ini:4: auth_file: auth.users_file: cannot read" in done.stderr
    assert tomllib.loads(done.stdout)["backends"] == ["postgresql://db:5432"]


@pytest.mark.parametrize(("name", "text"), [("a.ini", "[databases]"), ("pgpool.conf", "port = 9000")])
def test_a_file_that_names_no_server_is_a_failure(imported, name, text):
    with pytest.raises(SettingsError, match="correct `backends`"):
        imported(name, text)


@pytest.mark.parametrize("line", ["replication_mode = on", "backend_clustering_mode = 'native_replication'"])
def test_what_changes_behaviour_comes_first(imported, line):
    translation = imported("pgpool.conf", f"pcp_port = 9898\nuse_watchdog = off\n{PGPOOL}{line}")
    weights = {note.text.split(": ")[1]: note.weight for note in translation.notes if ": " in note.text}
    assert "replicates no statements" in translation.notes[0].text and len(translation.data["backends"]) == 1
    assert weights["memory_cache_enabled"] < weights["use_watchdog"] == weights["pcp_port"]


def test_notes_name_only_settings_that_exist():
    sections = "|".join(Settings.model_fields)
    for path in Path(importers.__file__).parent.glob("*.py"):
        texts = [
            node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
        ]
        for key in re.findall(rf"(?<![\w./])(?:{sections})\.[a-z_]{{3,}}", " ".join(map(str, texts))):
            assert tuple(key.split(".")) in known_keys(), f"{path.name} names {key}"


def test_an_auth_user_that_may_enter_only_its_database_checks_and_looks_up(tmp_path):
    rules = ["host shop finder 127.0.0.1/32 scram-sha-256", "host all finder 127.0.0.1/32 reject"]
    with Postgres(hba=rules) as server:
        server.sql("CREATE DATABASE shop")
        for role in ("finder", "ann", "owner"):
            server.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{role}-secret'")
        function = "secret_of(name, OUT name, OUT text) LANGUAGE sql SECURITY DEFINER"
        body = "SELECT usename, passwd FROM pg_shadow WHERE usename = $1"
        server.sql(f"CREATE FUNCTION public.{function} AS '{body}'", database="shop")
        (tmp_path / "users.txt").write_text('"finder" "finder-secret"\n')
        (tmp_path / "a.ini").write_text(
            f"[databases]\nshop = host=127.0.0.1 port={server.port} user=owner password=owner-secret "
            "timezone=Asia/Tokyo\n[pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir =\n"
            "auth_user = finder\n"
            "auth_file = users.txt\nauth_query = SELECT * FROM public.secret_of($1)\nmin_pool_size = 1\n"
            "[users]\nbatch = pool_mode=session\n"
        )
        translation = import_file(tmp_path / "a.ini")
        translation.put("listen.port", 0)
        with Herd(**translation.data) as herd:
            wait_until(lambda: herd.backends()[0].state == "up")
            with psycopg.connect(herd.dsn(database="shop", user="ann", password="ann-secret")) as connection:
                found = connection.execute("SELECT session_user, current_setting('TimeZone')").fetchone()
            assert found == ("owner", "Asia/Tokyo") and [pool.user for pool in herd.pools()] == ["owner"]
            with pytest.raises(psycopg.OperationalError, match="does not exist"):
                psycopg.connect(herd.dsn(database="postgres", user="finder", password="finder-secret"))
