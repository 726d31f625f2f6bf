"""Readings of the running pooler, from the scoreboard and the supervisor's other parts."""

from __future__ import annotations

import collections
import resource
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from pgherd.base.names import for_display
from pgherd.component import Change, Component, Handover
from pgherd.config import Settings
from pgherd.config.pool import PoolRules
from pgherd.errors import NotFoundError, NotRunningError
from pgherd.ipc import board_rows
from pgherd.ipc.board_rows import PoolKey, PoolReading, Rows
from pgherd.model import (
    Backend,
    Client,
    ClientStats,
    Finding,
    Pool,
    Server,
    ServerStats,
    Stats,
    Worker,
    WorkerStats,
)
from pgherd.observe.advice import Evidence, advise
from pgherd.observe.pool_counters import PoolTally

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor

ADVICE_WINDOW_SECONDS = 60
SAMPLE_SECONDS = 20

_URGENCY = {"critical": 0, "warning": 1, "info": 2}


class _Sample(NamedTuple):
    stats: Stats
    pools: dict[tuple[str, ...], Pool]


class Observer(Component):
    """It reads only when it is asked, so a pooler that nobody watches pays nothing."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        state = supervisor.inherited.state.get("observer", {}) if supervisor.inherited else {}
        self._started_at: float = state.get("started_at", supervisor.started_at)
        self._tally: PoolTally[PoolKey] = PoolTally(board_rows.COUNTER_WIDTH)
        self._tally.restore(state, PoolKey._make)
        self._backend_names: dict[int, str] = dict(state.get("backend_names", ()))
        self._samples = collections.deque([_Sample(Stats(), {})])
        self._is_open = False

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        names = {backend.id: backend.name for backend in new.all_backends()}
        change.on_commit(lambda: self._backend_names.update(names))
        if old is not None and old != new:
            change.on_applied(self._restart_advice)

    async def start(self) -> None:
        self._is_open = True
        self._read_pools()  # a board that is new is empty, and all that it counts is growth

    def ready(self) -> None:
        if self.supervisor.inherited:
            self._restart_advice()

    async def stop(self) -> None:
        self._is_open = False

    def export_state(self, handover: Handover) -> None:
        handover.state["observer"] = {
            "started_at": self._started_at,
            "backend_names": list(self._backend_names.items()),
            **self._tally.export(),
        }

    def stats(self) -> Stats:
        self._read_pools()
        supervisor = self.supervisor
        totals, workers = supervisor.board.totals(), supervisor.workers
        traffic = board_rows.name_counters(self._tally.total)
        # A slot's own counters are exact even when a pool's entry has been given to another pool.
        traffic |= {"queries": totals.queries, "transactions": totals.transactions}
        del traffic["logins"], traffic["handovers"]
        return Stats(
            uptime=time.monotonic() - self._started_at,
            generation=supervisor.publisher.generation,
            paused=self.paused(),
            resumed=tuple(supervisor.pauses.resumed_databases),
            accept=supervisor.listeners.accept_stats(),
            listen=supervisor.listeners.listen_stats(),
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
            **traffic,
        )

    def paused(self) -> tuple[str, ...]:
        pauses, settings = self.supervisor.pauses, self.supervisor.settings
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

    def servers(self) -> list[Server]:
        return self.find_servers()[:]

    def client(self, client_id: int) -> Client:
        found = self.find_clients(id=client_id)[:1] if 0 < client_id < 2**64 else []
        if not found:
            raise NotFoundError(f"there is no client {client_id}")
        return found[0]

    def find_workers(self, **filters: Any) -> Rows[Worker]:
        return board_rows.worker_rows(self._board, **filters)

    def find_clients(self, **filters: Any) -> Rows[Client]:
        return board_rows.client_rows(self._board, **filters)

    def find_servers(self, **filters: Any) -> Rows[Server]:
        return board_rows.server_rows(self._board, self._name_backend, **filters)

    def pools(self, *, include_freed: bool = False) -> list[Pool]:
        """A freed pool has neither clients nor servers, but keeps its counters.

        One that has never served is left out, except while a client waits for its first login."""
        readings = {
            key: one for key, one in self._read_pools().items() if one.has_served or one.gauges["clients"]
        }
        settings = self.supervisor.settings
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
        nodes = self.supervisor.routes.nodes()
        return [node.model_copy(update={"servers": servers[node.name]}) for node in nodes]

    def advice(self) -> list[Finding]:
        """Most urgent first. Counters are judged over the last minute or so, or since it was last asked."""
        now = self._sample()
        samples = self._samples
        while len(samples) > 1 and now.stats.uptime - samples[1].stats.uptime >= ADVICE_WINDOW_SECONDS:
            samples.popleft()
        if now.stats.uptime - samples[-1].stats.uptime >= SAMPLE_SECONDS:
            samples.append(now)
        then = samples[0]
        evidence = Evidence(
            settings=self.supervisor.settings,
            stats=now.stats - then.stats,
            pools=[
                pool - then.pools[key] if key in then.pools else pool
                for key, pool in now.pools.items()
                if pool.clients or pool.servers
            ],
            idle_in_transaction=self.find_clients(state="idle_in_transaction")[:],
            pinned=self.find_clients(pinned=True)[:],
            backends=self.backends(),
            descriptor_limit=resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        )
        findings = [
            *self.supervisor.routes.findings(),
            *self.supervisor.secrets.findings(),
            *advise(evidence),
        ]
        return sorted(findings, key=lambda finding: _URGENCY[finding.severity])

    @property
    def _board(self) -> Any:
        if not self._is_open:
            raise NotRunningError("pgherd is not running")
        return self.supervisor.board.handle

    def _name_backend(self, backend_id: int) -> str:
        return self._backend_names.get(backend_id, f"removed-{backend_id}")

    def _read_pools(self) -> dict[PoolKey, PoolReading]:
        readings = board_rows.read_pools(self._board, expected=len(self._tally.by_pool))
        served = {key: reading.counters for key, reading in readings.items() if reading.has_served}
        self._tally.record(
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
            paused=self.supervisor.pauses.is_paused(key.database),
            **(reading.gauges | board_rows.name_counters(self._tally.by_pool.get(key, reading.counters))),
        )

    def _sample(self) -> _Sample:
        return _Sample(self.stats(), {pool.key: pool for pool in self.pools(include_freed=True)})

    def _restart_advice(self) -> None:
        """What happened under the old settings says nothing about the new ones."""
        if self._is_open:
            self._samples = collections.deque([self._sample()])
