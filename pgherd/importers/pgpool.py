"""Translate pgpool.conf."""

import contextlib
import math
import re
from pathlib import Path

from pgherd._native import lib
from pgherd.auth.rules.hba import read_rules
from pgherd.config.backend_url import BackendUrl, backends_of
from pgherd.config.workers import MAX_WORKERS
from pgherd.errors import Problem, SettingsError
from pgherd.importers.notes import Reason, Weight
from pgherd.importers.pgpool_syntax import parse_conf
from pgherd.importers.source import Entry, Files, Place, SourceError, require_text
from pgherd.importers.translation import (
    Translation,
    Unread,
    backend_url,
    boolean,
    comma_list,
    host_name,
    one_of,
    seconds,
    whole_number,
)

_FINDS_READS = "pgherd finds out from the catalog what only reads; pool.reads can be set by database and user"
_NO_REPLICATION = (
    "pgherd replicates no statements, so only the first node is kept, and the others would fall behind: "
    "move to streaming replication first"
)
_NO_FAILOVER = "pgherd follows a failover, but promotes, fences and recovers nothing"
_NO_WATCHDOG = "run several instances behind a load balancer, with cluster.peers"
_REASONS = (
    Reason(Weight.GRAVE, "failover_command follow_primary_command follow_master_command", _NO_FAILOVER),
    Reason(Weight.CHANGE, "failback_command auto_failback detach_false_primary", _NO_FAILOVER),
    Reason(Weight.GRAVE, "parallel_mode", "pgherd does not shard"),
    Reason(Weight.CHANGE, "*_preference_list primary_routing_* *_query_pattern_list", _FINDS_READS),
    Reason(Weight.CHANGE, "memory_cache_enabled enable_query_cache", "pgherd caches no results"),
    Reason(Weight.CHANGE, "use_watchdog", _NO_WATCHDOG),
    Reason(Weight.CHANGE, "delay_threshold", "lag is limited by time, with cluster.max_lag"),
    Reason(Weight.CHANGE, "allow_clear_text_frontend_auth", 'see auth.method = "passthrough"'),
    Reason(Weight.CHANGE, "ssl_passphrase_command", "give tls.key_password"),
    Reason(Weight.CHANGE, "ssl_ca_cert_dir", "put the roots in one file, and name it in tls.ca_file"),
    Reason(Weight.HARMLESS, "ssl_*", "pgherd chooses ciphers and curves itself"),
    Reason(Weight.HARMLESS, "backend_weight*", "it has no effect without load_balance_mode and a standby"),
    Reason(
        Weight.HARMLESS,
        "*failover* fail_over* *failback* recovery_* *_in_recovery backend_flag* backend_data_directory* "
        "backend_application_name* master_slave_*",
        _NO_FAILOVER,
    ),
    Reason(
        Weight.HARMLESS,
        "*load_balance* *_function_list allow_sql_comments "
        "dml_adaptive_* ignore_leading_white_space *relcache* check_temp_table "
        "check_unlogged_table prefer_lower_delay_standby system_db_* pgpool2_hostname",
        _FINDS_READS,
    ),
    Reason(Weight.HARMLESS, "*memqcache*", "pgherd caches no results"),
    Reason(
        Weight.HARMLESS,
        "wd_* heartbeat_* hostname* pgpool_port* other_* delegate_ip if_* ifconfig_path arping_* ping_path "
        "trusted_server* *consensus*",
        _NO_WATCHDOG,
    ),
    Reason(Weight.HARMLESS, "pcp_*", "the REST API takes the place of PCP; see [api]"),
    Reason(Weight.HARMLESS, "replicat* insert_lock lobj_lock_table", "pgherd replicates no statements"),
    Reason(
        Weight.HARMLESS,
        "log* syslog_* client_min_messages debug_level print_* notice_per_node_statement",
        "pgherd logs to standard error; see [log]",
    ),
    Reason(Weight.HARMLESS, "pid_file_name work_dir", "pgherd stays in the foreground"),
    Reason(Weight.HARMLESS, "max_pool", "all workers share one pool for each database and user"),
    Reason(Weight.HARMLESS, "reset_query_list", "pgherd always resets a connection fully"),
    Reason(Weight.HARMLESS, "search_primary_node_timeout", "pgherd never stops looking for a primary"),
    Reason(Weight.HARMLESS, "health_check_*", "all nodes are checked alike; see [cluster]"),
    Reason(Weight.HARMLESS, "backend_port*", "there is no such node"),
    Reason(Weight.CHANGE, "unix_socket_*", "the permissions of listen.socket_dir decide who may connect"),
)
_LOG_LEVELS = {
    **dict.fromkeys(("debug", "debug1", "debug2", "debug3", "debug4", "debug5"), "debug"),
    # PostgreSQL ranks LOG, where the routine lines are, above ERROR.
    **dict.fromkeys(("info", "notice", "warning", "error", "log"), "info"),
    **dict.fromkeys(("fatal", "panic"), "error"),
}
_CLUSTERING_MODES = (
    "streaming_replication raw native_replication logical_replication slony snapshot_isolation"
)


def translate(path: Path, translation: Translation) -> None:
    conf = Unread(parse_conf(path, translation), translation)
    directory = path.absolute().parent
    translation.put("backends", [])  # a placeholder, so that it comes first
    _authentication(conf, translation, directory)
    nodes = _backends(conf, translation)
    _listening(conf, translation)
    _children(conf, translation)
    _load_balancing(conf, translation, nodes)
    _time_limits(conf, translation)
    _tls(conf, translation, directory)
    conf.carry("log_min_messages", lambda text: _LOG_LEVELS[one_of(*_LOG_LEVELS)(text)], "log.level")
    conf.carry("log_connections", boolean, "log.connections")
    conf.finish(_REASONS)


def _streams(conf: Unread) -> bool:
    """Whether the nodes are a primary and its standbys, by the settings of any version."""
    mode = conf.take("backend_clustering_mode", one_of(*_CLUSTERING_MODES.split()), "streaming_replication")
    is_slony = conf.take("master_slave_sub_mode", str.lower, "stream") != "stream"
    faults = {
        "replication_mode": conf.take("replication_mode", boolean, False),
        "backend_clustering_mode": mode != "streaming_replication",
        "master_slave_mode": conf.take("master_slave_mode", boolean, False) and is_slony,
    }
    for key in (key for key, is_at_fault in faults.items() if is_at_fault):
        if key == "replication_mode" or mode in ("native_replication", "snapshot_isolation"):
            conf.remark(key, f"no equivalent: {_NO_REPLICATION}", Weight.GRAVE)
        else:
            text = "no equivalent: only the first node is kept, since several need streaming replication"
            conf.remark(key, text, Weight.GRAVE)
    return not any(faults.values())


def _backends(conf: Unread, translation: Translation) -> dict[str, str]:
    """Returns the nodes' URLs by their numbers."""
    streams = _streams(conf)
    prefix = "sr_check" if conf.take("sr_check_user", str, "") else "health_check"
    user = conf.take(f"{prefix}_user", str, "")
    password = _plain_password(conf, f"{prefix}_password")
    if password and _trusts_clients(translation) and not translation.get(("users", user, "password")):
        text = "left out, or clients that pool_hba.conf trusts could use it: first reject that user there"
        conf.remark(f"{prefix}_password", text, Weight.TO_DO)
        password = ""
    dbname = conf.take(f"{prefix}_database", str, "")
    connect_timeout = conf.take("connect_timeout", lambda text: seconds(text, "ms"), 0)

    numbers = [match[1] for key in conf.entries if (match := re.fullmatch("backend_hostname([0-9]+)", key))]
    urls = [
        backend_url(
            conf.take(f"backend_hostname{number}", host_name, ""),
            conf.take(f"backend_port{number}", whole_number, 5432),
            user=user,
            password=password,
            dbname=dbname,
            connect_timeout=connect_timeout,
        )
        for number in sorted(numbers, key=int)
    ]
    if not urls:
        problem = Problem("", "there is no backend_hostname0: correct `backends`")
        translation.refuse(problem, is_outside_the_file=True)
        urls = [backend_url("127.0.0.1", 5432, user=user or "postgres", password=password, dbname=dbname)]
    urls = urls if streams else urls[:1]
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
        raise ValueError("a number, 0 or more")
    return float(text)


def _trusts_clients(translation: Translation) -> bool:
    """Pgpool-II keeps the password of its checks from clients. Here it serves that user's pools too."""
    with contextlib.suppress(SettingsError):  # loading the result reports it
        path = translation.get("auth.hba_file")
        return not (
            path is None or all(rule.method != lib.HERD_AUTH_TRUST for rule in read_rules(path, True))
        )
    return True


def _plain_password(conf: Unread, key: str) -> str:
    password = conf.take(key, str, "")
    if password.startswith("AES") or re.fullmatch("md5[0-9a-f]{32}", password):
        conf.remark(key, "no equivalent: it is encrypted, and the plain one is needed", Weight.TO_DO)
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
        conf.remark(
            "num_init_children",
            f"more than {MAX_WORKERS}, so each worker takes several clients",
            Weight.HARMLESS,
        )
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
        conf.refuse("reserved_connections", "must be less than num_init_children")
        reserved = 0
    translation.put("listen.max_clients", children - reserved)
    translation.put("listen.when_full", "refuse" if reserved else "wait")

    if "serialize_accept" in conf.entries:
        is_serial = conf.take("serialize_accept", boolean, False)
        translation.put("accept.strategy", "serial" if is_serial else "herd")
        if not is_serial:
            conf.remark(
                "serialize_accept",
                'off is accept.strategy = "herd", the slowest; try "auto"',
                Weight.HARMLESS,
            )

    strategy = conf.take("process_management_strategy", one_of("lazy", "gentle", "aggressive"), "gentle")
    if conf.take("process_management_mode", one_of("static", "dynamic"), "static") == "static":
        strategy = "static"
        conf.remark(
            "process_management_strategy",
            "has no effect, since process_management_mode is static",
            Weight.HARMLESS,
        )
    translation.put("spare.strategy", strategy)
    conf.carry("min_spare_children", whole_number, "spare.min")
    conf.carry("max_spare_children", whole_number, "spare.max")
    fewest = conf.take("min_spare_children", whole_number, 5)
    most = conf.take("max_spare_children", whole_number, 10)
    if fewest > most:
        translation.put("spare.min", most)
        translation.note(
            None,
            "min_spare_children is above max_spare_children, so spare.min is the latter",
            Weight.HARMLESS,
        )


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
            conf.remark(key, "no equivalent for 0: nodes are always checked", Weight.HARMLESS)
    if conf.take("health_check_timeout", seconds, 0):
        conf.carry("health_check_timeout", seconds, "cluster.check_timeout")
    else:
        conf.remark(
            "health_check_timeout", "no equivalent for 0: a check always has a time limit", Weight.HARMLESS
        )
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
        with translation.going_on():
            _users(directory / name, conf.taken.get("pool_passwd"), translation)
    elif name:
        conf.remark("pool_passwd", "the file is not there, so no users were imported")


def _users(path: Path, named_by: Entry | None, translation: Translation) -> None:
    for place, line in Files().lines(path, named_by.place if named_by else None):
        if line.startswith("#"):
            continue
        with translation.going_on():
            _user(place, line, translation)


def _user(place: Place, line: str, translation: Translation) -> None:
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
            conf.remark(key, "has no effect, since ssl is off", Weight.HARMLESS)
