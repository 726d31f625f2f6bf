"""Translate pgpool.conf."""

import math
import re
from pathlib import Path

from pgherd.config.backend_url import BackendUrl, backends_of
from pgherd.config.workers import MAX_WORKERS
from pgherd.importers.pgpool_syntax import parse_conf
from pgherd.importers.source import Entry, Files, SourceError, require_text
from pgherd.importers.translation import (
    Translation,
    Unread,
    backend_url,
    boolean,
    comma_list,
    one_of,
    seconds,
    whole_number,
)

_FINDS_READS = "pgherd finds out from the catalog what only reads; pool.reads can be set by database and user"
_REASONS = {
    "backend_weight*": "it has no effect without load_balance_mode and a standby",
    "*failover* *failback* follow_* recovery_* *_in_recovery detach_false_primary backend_flag* "
    "backend_data_directory*": "pgherd follows a failover, but promotes, fences and recovers nothing",
    "*load_balance* *_function_list *_preference_list primary_routing_* allow_sql_comments dml_adaptive_* "
    "ignore_leading_white_space *relcache* check_temp_table check_unlogged_table": _FINDS_READS,
    "*memqcache* memory_cache_enabled": "pgherd caches no results",
    "use_watchdog wd_* heartbeat_* hostname* pgpool_port* delegate_ip if_* arping_* ping_path "
    "trusted_server* *consensus*": "run several instances behind a load balancer, with cluster.peers",
    "pcp_*": "the REST API takes the place of PCP; see [api]",
    "replicat* insert_lock lobj_lock_table": "pgherd replicates no statements",
    "log* syslog_* client_min_messages": "pgherd logs to standard error; see [log]",
    "pid_file_name": "pgherd stays in the foreground",
    "max_pool": "all workers share one pool for each database and user; pool.backend_limit caps their sum",
    "reset_query_list": "pgherd always resets a connection fully",
    "delay_threshold": "lag is limited by time, with cluster.max_lag",
    "search_primary_node_timeout": "pgherd never stops looking; pool.failover_timeout limits a client's wait",
    "health_check_*": "all nodes are checked alike, and one failed check is enough; see [cluster]",
    "allow_clear_text_frontend_auth": 'see auth.method = "passthrough"',
}
_LOG_LEVELS = {
    **dict.fromkeys(("debug", "debug1", "debug2", "debug3", "debug4", "debug5"), "debug"),
    # PostgreSQL ranks LOG, where the routine lines are, above ERROR.
    **dict.fromkeys(("info", "notice", "warning", "error", "log"), "info"),
    **dict.fromkeys(("fatal", "panic"), "error"),
}
_CLUSTERING_MODES = (
    "streaming_replication raw native_replication logical_replication slony snapshot_isolation"
)


def translate(path: Path) -> Translation:
    translation = Translation()
    entries = parse_conf(path)
    conf = Unread(entries, translation)
    directory = path.absolute().parent
    nodes = _backends(conf, translation)
    _listening(conf, translation)
    _children(conf, translation)
    _load_balancing(conf, translation, nodes)
    _time_limits(conf, translation)
    _authentication(conf, translation, directory)
    _tls(conf, translation, directory)
    conf.carry("log_min_messages", lambda text: _LOG_LEVELS[one_of(*_LOG_LEVELS)(text)], "log.level")
    conf.finish(_REASONS)
    return translation


def _backends(conf: Unread, translation: Translation) -> dict[str, str]:
    """Returns the nodes' URLs by their numbers."""
    mode = conf.take("backend_clustering_mode", one_of(*_CLUSTERING_MODES.split()), "streaming_replication")
    if mode != "streaming_replication":
        conf.remark("backend_clustering_mode", "no equivalent: several nodes must use streaming replication")

    prefix = "sr_check" if conf.take("sr_check_user", str, "") else "health_check"
    user = conf.take(f"{prefix}_user", str, "")
    password = _plain_password(conf, f"{prefix}_password")
    dbname = conf.take(f"{prefix}_database", str, "")
    connect_timeout = conf.take("connect_timeout", lambda text: seconds(text, "ms"), 0)

    numbers = [match[1] for key in conf.entries if (match := re.fullmatch("backend_hostname([0-9]+)", key))]
    urls = [
        backend_url(
            conf.take(f"backend_hostname{number}", str.strip, ""),
            conf.take(f"backend_port{number}", whole_number, 5432),
            user=user,
            password=password,
            dbname=dbname,
            connect_timeout=connect_timeout,
        )
        for number in sorted(numbers, key=int)
    ]
    if not urls:
        translation.note(None, "there is no backend_hostname0: `backends` stands for a server on this host")
        urls = [backend_url("127.0.0.1", 5432, user=user or "postgres", password=password, dbname=dbname)]
    elif not password:
        translation.note(None, "the user in `backends` checks the nodes: give its password in ~/.pgpass")
    translation.put("backends", urls, conf.taken.get(f"backend_hostname{numbers[0]}") if numbers else None)
    return dict(zip(sorted(numbers, key=int), urls, strict=False))


def _load_balancing(conf: Unread, translation: Translation, nodes: dict[str, str]) -> None:
    if not conf.take("load_balance_mode", boolean, True) or len(nodes) < 2:
        return
    origin = conf.taken.get("load_balance_mode")
    translation.put("pool.reads", "auto", origin)
    translation.put("pool.mode", "transaction", origin)
    translation.note(
        origin,
        'load balancing is pool.reads = "auto", which needs transaction mode. Standbys take all the '
        "reads that they have caught up for, whatever the primary's weight",
    )
    weights = {url: conf.take(f"backend_weight{number}", _weight, 1.0) for number, url in nodes.items()}
    if len(set(weights.values())) > 1 or not any(weights.values()):
        for url, weight in weights.items():
            share = weight and max(1, round(100 * weight / max(weights.values())))
            translation.put(("cluster", "weights", backends_of((BackendUrl(url),))[0].name), int(share))


def _weight(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}\.?[0-9]*|\.[0-9]+", text.strip()):
        raise ValueError("expected a number of at least 0")
    return float(text)


def _plain_password(conf: Unread, key: str) -> str:
    password = conf.take(key, str, "")
    if password.startswith("AES") or re.fullmatch("md5[0-9a-f]{32}", password):
        conf.remark(key, "no equivalent: it is encrypted, and the plain one is needed")
        return ""
    return password.removeprefix("TEXT")


def _listening(conf: Unread, translation: Translation) -> None:
    conf.carry("listen_addresses", comma_list, "listen.host", ["localhost"])
    if "port" not in conf.entries:
        translation.note(None, "port is not set: 9999 is taken, though Debian's build listens on 5433")
    conf.carry("port", whole_number, "listen.port", 9999)
    key = "unix_socket_directories" if "unix_socket_directories" in conf.entries else "socket_dir"
    directories = conf.take(key, comma_list, ["/tmp"])
    if directories:
        translation.put("listen.socket_dir", directories[0], conf.taken.get(key))
    if len(directories) > 1:
        conf.remark(key, "no equivalent for any but the first directory")


def _children(conf: Unread, translation: Translation) -> None:
    children = conf.take("num_init_children", whole_number, 32)
    origin = conf.taken.get("num_init_children")
    clients_per_worker = max(1, math.ceil(children / MAX_WORKERS))
    if clients_per_worker > 1:
        conf.remark("num_init_children", f"more than {MAX_WORKERS}, so each worker takes several clients")
    translation.put("workers.max", math.ceil(children / clients_per_worker), origin)
    translation.put("workers.clients_per_worker", clients_per_worker)
    translation.put("pool.mode", "session")
    translation.put("pool.size", children, origin)
    conf.carry("child_life_time", seconds, "workers.idle_timeout", 300)
    conf.carry("child_max_connections", whole_number, "workers.retire_after_clients")

    backlog = children * conf.take("listen_backlog_multiplier", whole_number, 2)
    translation.put("listen.backlog", backlog, conf.taken.get("listen_backlog_multiplier", origin))
    reserved = conf.take("reserved_connections", whole_number, 0)
    if reserved >= children > 0:
        place = conf.taken["reserved_connections"].place
        raise SourceError(f"{place}: reserved_connections: must be less than num_init_children")
    translation.put("listen.max_clients", children - reserved)
    translation.put("listen.when_full", "refuse" if reserved else "wait")

    if "serialize_accept" in conf.entries:
        is_serial = conf.take("serialize_accept", boolean, False)
        translation.put("accept.strategy", "serial" if is_serial else "herd")
        if not is_serial:
            conf.remark("serialize_accept", 'off is accept.strategy = "herd", the slowest; try "auto"')

    strategy = conf.take("process_management_strategy", one_of("lazy", "gentle", "aggressive"), "gentle")
    if conf.take("process_management_mode", one_of("static", "dynamic"), "static") == "static":
        strategy = "static"
        conf.remark("process_management_strategy", "has no effect, since process_management_mode is static")
    translation.put("spare.strategy", strategy)
    conf.carry("min_spare_children", whole_number, "spare.min")
    conf.carry("max_spare_children", whole_number, "spare.max")
    fewest = conf.take("min_spare_children", whole_number, 5)
    most = conf.take("max_spare_children", whole_number, 10)
    if fewest > most:
        translation.put("spare.min", most)
        translation.note(None, "min_spare_children is above max_spare_children, so spare.min is the latter")


def _time_limits(conf: Unread, translation: Translation) -> None:
    conf.carry("connection_life_time", seconds, "pool.server_idle_timeout", 0)
    keeps_connections = conf.take("connection_cache", boolean, True)
    translation.put("pool.server_lifetime", 0 if keeps_connections else "1ms")
    conf.carry("client_idle_limit", seconds, "pool.client_idle_timeout")
    conf.carry("client_idle_limit", seconds, "pool.idle_in_transaction_timeout")
    conf.carry("authentication_timeout", seconds, "limits.login_timeout")

    periods = {key: conf.take(key, seconds, 0) for key in ("health_check_period", "sr_check_period")}
    if any(periods.values()):
        translation.put("cluster.check_interval", min(filter(None, periods.values())))
    for key, period in periods.items():
        if not period:
            conf.remark(key, "no equivalent for 0: nodes are always checked")
    if conf.take("health_check_timeout", seconds, 0):
        conf.carry("health_check_timeout", seconds, "cluster.check_timeout")
    else:
        conf.remark("health_check_timeout", "no equivalent for 0: a check always has a time limit")
    conf.carry("delay_threshold_by_time", lambda text: seconds(text, "ms"), "cluster.max_lag")


def _authentication(conf: Unread, translation: Translation, directory: Path) -> None:
    if conf.take("enable_pool_hba", boolean, False):
        translation.put("auth.hba_file", str(directory / "pool_hba.conf"), conf.taken["enable_pool_hba"])
    else:
        translation.note(
            None,
            "without pool_hba.conf, Pgpool-II leaves logins to PostgreSQL; pgherd asks for a password and "
            "looks its secret up as the user in `backends`",
        )
    name = conf.take("pool_passwd", str, "pool_passwd")
    if name and (directory / name).exists():
        _users(directory / name, conf.taken.get("pool_passwd"), translation)
    elif name:
        conf.remark("pool_passwd", "the file is not there, so no users were imported")


def _users(path: Path, named_by: Entry | None, translation: Translation) -> None:
    for place, line in Files().lines(path, named_by.place if named_by else None):
        if line.startswith("#"):
            continue
        require_text(line, place)
        fields = [re.sub(r"\\(.)", r"\1", field) for field in re.split(r"(?<!\\):", line)]
        if len(fields) < 2 or not all(fields[:2]):
            raise SourceError(f"{place}: expected user:password")
        user = Entry(fields[0], fields[1], place)
        if user.value.startswith("AES"):
            translation.note(user, "no equivalent: the password is encrypted; the server's will be looked up")
        else:
            translation.put(("users", user.key, "password"), user.value.removeprefix("TEXT"), user)
        if len(fields) > 2:
            translation.note(user, "no equivalent for logging in to the server as another user")
        if translation.get("auth.hba_file") is None and re.fullmatch("md5[0-9a-f]{32}", user.value):
            translation.put("auth.method", "md5")


def _tls(conf: Unread, translation: Translation, directory: Path) -> None:
    files = {
        "ssl_cert": "tls.cert_file",
        "ssl_key": "tls.key_file",
        "ssl_ca_cert": "tls.ca_file",
        "ssl_crl_file": "tls.crl_file",
    }
    is_on = conf.take("ssl", boolean, False)
    for key, target in files.items():
        if is_on:
            conf.carry(key, lambda name: name and str(directory / name), target)
        else:
            conf.remark(key, "has no effect, since ssl is off")
