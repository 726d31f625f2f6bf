"""What the sections of pgbouncer.ini have in common, and why some of its settings have no equivalent."""

from collections.abc import Mapping

from pgherd.config.keys import KeyPath
from pgherd.importers.notes import Reason, Weight
from pgherd.importers.translation import Reader, Unread, one_of, seconds, whole_number

# Settings of a pool, which [pgbouncer], a database and a user spell alike.
_POOL_SETTINGS: dict[str, tuple[Reader, str]] = {
    "pool_mode": (one_of("session", "transaction", "statement"), "mode"),
    "min_pool_size": (whole_number, "min_size"),
    "query_wait_timeout": (seconds, "wait_timeout"),
    "query_wait_notify": (seconds, "wait_notice"),
    "query_timeout": (seconds, "query_timeout"),
    "client_idle_timeout": (seconds, "client_idle_timeout"),
    "idle_transaction_timeout": (seconds, "idle_in_transaction_timeout"),
    "transaction_timeout": (seconds, "transaction_timeout"),
    "server_idle_timeout": (seconds, "server_idle_timeout"),
    # 0 means "use a connection once", where for us it turns the limit off.
    "server_lifetime": (lambda text: seconds(text) or "1ms", "server_lifetime"),
}
DATABASE_LIMITS = {"max_db_client_connections": "max_clients", "max_db_connections": "max_servers"}
USER_LIMITS = {"max_user_client_connections": "max_clients", "max_user_connections": "max_servers"}

REASONS = (
    Reason(Weight.CHANGE, "reserve_pool reserve_pool_size", "there is no reserve; raise pool.size"),
    Reason(
        Weight.CHANGE, "so_reuseport", "one pgherd takes the place of all; multiply pool.size by their number"
    ),
    Reason(Weight.CHANGE, "disable_pqexec", "simple queries are always allowed"),
    Reason(Weight.CHANGE, "login_notify_message", "clients get no notice at login"),
    Reason(Weight.CHANGE, "resolv_conf", "names are looked up as the system does"),
    Reason(Weight.CHANGE, "server_round_robin", "the connection that was used last is used first"),
    Reason(Weight.CHANGE, "unix_socket_*", "the permissions of listen.socket_dir decide who may connect"),
    Reason(Weight.TO_DO, "user", "run pgherd as that user, or give `pgherd run --user`"),
    Reason(Weight.HARMLESS, "logfile syslog* log_* stats_period", "pgherd logs to standard error; see [log]"),
    Reason(Weight.HARMLESS, "pidfile service_name job_name conffile", "pgherd stays in the foreground"),
    Reason(Weight.HARMLESS, "server_reset_query*", "pgherd resets a connection itself"),
    Reason(Weight.HARMLESS, "server_check_* server_fast_close", "pgherd notices a dead connection by itself"),
    Reason(
        Weight.HARMLESS,
        "ignore_startup_parameters track_extra_parameters",
        "every start-up parameter and SET follows its client",
    ),
    Reason(Weight.HARMLESS, "pkt_buf sbuf_loopcnt max_packet_size", "messages of any size stream through"),
    Reason(Weight.HARMLESS, "server_login_retry", "reconnection backs off by itself"),
    Reason(Weight.HARMLESS, "reserve_pool_timeout", "there is no reserve"),
    Reason(Weight.HARMLESS, "autodb_idle_timeout pool_idle_timeout", "an unused pool is freed by itself"),
    Reason(Weight.HARMLESS, "suspend_timeout", "`pgherd upgrade` suspends nobody"),
    Reason(Weight.HARMLESS, "cancel_wait_timeout", "a cancel request never waits for a pool"),
    Reason(Weight.HARMLESS, "dns_*", "see cluster.resolve_interval"),
    Reason(Weight.HARMLESS, "tcp_*", "keepalives are always on, and the kernel sizes buffers"),
    Reason(Weight.HARMLESS, "scram_iterations", "pgherd follows the server's secrets"),
    Reason(Weight.HARMLESS, "load_balance_hosts", "pgherd asks each host whether it is the primary"),
    Reason(Weight.HARMLESS, "*_tls_* *_tls13_*", "pgherd chooses versions, ciphers and curves itself"),
)


def carry_pool_settings(section: Unread, table: KeyPath, size_key: str = "pool_size") -> None:
    section.carry(size_key, lambda text: whole_number(text) or None, (*table, "size"))
    if section.take(size_key, whole_number, None) == 0:
        section.remark(size_key, "no equivalent for 0: a pool always has a size")
    for key, (read, target) in _POOL_SETTINGS.items():
        section.carry(key, read, (*table, target))


def carry_limits(own: Unread, general: Unread, limits: Mapping[str, str], table: KeyPath) -> None:
    """One in [pgbouncer] holds for each database or user that has none of its own."""
    for key, target in limits.items():
        own.carry(key, whole_number, (*table, target), general.take(key, whole_number, 0) or None)
