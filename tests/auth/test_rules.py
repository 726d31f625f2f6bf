"""Rules and maps lead to the decisions that PostgreSQL makes."""

import getpass
import itertools
import os
import random
import socket
import threading

import pytest

from pgherd import Herd
from pgherd.auth.rules.patterns import compile_pattern
from pgherd.testing.postgres import Postgres
from tests.support.logins import attempt, connect
from tests.support.messages import startup
from tests.support.waiting import PATIENCE_SECONDS, wait_until

ROUNDS = int(os.environ.get("RULE_ROUNDS", "6"))
UNAVAILABLE = "a service that is needed is unavailable"
ROLES = """
    CREATE ROLE staff; CREATE ROLE sales IN ROLE staff; CREATE ROLE ann LOGIN IN ROLE sales;
    CREATE ROLE bob LOGIN NOINHERIT IN ROLE staff; CREATE ROLE "+staff" LOGIN; CREATE ROLE "all" LOGIN;
    CREATE ROLE boss LOGIN SUPERUSER; CREATE ROLE "bért" LOGIN IN ROLE sales"""
USERS = ["ann", "bob", "boss", "+staff", "all", "bért", "nobody", "ann\n"]
DATABASES = ["postgres", "sales", "staff", "ann", "all", None]  # None: physical replication
SOURCES = ["127.0.0.1", "127.0.0.2", None]  # None: the unix socket
PATTERNS = ["^a", "nn$", "^(bob|staff)$", "^b.{3}$", "^b..rt", "[[:upper:]+]", r"^\w+s$", "(?i)^ANN", r"s\y"]


@pytest.fixture(scope="module")
def judge():
    """A server whose rules the tests replace."""
    with Postgres() as server, connect(server, server.user, server.password) as connection:
        connection.execute(ROLES)
        server.show = lambda name: connection.execute(f"SHOW {name}").fetchone()[0]
        server.admin = connection
        yield server


@pytest.fixture(scope="module")
def twin(judge, tmp_path_factory):
    listen = {"socket_dir": str(tmp_path_factory.mktemp("sockets"))}
    with Herd(backends=[judge.url], listen=listen, workers={"max": 1}, log={"level": "error"}) as herd:
        herd.socket_dir = listen["socket_dir"]
        yield herd


def give_both(judge, twin, rules, maps=()):
    files = {name: judge.show(name) for name in ("hba_file", "ident_file")}
    own = f"host all {judge.user} 127.0.0.1/32 scram-sha-256"
    for path, lines in zip(files.values(), ([own, *rules], maps), strict=True):
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
    assert not judge.admin.execute("SELECT * FROM pg_hba_file_rules WHERE error IS NOT NULL").fetchall()
    loaded = judge.sql("SELECT pg_conf_load_time()")
    judge.admin.execute("SELECT pg_reload_conf()")
    wait_until(lambda: judge.sql("SELECT pg_conf_load_time()") != loaded)
    twin.reload()
    twin.configure(auth=files)


def first_answer(port, socket_dir, source, database, user):
    """The kind of challenge, or of refusal."""
    with socket.socket(socket.AF_INET if source else socket.AF_UNIX) as client:
        client.settimeout(PATIENCE_SECONDS)
        if source:
            client.bind((source, 0))
        client.connect(("127.0.0.1", port) if source else f"{socket_dir}/.s.PGSQL.{port}")
        client.sendall(
            startup({"user": user} | ({"database": database} if database else {"replication": "on"}))
        )
        with client.makefile("rb") as stream:
            head = stream.read(5)
            body = stream.read(int.from_bytes(head[1:]) - 4)
    if head[:1] == b"R":
        return {0: "admitted", 3: "password", 10: "scram"}[int.from_bytes(body[:4])]
    return next(word for word in ("rejects", "no pg_hba.conf entry", "Peer auth") if word.encode() in body)


def compare(judge, twin, clients, context):
    seen, socket_dir = set(), judge.show("unix_socket_directories")
    for client in clients:
        expected = first_answer(judge.port, socket_dir, *client)
        assert first_answer(twin.port, twin.socket_dir, *client) == expected, (client, context)
        seen.add(expected)
    return seen


def random_rule(rng, has_patterns):
    patterns = [f'"/{pattern}"' for pattern in PATTERNS] * has_patterns
    databases = ["all", "sameuser", "samerole", "samegroup", "replication", "sales", '"all"', "postgres"]
    users = ["all", "+staff", "+sales", "+ann", '"+staff"', '"all"', "bob", "boss", "+missing"]
    fields = [",".join(rng.sample(names + patterns, rng.randint(1, 3))) for names in (databases, users)]
    kind = rng.choice(["local", "host", "host", "hostnossl", "hostnogssenc"])
    address = rng.choice(["all", "samehost", "samenet", "127.0.0.2/32", "127.0.0.0 255.255.255.254", "::/0"])
    method = rng.choice(["reject", "password", "scram-sha-256"])
    return " ".join([kind, *fields, "" if kind == "local" else address, method])


def test_generated_rules_decide_as_in_postgresql(judge, twin):
    rng, seen = random.Random(1), set()
    clients = list(itertools.product(SOURCES, DATABASES, USERS))
    for _ in range(ROUNDS):
        rules = [random_rule(rng, judge.installation.major >= 16) for _ in range(10)]
        give_both(judge, twin, rules)
        seen |= compare(judge, twin, rng.sample(clients, 30), rules)
    assert seen == {"password", "scram", "rejects", "no pg_hba.conf entry"}


def test_generated_maps_decide_as_in_postgresql(judge, twin):
    rng, seen, me = random.Random(1), set(), getpass.getuser()
    identities = [me, "other", f"/^{me}$", f"/^({me})$", f"/^(){me}", f"/(ann)?{me}", "/^(x)y$"]
    users = ["ann", "bob", '"all"', '"+staff"']
    users += ["all", "+sales", "/^b.b"] * (judge.installation.major >= 16)
    for _ in range(ROUNDS):
        maps = ["one other ann"]
        for identity in rng.choices(identities, k=4):
            user = rng.choice(users + [r"bob\1", r"\1"] * ("(" in identity))
            maps.append(f"{rng.choice(['one', 'one', 'two'])} {identity} {user}")
        give_both(judge, twin, ["local all all peer map=one"], maps)
        seen |= compare(judge, twin, [(None, "postgres", user) for user in USERS[:2] + USERS[3:6]], maps)
    assert seen == {"admitted", "Peer auth"}


def random_pattern(rng):
    atoms = [
        r"a",
        r"b",
        r"@",
        r".",
        r"[ab]",
        r"[^@]",
        r"[$]",
        r"[]a]",
        r"\$",
        r"\d",
        r"\w",
        r"\s",
        r"[[:upper:]+]",
        r"{",
        r"a{,1}",
        r"b{e}",
        r"(?:a|ab)",
    ]
    constraints = [r"^", r"$", r"\m", r"\M", r"\y", r"\Y", r"\Z", r"[[:<:]]"]
    pieces = [rng.choice(atoms) + rng.choice(["", "", "*", "+", "?", "{1,2}"]) for _ in range(3)]
    pieces.insert(rng.choice([0, 3]), rng.choice(constraints))
    return "".join(pieces)


@pytest.mark.python_only
def test_patterns_match_as_in_postgresql(judge):
    rng = random.Random(1)
    captures = ["(a|ab)", "^(.*)@", "^(.*?)@", "^(.+?)@.*$", "^([^@]+)@(b|c)$", r"^(\w{1,2}?)"]
    names = [
        "ann",
        "ann\n",
        "a\nb",
        "a b",
        "ab",
        "Staffs",
        "$",
        "12\n",
        "]",
        "a@b@c",
        "a{,1}",
        "b{e}",
        "abab",
    ]
    query = 'SELECT regexp_match(name COLLATE "C", %s) FROM unnest(%s::text[]) AS name'
    for pattern in [*PATTERNS, *captures, *(random_pattern(rng) for _ in range(ROUNDS * 50))]:
        compiled = compile_pattern(f"/{pattern}")
        for name, (expected,) in zip(names, judge.admin.execute(query, [pattern, names]), strict=True):
            found = compiled.search(name)
            assert found == expected if found else (found is None) == (expected is None), (pattern, name)


def test_a_pattern_that_backtracks_refuses_only_its_client(pooler, role, write, caplog):
    pooler.configure(
        auth={"hba_file": write("hba", "host all /^(a|a|aa)+$ all reject", "host all all all md5")}
    )
    assert UNAVAILABLE in attempt(pooler, "a" * 62 + "!")
    assert "takes too long" in caplog.text
    assert attempt(pooler, role) == role


def test_membership_follows_the_server(pooler, admin, make_role, write):
    group, role, root = make_role("NOLOGIN"), make_role(), make_role("SUPERUSER")
    pooler.configure(auth={"hba_file": write("hba", f"host all +{group} all trust"), "cache_ttl": 0})
    assert "no pg_hba.conf entry" in attempt(pooler, role)
    admin.execute(f"GRANT {group}, by_trust TO {role}, {root}")
    assert attempt(pooler, role) == role
    assert "must be listed" in attempt(pooler, root)
    admin.execute(f"REVOKE {group} FROM {role}")
    assert "no pg_hba.conf entry" in attempt(pooler, role)


def test_a_rule_is_not_skipped_while_membership_is_unknown(pooler, server, role, write):
    rules = write("hba", f"host all {role} all md5", "host all +barred all reject", "host all all all trust")
    url = server.dsn("postgres", server.user, "wrong") + "?sslmode=disable"
    users = {role: {"password": "open sesame"}, "listed": {}}
    pooler.configure(backends=[url], auth={"hba_file": rules}, users=users)
    assert UNAVAILABLE in attempt(pooler, "listed")
    assert attempt(pooler, role) == role


@pytest.fixture
def name_server(monkeypatch):
    """What it says of 127.0.0.1: a name, an error, or nothing until an event is set."""
    says, forward = {}, socket.getaddrinfo

    def reverse(*_):
        if isinstance(says["name"], threading.Event):
            says["name"].wait()
        if isinstance(says["name"], str):
            return says["name"], "0"
        raise socket.gaierror(says["name"], "no name")

    def addresses(name, *more, **options):
        known = {"App1.example.com": "127.0.0.1", "liar.example.com": "127.0.0.9"}
        return forward(known.get(name, name), *more, **options)

    monkeypatch.setattr(socket, "getnameinfo", reverse)
    monkeypatch.setattr(socket, "getaddrinfo", addresses)
    return says


@pytest.mark.parametrize(
    ("host", "name", "expected"),
    [
        ("app1.EXAMPLE.com", "App1.example.com", "rejects"),
        (".example.com", "App1.example.com", "rejects"),
        ("example.com", "App1.example.com", "role_"),
        (".app1.example.com", "App1.example.com", "role_"),
        (".example.com", "liar.example.com", "role_"),
        (".example.com", socket.EAI_NONAME, "role_"),
        (".example.com", socket.EAI_AGAIN, UNAVAILABLE),
    ],
)
def test_host_names(pooler, role, write, name_server, host, name, expected):
    pooler.configure(auth={"hba_file": write("hba", f"host all all {host} reject", "host all all all md5")})
    name_server["name"] = name
    answer = attempt(pooler, role)
    assert answer == role if expected == "role_" else expected in answer


def test_a_silent_name_server_holds_up_only_its_rule(pooler, make_role, role, write, name_server):
    rules = write("hba", f"host all {role} .example.com md5", "host all all all md5")
    pooler.configure(auth={"hba_file": rules, "timeout": "50ms"})
    name_server["name"] = answers = threading.Event()
    try:
        assert UNAVAILABLE in attempt(pooler, role)
        assert attempt(pooler, other := make_role()) == other
    finally:
        name_server["name"] = socket.EAI_NONAME
        answers.set()


@pytest.mark.parametrize(
    ("option", "identity"), [("", r"/^(.*)\.apps$"), ("clientname=DN", r"/^CN=(.*)\.apps$")]
)
def test_a_map_leads_from_a_certificate_to_a_role(pooler, tls, authority, make_role, write, option, identity):
    role, other = make_role("IN ROLE by_trust"), make_role("IN ROLE by_trust")
    files = {
        "hba_file": write("hba", f"hostssl all all all cert map=apps {option}"),
        "ident_file": write("ident", "include more"),
    }
    write("more", rf"apps {identity} \1")
    pooler.configure(tls=tls, auth=files)
    mapped, unmapped = (authority.issue(name).as_client for name in (f"{role}.apps", role))
    assert attempt(pooler, role, sslmode="require", **mapped) == role
    assert "certificate authentication failed" in attempt(pooler, other, sslmode="require", **mapped)
    assert "certificate authentication failed" in attempt(pooler, role, sslmode="require", **unmapped)
