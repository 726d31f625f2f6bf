"""Translate pgbouncer.ini."""

import re
from collections.abc import Callable
from pathlib import Path

from pgherd.config.backend_url import CHOICES
from pgherd.config.cluster import MAX_INSTANCE
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.config.keys import KeyPath
from pgherd.config.pool import PoolRules
from pgherd.importers.pgbouncer_syntax import locate, parse_ini, parse_pairs
from pgherd.importers.source import Entry, SourceError
from pgherd.importers.translation import (
    Reader,
    Translation,
    Unread,
    backend_url,
    comma_list,
    one_of,
    seconds,
    whole_number,
)

MAX_SERVER_STATEMENTS = 2000

# Settings of a pool, which [pgbouncer], a database and a user spell alike.
_POOL_SETTINGS: dict[str, tuple[Reader, str]] = {
    "pool_mode": (one_of("session", "transaction", "statement"), "mode"),
    "min_pool_size": (whole_number, "min_size"),
    "query_wait_timeout": (seconds, "wait_timeout"),
    "query_wait_notify": (seconds, "wait_notice"),
    "query_timeout": (seconds, "query_timeout"),
    "client_idle_timeout": (seconds, "client_idle_timeout"),
    "idle_transaction_timeout": (seconds, "idle_in_transaction_timeout"),
    "server_idle_timeout": (seconds, "server_idle_timeout"),
    # 0 means "use a connection once", where for us it turns the limit off.
    "server_lifetime": (lambda text: seconds(text) or "1ms", "server_lifetime"),
}
_METHODS = {
    **{method: method for method in ("scram-sha-256", "md5", "cert", "trust", "hba")},
    "plain": "md5",
    "any": "trust",
    "pam": "passthrough",
    "ldap": "passthrough",
}
_REASONS = {
    "logfile syslog* log_* stats_period": "pgherd logs to standard error; see [log]",
    "pidfile service_name job_name": "pgherd stays in the foreground",
    "user": "give `pgherd run --user`",
    "server_reset_query*": "pgherd resets a connection itself, as far as it has been changed",
    "server_check_* server_fast_close": "pgherd notices a dead connection before a client gets it",
    "ignore_startup_parameters track_extra_parameters": "every start-up parameter and SET follows its client",
    "reserve_pool*": "there is no reserve; raise pool.size",
    "max_db_connections max_user_connections": "set max_servers for each database or user",
    "max_db_client_connections max_user_client_connections": "set max_clients for each database or user",
    "server_round_robin": "pool.shuffle does this for tests",
    "so_reuseport": "one pgherd has several workers; see workers.max",
    "pkt_buf sbuf_loopcnt max_packet_size": "messages of any size stream through",
    "server_login_retry": "reconnection backs off by itself",
    "client_encoding datestyle timezone application_name connect_query": "use ALTER DATABASE ... SET",
    "unix_socket_mode unix_socket_group": "the permissions of listen.socket_dir decide who may connect",
    "transaction_timeout": "PostgreSQL 17 has a setting of that name",
}


def translate(path: Path) -> Translation:
    translation = Translation()
    sections = parse_ini(path).sections
    for entry in sections["pgbouncer"]:
        _refuse_comment_or_quotes(entry)
    general = Unread(sections["pgbouncer"], translation)

    translation.put("backends", [])  # a placeholder, so that it comes first
    _listening(general, translation)
    _pool_settings(general, ("pool",), size_key="default_pool_size")
    if statements := general.take("max_prepared_statements", whole_number, 0):
        translation.put("pool.server_statements", min(statements, MAX_SERVER_STATEMENTS))
    if not 0 < statements <= MAX_SERVER_STATEMENTS:
        general.remark(
            "max_prepared_statements", f"pgherd always keeps some, at most {MAX_SERVER_STATEMENTS}"
        )
    _authentication(general, translation)
    _tls(general, translation)
    named = _databases(Unread(sections["databases"], translation), general, translation)
    if not any(section.take("auth_user", str, "") for section in (general, *named)):
        translation.put("auth.lookup", False)  # auth_file is then the list of who may log in
    elif not any(section.take("auth_dbname", str, "") for section in (general, *named)):
        general.remark("auth_query", "pgherd runs it in the URL's database, not in each client's: name one")
    for user in Unread(sections["users"], translation).entries.values():
        own = _pairs(user, translation)
        _pool_settings(own, ("users", user.key, "pool"))
        own.carry("max_user_client_connections", whole_number, ("users", user.key, "max_clients"))
        own.carry("max_user_connections", whole_number, ("users", user.key, "max_servers"))
        own.finish(_REASONS)
    _peers(Unread(sections["peers"], translation), general, translation)
    general.carry("verbose", lambda text: "debug" if whole_number(text) else "info", "log.level")
    if general.take("dns_max_ttl", seconds, 1):
        general.carry("dns_max_ttl", seconds, "cluster.resolve_interval")
    else:
        general.remark("dns_max_ttl", "no equivalent for 0; see cluster.resolve_interval")
    general.finish(_REASONS)
    return translation


def _refuse_comment_or_quotes(entry: Entry) -> None:
    """PgBouncer takes both for part of the value, which is never what was meant."""
    if "query" in entry.key and not entry.key.startswith("query_"):
        return
    if re.search(r"(^|\s)[;#]", entry.value):
        raise SourceError(f"{entry.place}: {entry.key}: a comment needs a line of its own")
    if re.fullmatch(r"""(["']).*\1""", entry.value):
        raise SourceError(f"{entry.place}: {entry.key}: PgBouncer takes no quotes around a value here")


def _pairs(entry: Entry, translation: Translation) -> Unread:
    return Unread(parse_pairs(entry), translation)


def _file_of(section: Unread, key: str) -> Callable[[str], str]:
    return lambda name: name and str(locate(name, section.taken[key].place))


def _listening(general: Unread, translation: Translation) -> None:
    general.carry("listen_addr", comma_list, "listen.host", [])
    general.carry("listen_port", whole_number, "listen.port", 6432)
    if general.take("unix_socket_dir", str, "").startswith("@"):
        general.remark("unix_socket_dir", "no equivalent for an abstract socket")
    else:
        general.carry("unix_socket_dir", _file_of(general, "unix_socket_dir"), "listen.socket_dir", "/tmp")
    general.carry("listen_backlog", whole_number, "listen.backlog")
    general.carry("max_client_conn", whole_number, "listen.max_clients", 100)
    translation.put("listen.when_full", "refuse")
    for key, target in (("tcp_keepidle", "keepalive_idle"), ("tcp_keepintvl", "keepalive_interval")):
        general.carry(key, lambda text: seconds(text) or None, f"listen.{target}")
        if general.take(key, seconds, None) == 0:
            general.remark(key, f"no equivalent for 0, the system's default: listen.{target} has its own")
    general.carry("tcp_user_timeout", lambda text: seconds(text, "ms"), "listen.tcp_user_timeout")


def _pool_settings(section: Unread, table: KeyPath, size_key: str = "pool_size") -> None:
    section.carry(size_key, lambda text: whole_number(text) or None, (*table, "size"))
    if section.take(size_key, whole_number, None) == 0:
        section.remark(size_key, "no equivalent for 0: a pool always has a size")
    for key, (read, target) in _POOL_SETTINGS.items():
        section.carry(key, read, (*table, target))


def _authentication(general: Unread, translation: Translation) -> None:
    auth_type = general.take("auth_type", one_of(*_METHODS), "md5")
    if auth_type == "hba":
        if not general.take("auth_hba_file", str, ""):
            raise SourceError(f"{general.taken['auth_type'].place}: auth_type: hba needs an auth_hba_file")
        general.carry("auth_hba_file", _file_of(general, "auth_hba_file"), "auth.hba_file")
    else:
        translation.put("auth.method", _METHODS[auth_type], general.taken.get("auth_type"))
        general.remark("auth_hba_file", "has no effect, since auth_type is not hba")
    if _METHODS[auth_type] != auth_type:
        general.remark("auth_type", f'no equivalent for {auth_type}; "{_METHODS[auth_type]}" is the nearest')
    if _METHODS[auth_type] == "trust" and set(translation.get("listen.host")) - {
        "localhost",
        "127.0.0.1",
        "::1",
    }:
        general.remark("auth_type", "pgherd trusts clients on other hosts only by a rule in auth.hba_file")
    general.carry("auth_file", _file_of(general, "auth_file"), "auth.users_file")
    general.carry("auth_query", str, "auth.query")
    general.carry("client_login_timeout", seconds, "limits.login_timeout")
    general.carry("admin_users", comma_list, "admin.users")
    general.carry("stats_users", comma_list, "admin.stats_users")


def _tls(general: Unread, translation: Translation) -> None:
    files = {"cert_file", "key_file", "ca_file"}
    mode = general.take("client_tls_sslmode", one_of(*CHOICES["sslmode"]), "disable")
    for name in sorted(files):
        key = f"client_tls_{name}"
        if mode == "disable":
            general.remark(key, "has no effect, since client_tls_sslmode is disable")
        else:
            general.carry(key, _file_of(general, key), f"tls.{name}")
    if mode != "disable":
        origin = general.taken["client_tls_sslmode"]
        translation.put("tls.mode", "allow" if mode in ("allow", "prefer") else "require", origin)
    if mode != "disable" and "client_tls_protocols" in general.entries:
        protocols = {name.lower() for name in general.take("client_tls_protocols", comma_list, ())}
        translation.put("tls.min_version", "1.3" if protocols == {"tlsv1.3"} else "1.2")
        if not protocols <= {"secure", "tlsv1.2", "tlsv1.3"}:
            general.remark("client_tls_protocols", "no equivalent for anything before TLS 1.2")
    if mode.startswith("verify") and translation.get("auth.method") != "cert":
        general.remark("client_tls_sslmode", "to demand certificates, use clientcert= in auth.hba_file")


def _databases(databases: Unread, general: Unread, translation: Translation) -> list[Unread]:
    """Returns the settings of each."""
    named = []
    parameters = _server_parameters(general)
    clusters: dict[str, list[str]] = {}
    dbnames = {
        name: _pairs(entry, Translation()).take("dbname", str, name)
        for name, entry in databases.entries.items()
        if name not in RESERVED_DATABASES
    }
    for name, entry in databases.entries.items():
        if name in RESERVED_DATABASES:
            translation.note(entry, "no equivalent: the name is reserved for the admin database")
            continue
        own = _pairs(entry, translation)
        named.append(own)
        clusters[name] = _urls(own, general, parameters, dbnames)
        if name == "*":
            _pool_settings(own, ("*",))
            own.remark("dbname", "no equivalent for *: other names go to the same name on the server")
        else:
            translation.put(("databases", name), {}, entry)
            own.carry("dbname", str, ("databases", name, "dbname"))
            own.carry("max_db_client_connections", whole_number, ("databases", name, "max_clients"))
            own.carry("max_db_connections", whole_number, ("databases", name, "max_servers"))
            _pool_settings(own, ("databases", name, "pool"))
        own.finish(_REASONS)

    if not clusters:
        translation.note(None, "[databases] is empty: `backends` stands for a server on this host")
        user = general.take("auth_user", str, "") or "postgres"
        clusters["*"] = [backend_url("127.0.0.1", 5432, user=user, **parameters)]
    elif "*" not in clusters:
        translation.note(None, "there is no * database, but pgherd sends every other name to `backends`")
    usual = "*" if "*" in clusters else next(iter(clusters))
    translation.put("backends", clusters[usual], databases.entries.get(usual))
    for name, urls in clusters.items():
        if urls != clusters[usual]:
            translation.put(("databases", name, "backends"), urls, databases.entries[name])
    _settle_fallback_pool(translation)
    return named


def _settle_fallback_pool(translation: Translation) -> None:
    """What * sets becomes the general rule, so the named databases must spell out what they had."""
    for key, value in translation.data.pop("*", {}).items():
        former = translation.get(("pool", key))
        for name in translation.get("databases") or ():
            if translation.get(("databases", name, "pool", key)) is None:
                usual = PoolRules().model_dump()[key] if former is None else former
                translation.put(("databases", name, "pool", key), usual)
        translation.put(("pool", key), value)


def _server_parameters(general: Unread) -> dict[str, str]:
    files = {"sslrootcert": "ca_file", "sslcert": "cert_file", "sslkey": "key_file"}
    parameters = {"sslmode": general.take("server_tls_sslmode", one_of(*CHOICES["sslmode"]), "")}
    for parameter, name in files.items():
        key = f"server_tls_{name}"
        parameters[parameter] = general.take(key, _file_of(general, key), "")
    if parameters["sslmode"] == "verify-full" and not parameters["sslrootcert"]:
        parameters["sslrootcert"] = "system"
    timeout = general.take("server_connect_timeout", seconds, None)
    return parameters | {"connect_timeout": "" if timeout is None else str(timeout)}


def _urls(own: Unread, general: Unread, parameters: dict[str, str], dbnames: dict[str, str]) -> list[str]:
    hosts = own.take("host", comma_list, []) or [general.take("unix_socket_dir", str, "")]
    if len(hosts) > 1:
        own.remark("host", "PgBouncer takes these in turn; pgherd takes them for a primary and its standbys")
    port = own.take("port", whole_number, 5432)
    user = own.take("auth_user", str, "") or general.take("auth_user", str, "")
    dbname = own.take("auth_dbname", str, "") or general.take("auth_dbname", str, "")
    dbname = dbnames.get(dbname, dbname)  # it names an entry of [databases]
    password = ""
    if forced_user := own.take("user", str, ""):
        own.remark("user", "no equivalent: each client logs in to the server as itself")
    if forced_user and not user:
        user, password = forced_user, own.take("password", str, "")
    if re.fullmatch(r"md5[0-9a-f]{32}|SCRAM-SHA-256\$.*", password):
        own.remark("password", "no equivalent: it is hashed, and the plain one is needed")
        password = ""
    return [
        backend_url(host, port, user=user, password=password, dbname=dbname, **parameters) for host in hosts
    ]


def _peers(peers: Unread, general: Unread, translation: Translation) -> None:
    instance = general.take("peer_id", whole_number, 0)
    if 0 < instance <= MAX_INSTANCE:
        translation.put("cluster.instance", instance)
    elif instance:
        general.remark("peer_id", f"no equivalent: cluster.instance is at most {MAX_INSTANCE}")
    for number, entry in peers.entries.items():
        if not (0 < instance <= MAX_INSTANCE and number.isdecimal() and 0 < int(number) <= MAX_INSTANCE):
            translation.note(entry, f"no equivalent: it and peer_id must be from 1 to {MAX_INSTANCE}")
            continue
        own = _pairs(entry, translation)
        host, port = own.take("host", str, ""), own.take("port", whole_number, 6432)
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        translation.put(("cluster", "peers", str(int(number))), address, entry)
        own.finish(_REASONS)
