"""Readings of the running pooler, from the scoreboard and the supervisor's other parts."""

from __future__ import annotations

import collections
import resource
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from pgherd.auth.component import Authentication
from pgherd.base.names import for_display
from pgherd.cluster.allowances import Allowances
from pgherd.cluster.routes import Routes
from pgherd.component import Change, Component, CurrentSettings, UpgradeState
from pgherd.config import Settings
from pgherd.config.pool import PoolRules
from pgherd.control.pauses import Pauses
from pgherd.ipc import board_rows
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import PoolKey, PoolReading, Rows
from pgherd.listeners.component import Listeners
from pgherd.model import (
    Application,
    Backend,
    Client,
    ClientStats,
    Finding,
    NotificationStats,
    Pool,
    Server,
    ServerStats,
    Stats,
    Worker,
    WorkerStats,
)
from pgherd.observe.advice import Evidence, advise
from pgherd.observe.applications import Applications
from pgherd.observe.blockers import Blockers
from pgherd.observe.pool_counters import PoolCounters
from pgherd.processes.publisher import Publisher
from pgherd.processes.workers import Workers

ADVICE_WINDOW_SECONDS = 60
QUEUE_WINDOW_SECONDS = 5  # advice about a queue ends soon after the queue has
SAMPLES_PER_WINDOW = 4
WAITERS_SAMPLED = 200

_URGENCY = {"critical": 0, "warning": 1, "info": 2}


class Moment(NamedTuple):
    stats: Stats
    pools: dict[tuple[str, ...], Pool]

    def pools_since(self, then: Moment) -> list[Pool]:
        """Those that are in use, or have been."""
        return [
            pool - then.pools[key] if key in then.pools else pool
            for key, pool in self.pools.items()
            if pool.clients or pool.servers or key not in then.pools or pool.queries > then.pools[key].queries
        ]


class _Window:
    def __init__(self, seconds: float, first: Moment) -> None:
        self._seconds = seconds
        self._moments = collections.deque([first])

    def advance(self, now: Moment) -> Moment:
        """Returns its beginning."""
        moments = self._moments
        while len(moments) > 1 and now.stats.uptime - moments[1].stats.uptime >= self._seconds:
            moments.popleft()
        if now.stats.uptime - moments[-1].stats.uptime >= self._seconds / SAMPLES_PER_WINDOW:
            moments.append(now)
        return moments[0]


class Observer(Component):
    def __init__(
        self,
        settings: CurrentSettings,
        board: Board,
        workers: Workers,
        publisher: Publisher,
        listeners: Listeners,
        routes: Routes,
        auth: Authentication,
        pauses: Pauses,
        blockers: Blockers,
        allowances: Allowances,
    ) -> None:
        self._settings = settings
        self._board = board
        self._workers = workers
        self._publisher = publisher
        self._listeners = listeners
        self._routes = routes
        self._auth = auth
        self._pauses = pauses
        self._blockers = blockers
        self._allowances = allowances
        self._started_at = time.monotonic()
        self._is_inherited = False
        self._counters: PoolCounters[PoolKey] = PoolCounters(board_rows.COUNTER_WIDTH)
        self._applications = Applications(board)
        self._backend_names: dict[int, str] = {}
        self._hindrances: tuple[tuple[str, ...], list[str]] = (), []
        self._begin_windows(Moment(Stats(), {}))

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        names = {backend.id: backend.name for backend in new.all_backends()}
        change.on_commit(lambda: self._backend_names.update(names))
        if old is not None and old != new:
            change.on_applied(self._restart_advice)

    def start(self) -> None:
        self._read_pools()  # a board that is new is empty, and all that it counts is growth

    def ready(self) -> None:
        if self._is_inherited:
            self._restart_advice()

    def import_state(self, parts: Mapping[str, Any]) -> None:
        state, self._is_inherited = parts["observer"], True
        self._started_at, self._backend_names = state["started_at"], dict(state["backend_names"])
        self._counters.restore(state, PoolKey._make)
        if "applications" in state:
            self._applications.restore(state["applications"])

    def export_state(self, state: UpgradeState) -> None:
        state.parts["observer"] = {
            "started_at": self._started_at,
            "backend_names": list(self._backend_names.items()),
            "applications": self._applications.export(),
            **self._counters.export(),
        }

    def stats(self) -> Stats:
        self._read_pools()
        totals, workers = self._board.totals(), self._workers
        traffic = board_rows.name_counters(self._counters.total)
        # A slot's own counters are exact even when a pool's entry has been given to another pool.
        traffic |= {"queries": totals.queries, "transactions": totals.transactions}
        del traffic["logins"], traffic["handovers"]
        return Stats(
            uptime=time.monotonic() - self._started_at,
            generation=self._publisher.generation,
            paused=self.paused(),
            resumed=tuple(self._pauses.resumed_databases),
            pausing=tuple(map(for_display, self._pauses.pausing)),
            accept=self._listeners.accept_stats(),
            listen=self._listeners.listen_stats(),
            workers=WorkerStats(
                total=totals.workers,
                spare=totals.spare_workers,
                starting=totals.starting_workers,
                retiring=totals.retiring_workers,
                spawned=workers.spawned,
                retired=workers.retired,
                crashed=workers.crashed,
            ),
            clients=ClientStats(
                total=totals.clients,
                waiting=totals.waiting,
                pinned=totals.pinned,
                moved=totals.moved_clients,
                login_failures=totals.login.failures,
                evictions=totals.login.evictions,
                empty_connections=totals.login.empty_connections,
            ),
            servers=ServerStats(
                total=totals.servers,
                idle=totals.idle_servers,
                logins=totals.logins,
                login_failures=traffic.pop("login_failures"),
                handovers=totals.handovers,
                wakeups=totals.pool_wakeups,
                empty_wakeups=totals.pool_empty_wakeups,
            ),
            notifications=NotificationStats(
                listeners=totals.listeners,
                channels=totals.channels,
                connections=totals.feeds,
                backlog_bytes=totals.backlog_bytes,
                deliveries=totals.deliveries,
                ended_listeners=totals.ended_listeners,
            ),
            **traffic,
        )

    @property
    def has_ready_worker(self) -> bool:
        return any(worker.is_ready for worker in self._workers.active)

    def paused(self) -> tuple[str, ...]:
        pauses, settings = self._pauses, self._settings()
        if not pauses.is_paused():
            return tuple(pauses.paused_databases)
        if not pauses.resumed_databases:
            return ("*",)
        pooled = (
            key.database for key, one in self._read_pools().items() if one.has_served or one.gauges["clients"]
        )
        known = {*pooled, *settings.databases, *(backend.dbname for backend in settings.cluster_of())}
        return tuple(for_display(name) for name in sorted(known) if pauses.is_paused(name))

    def workers(self) -> list[Worker]:
        return self.find_workers()[:]

    def clients(self) -> list[Client]:
        return self.find_clients()[:]

    def applications(self) -> list[Application]:
        return self._applications.read()

    def servers(self) -> list[Server]:
        return self.find_servers()[:]

    def client(self, client_id: int) -> Client:
        return board_rows.find_client(self._board.handle, client_id, find_blockers=self._blockers.of)

    def find_workers(self, **filters: Any) -> Rows[Worker]:
        return board_rows.worker_rows(self._board.handle, **filters)

    def find_clients(self, **filters: Any) -> Rows[Client]:
        return board_rows.client_rows(self._board.handle, find_blockers=self._blockers.of, **filters)

    def find_servers(self, **filters: Any) -> Rows[Server]:
        return board_rows.server_rows(self._board.handle, self._name_backend, **filters)

    def pools(self, *, include_freed: bool = False) -> list[Pool]:
        """A freed pool has neither clients nor servers, but keeps its counters.

        One that has never served is left out, except while a client waits for its first login."""
        readings = {
            key: one for key, one in self._read_pools().items() if one.has_served or one.gauges["clients"]
        }
        settings = self._settings()
        rules: dict[tuple[str, str], PoolRules] = {}
        pools = []
        for key, reading in sorted(readings.items()):
            if not (reading.in_use or (include_freed and len(readings) <= settings.pool.max_pools)):
                continue
            listed = (
                key.database * (key.database in settings.databases),
                key.user * (key.user in settings.users),
            )
            if listed not in rules:
                rules[listed] = settings.pool_rules(*listed)
            pools.append(self._describe_pool(key, reading, rules[listed]))
        return pools

    def backends(self) -> list[Backend]:
        servers: collections.Counter[str] = collections.Counter()
        for key, reading in self._read_pools().items():
            servers[self._name_backend(key.backend_id)] += reading.gauges["servers"]
        reads: collections.Counter[str] = collections.Counter()
        for key, counters in self._counters.by_pool.items():
            reads[self._name_backend(key.backend_id)] += counters[board_rows.STANDBY_READS]
        given = self._settings().pool.backend_limit
        limits = {one.backend: one.servers for one in self._allowances.reached() if one.kind == "server"}
        poolers = self._allowances.other_poolers()
        return [
            node.model_copy(
                update={
                    "servers": servers[node.name],
                    "reads": reads[node.name],
                    "servers_limit": limits.get(node.name) if given == "auto" else given or None,
                    "other_poolers": poolers.get(node.name, 0),
                }
            )
            for node in self._routes.nodes()
        ]

    def advice(self, now: Moment | None = None) -> list[Finding]:
        """Most urgent first."""
        now = now or self.moment()
        backends = self.backends()
        hindrances = now.stats.paused, [backend.name for backend in backends if backend.state == "down"]
        if hindrances != self._hindrances:  # waits for a pause or a dead backend say nothing of a pool's size
            self._hindrances, self._queue_window = hindrances, _Window(QUEUE_WINDOW_SECONDS, now)
        then, just_now = self._window.advance(now), self._queue_window.advance(now)
        evidence = Evidence(
            settings=self._settings(),
            stats=now.stats - then.stats,
            recent=now.stats - just_now.stats,
            pools=[pool for pool in now.pools_since(just_now) if pool.clients or pool.servers],
            active=self.find_clients(state="active")[:],
            waiting=self.find_clients(state="waiting")[:WAITERS_SAMPLED],
            idle_in_transaction=self.find_clients(state="idle_in_transaction")[:],
            pinned=self.find_clients(pinned=True)[:],
            backends=backends,
            reached_limits=self._allowances.reached(),
            holders=self._applications.holders(),
            descriptor_limit=resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        )
        findings = [
            *self._routes.findings(),
            *self._auth.findings(),
            *advise(evidence),
        ]
        return sorted(findings, key=lambda finding: _URGENCY[finding.severity])

    def _name_backend(self, backend_id: int) -> str:
        return self._backend_names.get(backend_id, f"removed-{backend_id}")

    def _read_pools(self) -> dict[PoolKey, PoolReading]:
        readings = board_rows.read_pools(self._board.handle, expected=len(self._counters.by_pool))
        served = {key: reading.counters for key, reading in readings.items() if reading.has_served}
        self._counters.record(
            served, (reading.counters for reading in readings.values() if not reading.has_served)
        )
        return readings

    def _describe_pool(self, key: PoolKey, reading: PoolReading, rules: PoolRules) -> Pool:
        return Pool(
            database=for_display(key.database),
            dbname=for_display(key.dbname),
            user=for_display(key.user),
            backend=self._name_backend(key.backend_id),
            mode=rules.mode,
            size=rules.size,
            max_pinned=rules.max_pinned,
            paused=self._pauses.is_paused(key.database),
            **(reading.gauges | board_rows.name_counters(self._counters.by_pool.get(key, reading.counters))),
        )

    def moment(self) -> Moment:
        return Moment(self.stats(), {pool.key: pool for pool in self.pools(include_freed=True)})

    def _restart_advice(self) -> None:
        """What happened under the old settings says nothing about the new ones."""
        if self._board.is_open:
            self._begin_windows(self.moment())

    def _begin_windows(self, first: Moment) -> None:
        self._window = _Window(ADVICE_WINDOW_SECONDS, first)
        self._queue_window = _Window(QUEUE_WINDOW_SECONDS, first)
