"""Translate the [databases] section of pgbouncer.ini."""

import re
from dataclasses import dataclass

from pgherd.config.backend_url import CHOICES
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.config.keys import KeyPath
from pgherd.config.pool import PoolRules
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


@dataclass
class _Database:
    entry: Entry
    own: Unread
    dbname: str  # empty for *
    server: tuple[tuple[str, ...], int]  # hosts and a port
    auth_user: str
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
        server_user=server_user,
        password=password if server_user else "",
    )


def _carry_session(database: _Database, translation: Translation) -> None:
    own, table = database.own, database.table
    if database.dbname:
        translation.put(table, {}, database.entry)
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
        text = "[databases] is empty: give `backends`, and list databases or set other_databases.allow"
        translation.note(None, text, Weight.TO_DO)
        user = general.take("auth_user", str, "") or "postgres"
        translation.put("backends", [backend_url("127.0.0.1", 5432, user=user, **parameters)])
        return
    urls = {}
    for name, database in databases.items():
        hosts, port = database.server
        login = _own_login(database, databases, general)
        urls[name] = [backend_url(host, port, **login, **parameters) for host in hosts]
    usual = "*" if "*" in urls else next(iter(urls))
    translation.put("backends", urls[usual], databases[usual].entry)
    for name in (name for name in urls if urls[name] != urls[usual]):
        translation.put(("databases", name, "backends"), urls[name], databases[name].entry)


def _own_login(database: _Database, databases: dict[str, _Database], general: Unread) -> dict[str, str]:
    """For checks and look-ups: a user, and a database that the server is known to let it into."""
    neighbours = [other for other in databases.values() if other.server == database.server]
    model = database if database.auth_user else next((one for one in neighbours if one.auth_user), None)
    if model is None:
        model = next((one for one in neighbours if one.password), None)
        login = {"user": model.server_user, "password": model.password} if model else {}
        return login | {"dbname": (model or neighbours[0]).dbname}
    user = model.auth_user
    password = next((one.password for one in neighbours if one.server_user == user and one.password), "")
    if name := model.own.take("auth_dbname", str, "") or general.take("auth_dbname", str, ""):
        dbname = databases[name].dbname if name in databases else name
    elif general.take("auth_query", str, ""):
        dbname = model.dbname
        if not dbname:
            general.remark("auth_query", "for *, pgherd runs it in the database postgres, not the client's")
    else:
        dbname = next((one.dbname for one in neighbours if one.auth_user == user and one.dbname), "")
    return {"user": user, "password": password, "dbname": dbname}


def _carry_look_ups(databases: dict[str, _Database], translation: Translation) -> None:
    without = [database for database in databases.values() if not database.auth_user]
    if len(without) == len(databases):
        translation.put("auth.lookup", False)  # auth_file is then the list of who may log in
        return
    translation.note(None, "a superuser or replication role that is not in auth_file needs a [users.NAME]")
    for database in without:
        translation.note(database.entry, "has no auth_user, but its users are looked up too")


def _server_parameters(general: Unread) -> dict[str, str]:
    files = {"sslrootcert": "ca_file", "sslcert": "cert_file", "sslkey": "key_file"}
    parameters = {"sslmode": general.take("server_tls_sslmode", one_of(*CHOICES["sslmode"]), "")}
    for parameter, name in files.items():
        key = f"server_tls_{name}"
        parameters[parameter] = general.take(key, file_of(general, key), "")
    if parameters["sslmode"] == "verify-full" and not parameters["sslrootcert"]:
        parameters["sslrootcert"] = "system"
    timeout = general.take("server_connect_timeout", seconds, None)
    return parameters | {"connect_timeout": "" if timeout is None else str(timeout)}
