"""The pooler's readings as Prometheus metrics."""

import collections
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from pgherd.base.version import __version__
from pgherd.model import BUCKET_BOUNDS, Application, Backend, Client, Finding, PinCause, Pool, Stats

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

MAX_APPLICATIONS = 100  # clients choose the names, and each is five more series

_POOL_LABELS = ("database", "user", "backend")
_BUCKET_NAMES = (*map(repr, BUCKET_BOUNDS), "+Inf")

# Each table gives a metric's name, the attribute that it reads, and its help. Counters end in _total.
_WHOLE = (
    ("uptime_seconds", "uptime", "Time since the pooler started."),
    ("settings_generation", "generation", "Rises whenever the workers are given new settings."),
    ("queries_total", "queries", "Query, Execute and FunctionCall messages from clients."),
    ("transactions_total", "transactions", "Transactions ended."),
    ("accepted_connections_total", "accept.accepted", "Connections accepted."),
    ("accept_wakeups_total", "accept.wakeups", "Wake-ups of workers that waited for a connection."),
    ("accept_empty_wakeups_total", "accept.empty_wakeups", "Wake-ups that brought no connection."),
    ("listen_backlog", "listen.backlog", "The size of the listen queue."),
    ("listen_queued_connections", "listen.queued", "Connections that no worker has accepted yet."),
    ("listen_overflows_total", "listen.overflows", "Packets dropped because the listen queue was full."),
    ("workers", "workers.total", "Worker processes."),
    ("spare_workers", "workers.spare", "Workers that can take another client."),
    ("workers_spawned_total", "workers.spawned", "Workers started."),
    ("workers_retired_total", "workers.retired", "Workers that left in good order."),
    ("workers_crashed_total", "workers.crashed", "Workers that died."),
    ("clients", "clients.total", "Client connections."),
    ("waiting_clients", "clients.waiting", "Clients that wait for a server connection."),
    ("moved_clients_total", "clients.moved", "Idle clients that went to another worker."),
    ("client_login_failures_total", "clients.login_failures", "Logins of clients that failed."),
    ("login_evictions_total", "clients.evictions", "Connections dropped before login, to make room."),
    ("empty_connections_total", "clients.empty_connections", "Connections closed before their first byte."),
    ("servers", "servers.total", "Server connections."),
    ("idle_servers", "servers.idle", "Server connections that no client holds."),
    ("lease_wakeups_total", "servers.wakeups", "Grants and offers of a server connection to a worker."),
    ("lease_empty_wakeups_total", "servers.empty_wakeups", "Offers that another worker took first."),
    ("listeners", "notifications.listeners", "Clients that share a listening connection."),
    ("listening_channels", "notifications.channels", "Channels that those connections listen to."),
    ("listening_connections", "notifications.connections", "Server connections that only listen."),
    ("notification_backlog_bytes", "notifications.backlog_bytes", "Notifications not yet delivered."),
    ("notifications_total", "notifications.deliveries", "Notifications delivered to listeners."),
    ("ended_listeners_total", "notifications.ended_listeners", "Listeners that were ended for a gap."),
)
_POOL = (
    ("pool_size", "size", "The most server connections that the pool may have."),
    ("pool_max_pinned_clients", "max_pinned", "The most clients that may be pinned."),
    ("pool_clients", "clients", "Clients of the pool."),
    ("pool_waiting_clients", "waiting", "Clients that wait for a server connection."),
    ("pool_pinned_clients", "pinned", "Clients that keep a server connection because of session state."),
    ("pool_servers", "servers", "Server connections."),
    ("pool_idle_servers", "idle_servers", "Server connections that no client holds."),
    ("pool_longest_wait_seconds", "longest_wait", "How long the first client in the queue has waited."),
    ("pool_queries_total", "queries", "Query, Execute and FunctionCall messages from clients."),
    ("pool_transactions_total", "transactions", "Transactions ended."),
    ("pool_received_bytes_total", "bytes_from_clients", "Bytes from clients."),
    ("pool_sent_bytes_total", "bytes_to_clients", "Bytes to clients."),
    ("pool_errors_total", "errors", "Errors sent to clients."),
    ("pool_wait_timeouts_total", "wait_timeouts", "Statements refused after pool.wait_timeout."),
    ("pool_server_logins_total", "logins", "Server connections opened."),
    ("pool_server_login_failures_total", "login_failures", "Server connections that could not be opened."),
    ("pool_handovers_total", "handovers", "Server connections that went to another worker."),
    ("pool_pins_total", "pins", "Times that a client became pinned."),
    ("pool_probes_total", "probes", "Times that a server was asked about session state."),
    ("pool_replays_total", "replays", "Times that a client's settings were set on another connection."),
    ("pool_reprepares_total", "reprepares", "Statements prepared again on another connection."),
    ("pool_cached_lookups_total", "cached_lookups", "Unnamed statements that ran from a cache."),
    ("pool_catalog_checks_total", "catalog_checks", "Checks that stored code is still as it was read."),
)
_POOL_HISTOGRAMS = (
    ("pool_wait_duration_seconds", "wait_time", "Time from a client's statement to getting a server."),
    ("pool_query_duration_seconds", "query_time", "Time from a query to its reply."),
    ("pool_transaction_duration_seconds", "transaction_time", "Time from a transaction's start to its end."),
)
_APPLICATION = (
    ("application_clients", "clients", "Clients that bear this application_name."),
    ("application_servers", "servers", "Server connections that they are using."),
    ("application_waiting_clients", "waiting", "Those of them that wait."),
    ("application_server_seconds_total", "server_seconds", "Their time on server connections."),
    ("application_wait_seconds_total", "wait_seconds", "Their time spent waiting."),
)
_BACKEND = (
    ("backend_servers", "servers", "This pooler's connections to the node."),
    ("backend_servers_limit", "servers_limit", "The most that it may have, while a limit holds."),
    ("backend_other_poolers", "other_poolers", "Other pgherds that claim a part of the node's connections."),
    ("backend_max_connections", "max_connections", "The node's max_connections, less those reserved."),
    ("backend_lag_seconds", "lag", "How far a standby's replay is behind."),
    ("backend_reads_total", "reads", "Transactions that pool.reads has run on the standby."),
    ("backend_timeline", "timeline", "The node's timeline."),
)


def _family(name: str, help: str, labels: Sequence[str] = ()) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"pgherd_{name}", help, labels=labels)


def _gauge(name: str, help: str, labels: Sequence[str], values: dict[tuple[str, ...], int]) -> Metric:
    family = _family(name, help, labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


@dataclass(frozen=True)
class Scrape(Collector):
    """Readings taken at one moment, which any thread may render."""

    stats: Stats
    pools: Sequence[Pool]
    pinned: Sequence[Client]
    backends: Sequence[Backend]
    findings: Sequence[Finding]
    applications: Sequence[Application]

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._whole()
        yield from self._pools()
        yield from self._applications()
        yield from self._backends()

    def _whole(self) -> Iterator[Metric]:
        for name, attribute, help in _WHOLE:
            family = _family(name, help)
            family.add_metric((), operator.attrgetter(attribute)(self.stats))
            yield family
        strategy = (self.stats.accept.strategy, self.stats.accept.effective)
        yield _gauge("build_info", "The running version.", ["version"], {(__version__,): 1})
        yield _gauge("accept_strategy_info", "The accept strategy.", ["strategy", "effective"], {strategy: 1})
        yield _gauge(
            "paused",
            "1 while any database is paused.",
            [],
            {(): bool(self.stats.paused or self.stats.resumed)},
        )

        stayed: dict[tuple[str, ...], int] = {(reason,): count for reason, count in self.stats.on_primary}
        yield _gauge(
            "on_primary_total", "Transactions that pool.reads left on the primary.", ["reason"], stayed
        )
        causes = collections.Counter(cause for client in self.pinned for cause in client.pinned_by)
        by_cause: dict[tuple[str, ...], int] = {(cause,): causes[cause] for cause in get_args(PinCause)}
        yield _gauge("pinned_clients", "Pinned clients; one may have several causes.", ["cause"], by_cause)
        findings = collections.Counter((finding.code, finding.severity) for finding in self.findings)
        yield _gauge("findings", "Findings of /v1/advice.", ["code", "severity"], dict(findings.items()))

    def _pools(self) -> Iterator[Metric]:
        # After a change of dbname, the old pool and the new one bear the same labels for a while.
        groups = collections.defaultdict(list)
        for pool in self.pools:
            groups[pool.database, pool.user, pool.backend].append(pool)

        for name, attribute, help in _POOL:
            family = _family(name, help, _POOL_LABELS)
            combine = max if attribute in ("size", "max_pinned", "longest_wait") else sum
            for labels, pools in groups.items():
                family.add_metric(labels, combine([getattr(pool, attribute) for pool in pools]))
            yield family

        for name, attribute, help in _POOL_HISTOGRAMS:
            histograms = HistogramMetricFamily(f"pgherd_{name}", help, labels=_POOL_LABELS)
            for labels, pools in groups.items():
                parts = [getattr(pool, attribute) for pool in pools]
                counts = map(sum, zip(*(part.buckets for part in parts), strict=True))
                buckets = list(zip(_BUCKET_NAMES, itertools.accumulate(counts), strict=True))
                histograms.add_metric(labels, buckets, sum(part.seconds for part in parts))
            yield histograms

    def _applications(self) -> Iterator[Metric]:
        by_time = sorted(self.applications, key=lambda one: -one.server_seconds - one.wait_seconds)
        for name, attribute, help in _APPLICATION:
            family = _family(name, help, ["application"])
            for application in by_time[:MAX_APPLICATIONS]:
                family.add_metric([application.name], getattr(application, attribute))
            yield family

    def _backends(self) -> Iterator[Metric]:
        up = _family("backend_up", "1 if the node answered its last check, 0 if not.", ["backend"])
        role = _family("backend_role_info", "What the node is in its cluster.", ["backend", "role"])
        for backend in self.backends:
            role.add_metric([backend.name, backend.role], 1)
            if backend.state != "unknown":
                up.add_metric([backend.name], backend.state == "up")
        yield from (up, role)

        for name, attribute, help in _BACKEND:
            family = _family(name, help, ["backend"])
            for backend in self.backends:
                if (value := getattr(backend, attribute)) is not None:
                    family.add_metric([backend.name], value)
            yield family
