"""Translate the [databases] section of pgbouncer.ini."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pgherd.config.auth import DEFAULT_QUERY
from pgherd.config.backend_url import CHOICES
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.config.keys import KeyPath
from pgherd.config.pool import PoolRules
from pgherd.errors import Problem
from pgherd.importers.notes import Weight
from pgherd.importers.pgbouncer_settings import DATABASE_LIMITS, REASONS, carry_limits, carry_pool_settings
from pgherd.importers.pgbouncer_syntax import file_of, parse_pairs
from pgherd.importers.source import Entry
from pgherd.importers.translation import (
    Translation,
    Unread,
    backend_url,
    comma_list,
    host_name,
    one_of,
    seconds,
    whole_number,
)

_SESSION_DEFAULTS = ("client_encoding", "datestyle", "timezone", "application_name")

_Server = tuple[tuple[str, ...], int]  # hosts and a port


class _Login(NamedTuple):
    user: str
    password: str
    dbname: str


@dataclass
class _Database:
    entry: Entry
    own: Unread
    dbname: str  # empty for *
    server: _Server
    auth_user: str
    auth_query: str  # empty for the default
    auth_dbname: str  # a name in [databases]
    server_user: str
    password: str  # that of `server_user`, if it is plain

    @property
    def table(self) -> KeyPath:
        return ("other_databases",) if self.entry.key == "*" else ("databases", self.entry.key)


def translate_databases(section: Unread, general: Unread, translation: Translation) -> None:
    databases = {}
    for name, entry in section.entries.items():
        if name in RESERVED_DATABASES:
            translation.note(entry, "no equivalent: the name is reserved for the admin database")
        else:
            databases[name] = _read(entry, general, translation)
    for database in databases.values():
        _carry_session(database, translation)
        _carry_pool(database, general, translation)
    _settle_fallback_pool(translation)
    if "*" not in databases:
        translation.put("other_databases.allow", False)
    _carry_backends(databases, general, translation)
    _carry_look_ups(databases, translation)
    for database in databases.values():
        database.own.finish(REASONS)


def _read(entry: Entry, general: Unread, translation: Translation) -> _Database:
    own = parse_pairs(entry, translation)
    hosts = own.take("host", lambda text: [*map(host_name, comma_list(text))], [])
    if len(set(hosts)) > 1:
        own.remark("host", "pgherd takes these for a primary and its standbys, not in turn", Weight.GRAVE)
    hosts = hosts or [general.take("unix_socket_dir", str, "")]
    server_user, password = own.take("user", str, ""), own.take("password", str, "")
    if not server_user:
        own.remark("password", "has no effect without user=", Weight.HARMLESS)
    elif re.fullmatch(r"md5[0-9a-f]{32}|SCRAM-SHA-256\$.*", password):
        own.remark("password", "is hashed: give the plain one as server_password", Weight.TO_DO)
        password = ""
    return _Database(
        entry,
        own,
        dbname="" if entry.key == "*" else own.take("dbname", str, entry.key),
        server=(tuple(dict.fromkeys(hosts)), own.take("port", whole_number, 5432)),
        auth_user=own.take("auth_user", str, "") or general.take("auth_user", str, ""),
        auth_query=own.take("auth_query", str, "") or general.take("auth_query", str, ""),
        auth_dbname=own.take("auth_dbname", str, "") or general.take("auth_dbname", str, ""),
        server_user=server_user,
        password=password if server_user else "",
    )


def _carry_session(database: _Database, translation: Translation) -> None:
    own, table = database.own, database.table
    if database.dbname:
        translation.put(table, {}, database.entry)
        if database.dbname != database.entry.key:
            own.carry("dbname", str, (*table, "dbname"))
    else:
        own.remark(
            "dbname", "no equivalent for *: other names go to the same name on the server", Weight.GRAVE
        )
    own.carry("user", str, (*table, "server_user"))
    if database.password:
        own.carry("password", str, (*table, "server_password"))
    defaults = {name: own.take(name, str, "").replace("'", "''") for name in _SESSION_DEFAULTS}
    statements = [f"SET {name} = '{value}'" for name, value in defaults.items() if value]
    if query := own.take("connect_query", str, ""):
        statements.append(query)
        own.remark("connect_query", "if it fails, clients get its error, which PgBouncer only logs")
    if re.search(r"\b(prepare|listen|temp|temporary|pg_advisory_lock)\b", query, re.IGNORECASE):
        text = "may leave no prepared statement, LISTEN, temporary object or lock: try it"
        own.remark("connect_query", text, Weight.TO_DO)
    if statements:
        translation.put((*table, "connect_query"), "; ".join(statements), database.entry)


def _carry_pool(database: _Database, general: Unread, translation: Translation) -> None:
    if database.dbname:
        carry_limits(database.own, general, DATABASE_LIMITS, database.table)
        carry_pool_settings(database.own, (*database.table, "pool"))
        return
    carry_pool_settings(database.own, ("*",))
    for key, target in DATABASE_LIMITS.items():
        for section in (database.own, general):
            if section.take(key, whole_number, 0):
                section.remark(key, f"does not hold for *: list each database, and give it {target}")


def _settle_fallback_pool(translation: Translation) -> None:
    """What * sets becomes the general rule, so the named databases must spell out what they had."""
    for key, value in translation.data.pop("*", {}).items():
        former = translation.get(("pool", key))
        for name in translation.get("databases") or ():
            if translation.get(("databases", name, "pool", key)) is None:
                usual = PoolRules().model_dump()[key] if former is None else former
                translation.put(("databases", name, "pool", key), usual)
        translation.put(("pool", key), value)


def _carry_backends(databases: dict[str, _Database], general: Unread, translation: Translation) -> None:
    parameters = _server_parameters(general)
    general.take("auth_dbname", str, "")
    if not databases:
        text = "[databases] is empty: correct `backends`, and list databases or set other_databases.allow"
        translation.refuse(Problem("", text), is_outside_the_file=True)
        user = general.take("auth_user", str, "") or "postgres"
        translation.put("backends", [backend_url("127.0.0.1", 5432, user=user, **parameters)])
        return
    urls = {}
    for name, database in databases.items():
        hosts, port = database.server
        login = _own_login(database.server, databases)._asdict()
        urls[name] = [backend_url(host, port, **login, **parameters) for host in hosts]
    usual = "*" if "*" in urls else next(iter(urls))
    translation.put("backends", urls[usual], databases[usual].entry)
    for name in (name for name in urls if urls[name] != urls[usual]):
        translation.put(("databases", name, "backends"), urls[name], databases[name].entry)


def _own_login(server: _Server, databases: dict[str, _Database]) -> _Login:
    """For checks and look-ups: a user, and a database that the server is known to let it into."""
    # First comes *, which can have no look-up settings of its own.
    served = sorted(
        (one for one in databases.values() if one.server == server), key=lambda one: one.dbname != ""
    )
    if model := next((one for one in served if one.auth_user), None):
        user = model.auth_user
        password = next((one.password for one in served if one.server_user == user and one.password), "")
        dbname = _look_up_dbname(model, databases)
        if not (dbname or model.auth_query):
            dbname = next((one.dbname for one in served if one.auth_user == user and one.dbname), "")
        return _Login(user, password, dbname)
    if model := next((one for one in served if one.password), None):
        return _Login(model.server_user, model.password, model.dbname)
    return _Login("", "", served[0].dbname)


def _look_up_dbname(database: _Database, databases: dict[str, _Database]) -> str:
    """Where PgBouncer runs its query, by the name on the server. Empty for wherever the client goes."""
    name = database.auth_dbname
    return (databases[name].dbname if name in databases else name) or database.dbname


def _carry_look_ups(databases: dict[str, _Database], translation: Translation) -> None:
    without = [database for database in databases.values() if not database.auth_user]
    if len(without) == len(databases):
        translation.put("auth.lookup", False)  # auth_file is then the list of who may log in
        return
    translation.note(None, "a superuser or replication role that is not in auth_file needs a [users.NAME]")
    for database in without:
        translation.note(database.entry, "has no auth_user, but its users are looked up too")
    if (fallback := databases.get("*")) and fallback.auth_user:
        fallback.own.carry("auth_query", str, "auth.query")
        if fallback.auth_query and not fallback.auth_dbname:
            text = "pgherd runs auth_query in the database postgres, not in the client's"
            translation.note(fallback.entry, text)
    for database in databases.values():
        if database.auth_user and database.dbname:
            _carry_own_look_up(database, databases, translation)


def _carry_own_look_up(
    database: _Database, databases: dict[str, _Database], translation: Translation
) -> None:
    """Only what differs from its server's URL and from auth.query, since it takes one more connection."""
    usual, dbname = _own_login(database.server, databases), _look_up_dbname(database, databases)
    elsewhere = databases.get(database.auth_dbname, database)
    if elsewhere.server != database.server:
        text = "no equivalent for an auth_dbname on another server: its users are looked up on its own"
        translation.note(database.entry, text)
    own = {}
    if database.auth_user != usual.user:
        own["auth_user"] = database.auth_user
    if database.auth_query != (translation.get("auth.query") or ""):
        own["auth_query"] = database.auth_query or DEFAULT_QUERY
    if database.auth_query and (own or dbname != usual.dbname):
        own["auth_dbname"] = dbname
    for key, value in own.items():
        translation.put((*database.table, key), value, database.entry)


def _server_parameters(general: Unread) -> dict[str, str]:
    files = {"sslrootcert": "ca_file", "sslcert": "cert_file", "sslkey": "key_file"}
    parameters = {"sslmode": general.take("server_tls_sslmode", one_of(*CHOICES["sslmode"]), "")}
    for parameter, name in files.items():
        key = f"server_tls_{name}"
        parameters[parameter] = general.take(key, file_of(general, key), "")
    if parameters["sslmode"] == "verify-full" and not parameters["sslrootcert"]:
        parameters["sslrootcert"] = "system"
    if general.take("server_tls_protocols", str.lower, "") == "tlsv1.3":
        parameters["ssl_min_protocol_version"] = "TLSv1.3"
    else:
        general.remark("server_tls_protocols", "pgherd uses TLS 1.2 or later", Weight.HARMLESS)
    timeout = general.take("server_connect_timeout", seconds, None)
    return parameters | {"connect_timeout": "" if timeout is None else str(timeout)}
