"""Translate pgbouncer.ini."""

from pathlib import Path

from pgherd.config.backend_url import CHOICES
from pgherd.config.cluster import MAX_INSTANCE
from pgherd.importers.notes import Weight
from pgherd.importers.pgbouncer_databases import translate_databases
from pgherd.importers.pgbouncer_settings import REASONS, USER_LIMITS, carry_limits, carry_pool_settings
from pgherd.importers.pgbouncer_syntax import file_of, parse_ini, parse_pairs
from pgherd.importers.translation import (
    Translation,
    Unread,
    boolean,
    comma_list,
    one_of,
    seconds,
    whole_number,
)

MAX_SERVER_STATEMENTS = 2000
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}

_METHODS = {
    **{method: method for method in ("scram-sha-256", "md5", "cert", "trust", "hba", "ldap", "pam")},
    "plain": "md5",
    "any": "trust",
}


def translate(path: Path, translation: Translation) -> None:
    sections = parse_ini(path, translation).sections
    general = Unread(sections["pgbouncer"], translation)
    translation.put("backends", [])  # a placeholder, so that it comes first
    _listening(general, translation)
    _pools(general, translation)
    _authentication(general, translation)
    _tls(general, translation)
    translate_databases(Unread(sections["databases"], translation), general, translation)
    _users(Unread(sections["users"], translation), general, translation)
    _peers(Unread(sections["peers"], translation), general, translation)
    general.carry("verbose", lambda text: "debug" if whole_number(text) else "info", "log.level")
    general.carry("log_connections", boolean, "log.connections")
    if general.take("dns_max_ttl", seconds, 1):
        general.carry("dns_max_ttl", seconds, "cluster.resolve_interval")
    else:
        general.remark("dns_max_ttl", "no equivalent for 0; see cluster.resolve_interval")
    general.finish(REASONS)


def _pools(general: Unread, translation: Translation) -> None:
    carry_pool_settings(general, ("pool",), size_key="default_pool_size")
    general.carry("application_name_add_host", boolean, "pool.application_name_add_host")
    if statements := general.take("max_prepared_statements", whole_number, 0):
        translation.put("pool.server_statements", min(statements, MAX_SERVER_STATEMENTS))
    if not 0 < statements <= MAX_SERVER_STATEMENTS:
        text = f"pgherd always keeps some, at most {MAX_SERVER_STATEMENTS}"
        general.remark("max_prepared_statements", text, Weight.HARMLESS)
    # PgBouncer keeps min_pool_size only where there is a client or a forced user.
    translation.put("pool.prewarm", False)


def _users(users: Unread, general: Unread, translation: Translation) -> None:
    for user in users.entries.values():
        own = parse_pairs(user, translation)
        carry_pool_settings(own, ("users", user.key, "pool"))
        carry_limits(own, general, USER_LIMITS, ("users", user.key))
        own.finish(REASONS)
    for key, target in USER_LIMITS.items():
        if general.take(key, whole_number, 0):
            general.remark(key, f"holds only for those in [users]: give each other user its own {target}")


def _listening(general: Unread, translation: Translation) -> None:
    general.carry("listen_addr", comma_list, "listen.host", [])
    general.carry("listen_port", whole_number, "listen.port", 6432)
    if general.take("unix_socket_dir", str, "").startswith("@"):
        general.remark("unix_socket_dir", "no equivalent for an abstract socket")
    else:
        general.carry("unix_socket_dir", file_of(general, "unix_socket_dir"), "listen.socket_dir", "/tmp")
    general.carry("listen_backlog", whole_number, "listen.backlog")
    general.carry("max_client_conn", whole_number, "listen.max_clients", 100)
    translation.put("listen.when_full", "refuse")
    for key, target in (("tcp_keepidle", "keepalive_idle"), ("tcp_keepintvl", "keepalive_interval")):
        general.carry(key, lambda text: seconds(text) or None, f"listen.{target}")
        if general.take(key, seconds, None) == 0:
            general.remark(
                key,
                f"no equivalent for 0, the system's default: listen.{target} has its own",
                Weight.HARMLESS,
            )
    general.carry("tcp_user_timeout", lambda text: seconds(text, "ms"), "listen.tcp_user_timeout")


def _authentication(general: Unread, translation: Translation) -> None:
    auth_type = general.take("auth_type", one_of(*_METHODS), "md5")
    if auth_type == "hba":
        if not general.take("auth_hba_file", str, ""):
            general.refuse("auth_type", "hba needs an auth_hba_file")
        general.carry("auth_hba_file", file_of(general, "auth_hba_file"), "auth.hba_file")
    else:
        translation.put("auth.method", _METHODS[auth_type], general.taken.get("auth_type"))
        general.remark("auth_hba_file", "has no effect, since auth_type is not hba", Weight.HARMLESS)
    _method_options(auth_type, general, translation)
    if auth_type == "plain":
        general.remark(
            "auth_type", "clients answer by md5 or SCRAM, with the same passwords", Weight.HARMLESS
        )
    if _METHODS[auth_type] == "trust" and set(translation.get("listen.host")) - _LOOPBACK:
        text = "other hosts are refused until auth.hba_file has a rule like `host all all NETWORK trust`"
        general.remark("auth_type", text, Weight.TO_DO)
    if auth_type == "trust":
        general.remark("auth_type", "pgherd trusts every role of the server, not only those in auth_file")
    if auth_type == "any":
        general.remark("auth_type", "a client must give the name of a role, or of a user in auth_file")
    general.carry("auth_file", file_of(general, "auth_file"), "auth.users_file")
    general.carry("auth_query", str, "auth.query")
    general.carry("client_login_timeout", seconds, "limits.login_timeout")
    general.carry("admin_users", comma_list, "admin.users")
    general.carry("stats_users", comma_list, "admin.stats_users")


def _method_options(auth_type: str, general: Unread, translation: Translation) -> None:
    if auth_type == "hba":
        general.carry("auth_ident_file", file_of(general, "auth_ident_file"), "auth.ident_file")
    elif auth_type == "ldap":
        general.carry("auth_ldap_options", str, "auth.options")
    elif auth_type == "pam":
        translation.put("auth.options", "pamservice=pgbouncer", general.taken["auth_type"])
    for key in ("auth_ident_file", "auth_ldap_options"):
        if key in general.entries:
            general.remark(key, "has no effect with this auth_type", Weight.HARMLESS)


def _tls(general: Unread, translation: Translation) -> None:
    files = {"cert_file", "key_file", "ca_file"}
    mode = general.take("client_tls_sslmode", one_of(*CHOICES["sslmode"]), "disable")
    for name in sorted(files):
        key = f"client_tls_{name}"
        if mode == "disable":
            general.remark(key, "has no effect, since client_tls_sslmode is disable", Weight.HARMLESS)
        else:
            general.carry(key, file_of(general, key), f"tls.{name}")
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
        own = parse_pairs(entry, translation)
        host, port = own.take("host", str, ""), own.take("port", whole_number, 6432)
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        translation.put(("cluster", "peers", str(int(number))), address, entry)
        own.finish(REASONS)
