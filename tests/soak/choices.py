"""The values that a soak gives to the settings. A live setting that has none here is an error."""

import re
from typing import Literal, get_args, get_origin

from pgherd.config.base import alternatives, is_live, is_remote
from pgherd.config.keys import entry_type, follow, known_keys, section_type
from tests.soak.cluster import DATABASE_OF, PASSWORD
from tests.soak.journal import Symptom

TOKEN = "a-token-for-the-soak-0123456789"
LONG = ["40s", "50s"]  # limits that nobody should reach, however busy the machine
_NAMED = re.compile(r"^(users|databases|applications)\.\w+")


def first_settings(site):
    """The first row of each lasting choice, and what never changes."""
    settings = {"listen.port": site.port, "api.port": site.api_port, "cluster.instance": 1}
    settings |= {"listen.socket_dir": str(site.directory), "pool.mode": "transaction"}
    settings |= {f"databases.{name}.dbname": "postgres" for name in DATABASE_OF.values()}
    for rows in site.lasting:
        settings |= rows[0]
    return settings


def lasting(site):
    """Changes that no client may notice. Each is a list of rows; keys that depend on each other share one."""
    cluster, secret = site.cluster, site.cluster.secret
    users_file = site.file("users", "".join(f'"{user}" "{secret}"\n' for user in DATABASE_OF))
    rules = site.file("hba", "local all all scram-sha-256\nhost all all 127.0.0.0/8 scram-sha-256\n")
    deferred_rules = site.file("patterns", "local all all md5\nhost /. all samenet scram-sha-256\n")
    plain, locked, authority = site.identity, site.locked_identity, site.authority
    other = authority.issue("localhost", "127.0.0.1")
    values = {
        "backends": [cluster.urls("disable"), cluster.urls("require"), cluster.urls("disable")[::-1]],
        "databases.far.backends": [cluster.urls(mode, tapped=True) for mode in ("disable", "require")],
        "databases.reports.target": ["prefer-standby", "standby", "primary"],
        "databases.unused.dbname": [None, "postgres"],
        "databases.near.max_clients": [None, 100],
        "databases.near.connect_query": [None, "SELECT 1", "SET geqo_effort = 4"],
        "other_databases.connect_query": [None, "SELECT 1"],
        "databases.far.pool.size": [2, 1, None],
        "users.ann.password": [None, secret],
        "users.bob.server_password_file": [None, site.file("password", PASSWORD)],
        "users.bob.max_clients": [None, 100],
        "users.bob.max_servers": [None, 8],
        "databases.near.max_servers": [None, 8],
        "applications.absent.weight": [None, 3],
        "applications.absent.max_servers": [None, 2],
        "users.ann.pool.size": [None, 2, 5],
        "listen.host": ["127.0.0.1", ["127.0.0.1", "127.0.0.2"]],
        "listen.backlog": [4096, 64],
        "listen.max_clients": [10000, 100],
        "listen.keepalive_idle": ["1min", "1s"],
        "listen.keepalive_interval": ["10s", "1s"],
        "listen.tcp_user_timeout": ["2min", 0],
        "auth.method": ["scram-sha-256", "md5"],
        "auth.options": [None, "clientname=CN"],
        "auth.hba_file": [None, rules, deferred_rules],
        "auth.query": [None, "SELECT usename, passwd FROM pg_shadow WHERE usename = $1"],
        "auth.cache_ttl": ["2s", "100ms", "1min"],
        "auth.ident_file": [None, site.file("ident", "staff /^(.*)$ \\1\n")],
        "auth.timeout": LONG,
        "auth.ca_file": [None, authority.file],
        "auth.keytab_file": [None, site.file("keytab", "")],
        "auth.server_password_command": [None, "true"],
        "auth.server_password_ttl": ["5min", "2s"],
        "users.bob.server_password_command": [None, f"cat '{site.file('printed', PASSWORD)}'"],
        "auth.proxy_from": [None, ["192.0.2.0/24"]],
        "pool.size": [3, 1, 2, 4, 6],
        "pool.wait_timeout": LONG,
        "pool.standby_wait": ["20ms", 0, "200ms"],
        "pool.wait_notice": ["5s", "1ms"],
        "pool.failover_timeout": LONG,
        "pool.idle_in_transaction_timeout": [0, *LONG],
        "pool.client_idle_timeout": [0, *LONG],
        "pool.query_timeout": [0, *LONG],
        "pool.transaction_timeout": [0, *LONG],
        "pool.server_idle_timeout": ["10min", "50ms"],
        "pool.server_lifetime": ["1h", "1s"],
        "pool.max_pinned": [None, 1, 6],
        "pool.track_settings": [None, ["app.tag", "role"]],
        "pool.server_statements": [256, 1, 4],
        "pool.client_statement_bytes": ["64MB", "4MB"],
        "pool.backend_limit": ["auto", 0, 4],
        "pool.application_name_add_host": [None],  # tellers check their names
        "pool.max_pools": [1024, 64],
        "pool.pause_timeout": LONG,
        "workers.min": [1, 2],
        "workers.idle_timeout": [0, "100ms"],
        "workers.retire_after_clients": [0, 0, 10],
        "workers.drain_delay": [0, "100ms"],
        "workers.drain_timeout": LONG,
        "workers.unresponsive_timeout": ["20s", "30s"],
        "accept.auto_threshold": [64, 2],
        "spare.min": [2, 1],
        "spare.max": [4, 2],
        "spare.delay": [None, "200ms"],
        "spare.utilisation": [0.5, 0.02],
        "limits.login_timeout": LONG,
        "limits.max_pending_logins": [2048, 64],
        "cluster.check_interval": ["500ms", "100ms"],
        "cluster.check_timeout": ["20s", "30s"],
        "cluster.abandon_after": LONG,
        "cluster.max_lag": LONG,
        "cluster.weights": [{f"127.0.0.1:{cluster.standby.port}": weight} for weight in (1, 2)],
        "cluster.resolve_interval": ["15s", "1s"],
        "cluster.resolve_timeout": ["20s", "30s"],
        "cluster.peers.1": [None, f"127.0.0.1:{site.port}"],
        "admin.users": [None, ["ann"]],
        "admin.stats_users": [None, ["bob"]],
        "admin.max_clients": [64, 1],
        "api.allowed_hosts": [None, ["pooler.invalid"]],
        "log.level": ["info", "debug", "warning"],
        "log.max_rate": [200, 1000],
        "log.slow_statement": [0, "1h"],
    }
    strategies = ["auto", "herd", "serial", "lifo", "exclusive", "reuseport"]
    together = {
        **{
            (f"{table}.server_user", f"{table}.server_password"): [(None, None), ("ann", PASSWORD)]
            for table in ("databases.spare", "other_databases")
        },
        ("databases.aside.auth_query", "databases.aside.auth_user", "databases.aside.auth_dbname"): [
            (None, None, None),
            ("SELECT usename, passwd FROM pg_shadow WHERE usename = $1", "postgres", "postgres"),
        ],
        ("auth.lookup", "auth.users_file"): [(True, None), (True, users_file), (False, users_file)],
        # Each shape has room for all the clients and their cancel requests.
        ("workers.max", "workers.clients_per_worker", "spare.strategy"): [
            *[(count, 0, "static") for count in (3, 2, 5)],
            *[(4, 0, "load"), (8, 4, "gentle"), (8, 4, "lazy"), (30, 1, "aggressive")],
        ],
        ("accept.strategy", "accept.plugins.example"): [
            *[(name, None) for name in strategies],
            ("example", site.plugin),
        ],
        ("tls.cert_file", "tls.key_file", "tls.key_password"): [
            (str(plain.cert), str(plain.key), None),
            (str(locked.cert), str(locked.key), PASSWORD),
        ],
        ("tls.ca_file", "tls.crl_file"): [(None, None), (authority.file, authority.revoke(other))],
        ("api.cert_file", "api.key_file"): [(str(each.cert), str(each.key)) for each in (plain, other)],
        ("api.token", "api.token_file"): [(TOKEN, None), (None, site.file("token", TOKEN[::-1]))],
        ("api.read_token", "api.read_token_file"): [
            (f"read-{TOKEN}", None),
            (None, site.file("read-token", f"look-{TOKEN}")),
        ],
    }
    listed = [[{key: value} for value in row] for key, row in values.items()]
    listed += [[dict(zip(keys, row, strict=True)) for row in rows] for keys, rows in together.items()]
    unlisted = forgotten(listed, brief(site))
    return listed + [[{key: value} for value in row] for key in unlisted if (row := _enumerated(key))]


def brief(site):
    """Changes that last a moment, each with the symptoms that it explains."""
    sockets = site.directory / "sockets"
    sockets.mkdir(exist_ok=True)
    no_login, gave_up = Symptom.NO_LOGIN, Symptom.GAVE_UP
    return [
        ({"pool.min_size": 2}, []),
        ({"pool.size": 6, "pool.backend_limit": 0, "applications.absent.reserved_servers": 1}, []),
        ({"pool.mode": "session"}, []),
        ({"pool.mode": "statement"}, [Symptom.REFUSED]),
        ({"pool.session_state": "pin"}, []),
        ({"pool.session_state": "reject"}, [Symptom.REFUSED]),
        ({"pool.client_statement_bytes": 300}, [Symptom.REFUSED]),
        ({"pool.wait_timeout": "2ms"}, [gave_up, no_login]),
        ({"pool.query_timeout": "2ms"}, [Symptom.TIMED_OUT, no_login]),
        ({"pool.idle_in_transaction_timeout": "1ms"}, [Symptom.LOST]),
        ({"pool.client_idle_timeout": "2ms"}, [Symptom.LOST]),
        ({"databases.near.max_clients": 1, "users.bob.max_clients": 1}, [no_login]),
        ({"listen.max_clients": 4, "listen.when_full": "wait"}, []),
        ({"listen.max_clients": 4, "listen.when_full": "refuse"}, [no_login]),
        ({"listen.port": site.other_port}, [no_login]),
        ({"listen.socket_dir": str(sockets)}, [no_login]),
        ({"limits.login_timeout": "2ms", "limits.max_pending_logins": 1}, [no_login]),
        ({"other_databases.allow": False}, [no_login]),
        ({"tls.mode": "require"}, [no_login]),
        ({"tls.mode": "disable"}, [no_login]),
        ({"auth.method": "trust", "auth.hba_file": None}, []),
        # Its checks of a password are outside the pool.
        ({"auth.method": "passthrough", "auth.hba_file": None}, [Symptom.EXCESS]),
    ]


def _live_keys():
    for path in known_keys():
        entry = section_type(entry_type(follow(path)[1]))
        for whole in [(*path, "NAME", name) for name in entry.model_fields] if entry else [path]:
            if all(map(is_live, follow(whole)[0])):
                yield ".".join(whole)


def forgotten(lasting_choices, brief_choices):
    rows = [*(row for rows in lasting_choices for row in rows), *(row for row, _ in brief_choices)]
    given = {_NAMED.sub(r"\1.NAME", key) + "." for row in rows for key in row}
    return [key for key in _live_keys() if not any(each.startswith(f"{key}.") for each in given)]


def _enumerated(key):
    """All the values of a switch or a choice, after its default."""
    kinds = list(alternatives(follow(key.split("."))[1]))
    if kinds == [bool]:
        return [None, False, True]
    return [None, *get_args(kinds[0])] if get_origin(kinds[0]) is Literal else []


def is_for_rest(key):
    """A URL's TLS may not be weakened over REST, and a change to a user needs the server's word."""
    is_guarded = key.endswith("backends") or key.startswith("users.")
    return all(map(is_remote, follow(key.split("."))[0])) and not is_guarded


def shown(changes):
    """Without the passwords in URLs, which say nothing."""
    return re.sub(r"postgresql://[^@]*@", "", ", ".join(f"{key}={value}" for key, value in changes.items()))
