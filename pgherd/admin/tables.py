"""What each SHOW command lists, under PgBouncer's column names. A figure with no counterpart is 0 or NULL."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pgherd.admin.protocol import Columns, Row
from pgherd.admin.view import FIGURES, View
from pgherd.base.version import __version__
from pgherd.cluster.resolver import is_host_name
from pgherd.config import Settings
from pgherd.config.keys import changes_live, format_key, leaves, parse_key

# Exporters read a version out of SHOW VERSION to learn which columns there are.
PGBOUNCER_VERSION = "1.25.0"

_SERVER_STATES = {
    "opening": "new",
    "idle": "idle",
    "active": "active",
    "cleaning": "tested",
    "closing": "used",
}
_SERVER_COLUMNS = {"new": "sv_login"} | {
    state: f"sv_{state}" for state in ("idle", "active", "tested", "used")
}

# PgBouncer's names for the settings that scripts and exporters read.
_CONFIG_ALIASES = {
    "admin_users": "admin.users",
    "application_name_add_host": "pool.application_name_add_host",
    "auth_type": "auth.method",
    "client_idle_timeout": "pool.client_idle_timeout",
    "default_pool_size": "pool.size",
    "idle_transaction_timeout": "pool.idle_in_transaction_timeout",
    "listen_addr": "listen.host",
    "listen_backlog": "listen.backlog",
    "listen_port": "listen.port",
    "max_client_conn": "listen.max_clients",
    "max_prepared_statements": "pool.server_statements",
    "min_pool_size": "pool.min_size",
    "peer_id": "cluster.instance",
    "pool_mode": "pool.mode",
    "query_timeout": "pool.query_timeout",
    "query_wait_timeout": "pool.wait_timeout",
    "server_idle_timeout": "pool.server_idle_timeout",
    "server_lifetime": "pool.server_lifetime",
    "stats_users": "admin.stats_users",
    "transaction_timeout": "pool.transaction_timeout",
    "unix_socket_dir": "listen.socket_dir",
}


@dataclass(frozen=True)
class Table:
    columns: Columns
    rows: Callable[[View], Iterable[Row]]


def _columns(names: str) -> Columns:
    """A name that ends in # holds a number."""
    return {name.rstrip("#"): int if name.endswith("#") else str for name in names.split()}


def _pools(view: View) -> Iterator[Row]:
    """PgBouncer has one pool for a database and user, where pgherd has one on each backend."""
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for pool in view.observer.pools():
        count = counts[pool.database, pool.user]
        count.update(cl_active=max(0, pool.clients - pool.waiting), cl_waiting=pool.waiting)
        count["maxwait_us"] = max(count["maxwait_us"], _microseconds(pool.longest_wait))
    for server in view.observer.servers():
        counts[server.database, server.user][_SERVER_COLUMNS[_SERVER_STATES[server.state]]] += 1
    for (database, user), count in sorted(counts.items()):
        seconds, rest = divmod(count["maxwait_us"], 1_000_000)
        mode = view.settings.pool_rules(database, user).mode
        yield {
            **count,
            "database": database,
            "user": user,
            "maxwait": seconds,
            "maxwait_us": rest,
            "pool_mode": mode,
        }


def _stats(view: View) -> Iterator[Row]:
    for database, (total, average) in sorted(view.traffic().items()):
        row = {f"total_{name}": value for name, value in total.items()}
        row |= {f"avg_{name}": value for name, value in average.items()}
        yield {"database": database, **row, "avg_recv": average["received"]}


def _totals(view: View) -> Iterator[Row]:
    renamed = {"received": "client_bytes", "sent": "server_bytes"}
    for prefix, figures in zip(("total", "avg"), view.all_traffic(), strict=True):
        for name in FIGURES:
            yield {"name": f"{prefix}_{renamed.get(name, name)}", "value": figures.get(name, 0)}


def _stats_part(part: int) -> Callable[[View], Iterator[Row]]:
    def rows(view: View) -> Iterator[Row]:
        for database, parts in sorted(view.traffic().items()):
            figures = parts[part]
            renamed = {"bytes_received": figures["received"], "bytes_sent": figures["sent"]}
            prefixed = {f"avg_{name}": value for name, value in figures.items()}
            yield {"database": database, **figures, **renamed, **prefixed}

    return rows


def _clients(view: View) -> Iterator[Row]:
    for client in view.observer.clients():
        is_waiting = client.state in ("waiting", "greeting")
        is_idle = client.state == "idle" and not client.server_pid
        wait, wait_us = divmod(_microseconds(client.state_for) if is_waiting else 0, 1_000_000)
        yield {
            "type": "C",
            "user": client.user,
            "database": client.database,
            "replication": "none",
            "state": "waiting" if is_waiting else "idle" if is_idle else "active",
            "addr": client.address,
            "port": client.port,
            "connect_time": _ago(client.age),
            "request_time": _ago(client.state_for),
            "wait": wait,
            "wait_us": wait_us,
            "ptr": f"{client.id:#x}",
            "link": f"{client.server_pid:#x}" if client.server_pid else "",
            "tls": "TLS" if client.tls else "",
            "application_name": client.application_name,
            "id": client.id,
        }


def _servers(view: View) -> Iterator[Row]:
    for server in view.observer.servers():
        host, _, port = server.backend.rpartition(":")
        yield {
            "type": "S",
            "user": server.user,
            "database": server.database,
            "replication": "none",
            "state": _SERVER_STATES[server.state],
            "addr": "unix" if host.startswith("/") else host.strip("[]"),
            "port": int(port) if port.isdecimal() else 0,
            "connect_time": _ago(server.age),
            "request_time": _ago(server.state_for),
            "ptr": f"{server.pid or 0:#x}",
            "link": f"{server.client_id:#x}" if server.client_id else "",
            "remote_pid": server.pid or 0,
            "tls": "TLS" if server.tls else "",
            "id": server.pid or 0,
        }


def _databases(view: View) -> Iterator[Row]:
    settings, pools = view.settings, view.observer.pools()
    disabled = {one.name for one in view.disabled() if one.kind == "database"}
    for name in sorted({*settings.databases, *(pool.database for pool in pools), *disabled}):
        listed, rules = settings.databases.get(name), settings.pool_rules(name, "")
        backend = (view.serving(name) or settings.cluster_of(name))[0]
        yield {
            "name": name,
            "host": backend.host,
            "port": backend.port,
            "database": (listed and listed.dbname) or name,
            "force_user": settings.server_session(name).server_user,
            "pool_size": rules.size,
            "min_pool_size": rules.min_size,
            "server_lifetime": round(rules.server_lifetime),
            "pool_mode": rules.mode,
            "current_connections": sum(pool.servers for pool in pools if pool.database == name),
            "max_connections": listed.max_servers if listed else 0,
            "max_client_connections": listed.max_clients if listed else 0,
            "current_client_connections": sum(pool.clients for pool in pools if pool.database == name),
            "paused": int(view.is_paused(name)),
            "disabled": int(name in disabled),
        }


def _users(view: View) -> Iterator[Row]:
    settings, pools = view.settings, view.observer.pools()
    clients = Counter(client.user for client in view.observer.clients())
    for name in sorted({*settings.users, *(pool.user for pool in pools), *clients}):
        listed = settings.users.get(name)
        own = listed.pool.model_dump(exclude_none=True) if listed else {}
        yield {
            "name": name,
            "pool_size": own.get("size"),
            "pool_mode": own.get("mode"),
            "current_connections": sum(pool.servers for pool in pools if pool.user == name),
            "max_user_connections": listed.max_servers if listed else 0,
            "max_user_client_connections": listed.max_clients if listed else 0,
            "current_client_connections": clients[name],
        }


def _lists(view: View) -> Iterator[Row]:
    settings, stats, pools = view.settings, view.observer.stats(), view.observer.pools()
    items = {
        "databases": len({*settings.databases, *(pool.database for pool in pools)}),
        "users": len({*settings.users, *(pool.user for pool in pools)}),
        "peers": len(settings.cluster.peers),
        "pools": len({(pool.database, pool.user) for pool in pools}),
        "peer_pools": 0,
        "free_clients": 0,
        "used_clients": stats.clients.total,
        "login_clients": max(
            0, stats.clients.total - sum(pool.clients for pool in pools) - len(view.admin_clients)
        ),
        "free_servers": 0,
        "used_servers": stats.servers.total,
        "dns_names": len({one.host for one in settings.all_backends() if is_host_name(one.host)}),
        "dns_zones": 0,
        "dns_queries": 0,
        "dns_pending": 0,
    }
    return ({"list": name, "items": count} for name, count in items.items())


def _peers(view: View) -> Iterator[Row]:
    for number, address in view.settings.cluster.peers.items():
        host, _, port = address.rpartition(":")
        yield {"peer_id": int(number), "host": host.strip("[]"), "port": int(port)}


def _config(view: View) -> Iterator[Row]:
    values, defaults = _flatten(view.settings), _flatten(Settings())
    for key, own_key in sorted(({key: key for key in values} | _CONFIG_ALIASES).items()):
        yield {
            "key": key,
            "value": values.get(own_key, ""),
            "default": defaults.get(own_key),
            "changeable": "yes" if changes_live(parse_key(own_key)) else "no",
        }
    yield {"key": "max_user_connections", "value": "0", "default": "0", "changeable": "no"}


def _state(view: View) -> Iterator[Row]:
    is_paused = "*" in view.observer.stats().paused
    states = {"active": not is_paused, "paused": is_paused, "suspended": False}
    return ({"key": key, "value": "yes" if holds else "no"} for key, holds in states.items())


def _version(_: View) -> Iterator[Row]:
    yield {"version": f"PgBouncer {PGBOUNCER_VERSION} (pgherd {__version__})"}


def _flatten(settings: Settings) -> Mapping[str, str]:
    return {format_key(path): _as_text(value) for path, value in leaves(settings.dump())}


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    if isinstance(value, bool | float) and value == int(value):
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value)


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _ago(seconds: float) -> str:
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%d %H:%M:%S UTC")


_SOCKETS = _columns("""
    type user database replication state addr port# local_addr local_port# connect_time request_time wait#
    wait_us# close_needed# ptr link remote_pid# tls application_name prepared_statements# id#""")
_STATS_PART = """
    database server_assignment_count# xact_count# query_count# bytes_received# bytes_sent# xact_time#
    query_time# wait_time# {0}client_parse_count# {0}server_parse_count# {0}bind_count#"""

TABLES = {
    "CLIENTS": Table(_SOCKETS, _clients),
    "CONFIG": Table(_columns("key value default changeable"), _config),
    "DATABASES": Table(
        _columns("""
            name host port# database force_user pool_size# min_pool_size# reserve_pool_size# server_lifetime#
            pool_mode load_balance_hosts max_connections# current_connections# max_client_connections#
            current_client_connections# paused# disabled#"""),
        _databases,
    ),
    "LISTS": Table(_columns("list items#"), _lists),
    "PEERS": Table(_columns("peer_id# host port# pool_size#"), _peers),
    "POOLS": Table(
        _columns("""
            database user cl_active# cl_waiting# cl_active_cancel_req# cl_waiting_cancel_req# sv_active#
            sv_active_cancel# sv_being_canceled# sv_idle# sv_used# sv_tested# sv_login# maxwait# maxwait_us#
            pool_mode load_balance_hosts"""),
        _pools,
    ),
    "SERVERS": Table(_SOCKETS, _servers),
    "STATE": Table(_columns("key value"), _state),
    "STATS": Table(
        _columns("""
            database total_server_assignment_count# total_xact_count# total_query_count# total_received#
            total_sent# total_xact_time# total_query_time# total_wait_time# total_client_parse_count#
            total_server_parse_count# total_bind_count# avg_server_assignment_count# avg_xact_count#
            avg_query_count# avg_recv# avg_sent# avg_xact_time# avg_query_time# avg_wait_time#
            avg_client_parse_count# avg_server_parse_count# avg_bind_count#"""),
        _stats,
    ),
    "STATS_AVERAGES": Table(_columns(_STATS_PART.format("avg_")), _stats_part(1)),
    "STATS_TOTALS": Table(_columns(_STATS_PART.format("")), _stats_part(0)),
    "TOTALS": Table(_columns("name value#"), _totals),
    "USERS": Table(
        _columns("""
            name pool_size reserve_pool_size pool_mode max_user_connections# current_connections#
            max_user_client_connections# current_client_connections#"""),
        _users,
    ),
    "VERSION": Table(_columns("version"), _version),
}
