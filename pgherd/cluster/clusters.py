"""Keep every listed node checked, and every cluster's election current."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from pgherd.cluster.election import Facts, History, Outcome, elect
from pgherd.cluster.node import (
    BAD_CREDENTIALS_INTERVAL,
    SHORTEST_BAD_CREDENTIALS_INTERVAL,
    SHORTEST_INTERVAL,
    Hooks,
    Node,
)
from pgherd.component import RunTask
from pgherd.config import Backend, Settings

log = logging.getLogger("pgherd.cluster")

# A cluster of one has nothing to elect, so its checks only inform; and each is a new connection.
LONE_INTERVALS = 5
# A worker may open a connection between a cut and hearing of it. The second cut catches those.
SECOND_CUT_DELAY = 0.25


@dataclass
class Cluster:
    nodes: list[Node]
    history: History = field(default_factory=History)
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def is_lone(self) -> bool:
        return len(self.nodes) == 1

    @property
    def name(self) -> str:
        return ", ".join(node.backend.name for node in self.nodes)


class Clusters:
    def __init__(self, run_task: RunTask, hooks: Hooks, changed: Callable[[], None]) -> None:
        self.nodes: dict[int, Node] = {}
        self._clusters: dict[tuple[int, ...], Cluster] = {}
        self._watches: dict[int, asyncio.Task[None]] = {}
        self._run_task = run_task
        self._hooks = hooks
        self._changed = changed  # called after every check, whether or not it found anything new
        self._settings: Settings

    def __iter__(self) -> Iterator[Cluster]:
        return iter(self._clusters.values())

    def serving(self, database: str | None) -> Cluster:
        return self._clusters[_key(self._settings.cluster_of(database))]

    def containing(self, node: Node) -> list[Cluster]:
        return [cluster for cluster in self if node in cluster.nodes]

    async def check_new(self, settings: Settings, last_addresses: Mapping[str, list[str]]) -> dict[int, Node]:
        """Check the nodes that are new in these settings, so that no client waits when they take effect."""
        new_nodes = {
            backend.id: Node(backend, settings.cluster, self._hooks)
            for backend in settings.all_backends()
            if backend.id not in self.nodes
        }
        async with asyncio.TaskGroup() as group:
            for node in new_nodes.values():
                node.resolver.addresses = tuple(last_addresses.get(node.backend.name, node.addresses))
                group.create_task(node.check(stay_connected=False))
        return new_nodes

    def configure(self, settings: Settings, new_nodes: dict[int, Node]) -> None:
        self._settings = settings
        former, self.nodes = self.nodes, {}
        for backend in settings.all_backends():
            node = self.nodes[backend.id] = new_nodes.get(backend.id) or former.pop(backend.id)
            if backend.id not in new_nodes:
                node.reconfigure(backend, settings.cluster)
        for node_id in former.keys() & self._watches.keys():
            self._watches.pop(node_id).cancel()

        keys = dict.fromkeys(_key(settings.cluster_of(name)) for name in (None, *settings.databases))
        self._clusters = {key: self._clusters.get(key) or self._form(key) for key in keys}

    def watch(self) -> None:
        """Hold the elections, and begin checking the nodes that are not being checked yet."""
        for cluster in self:
            self._elect(cluster)
        for node_id in self.nodes.keys() - self._watches.keys():
            self._watches[node_id] = self._run_task(self._watch(self.nodes[node_id]))

    def _form(self, key: tuple[int, ...]) -> Cluster:
        """Adding or removing a node must not bring back a superseded primary. Listing one alone does."""
        cluster = Cluster([self.nodes[node_id] for node_id in key])
        relatives = [old for old_key, old in self._clusters.items() if set(old_key) & set(key)]
        if relatives and not cluster.is_lone:
            cluster.history = copy.deepcopy(max(relatives, key=lambda old: old.history.timeline).history)
        return cluster

    async def _watch(self, node: Node) -> None:
        try:
            while True:
                await node.rest(self._interval(node))
                await node.check(
                    stay_connected=not all(cluster.is_lone for cluster in self.containing(node)),
                    confirm=lambda facts: self._confirm_return(node, facts),
                )
                for cluster in self.containing(node):
                    self._elect(cluster)
                self._give_up_if_silent(node)
                self._changed()
        finally:
            node.close()

    def _interval(self, node: Node) -> float:
        settings, clusters = self._settings.cluster, self.containing(node)
        lacks_primary = any(cluster.outcome.primary is None for cluster in clusters)
        if node.has_bad_credentials:
            least = SHORTEST_BAD_CREDENTIALS_INTERVAL if lacks_primary else BAD_CREDENTIALS_INTERVAL
            return max(settings.check_interval, least)
        if lacks_primary:
            return min(settings.check_interval, SHORTEST_INTERVAL)
        if node.health.answers and all(cluster.is_lone for cluster in clusters):
            return settings.check_interval * LONE_INTERVALS
        return settings.check_interval

    async def _confirm_return(self, node: Node, facts: Facts) -> None:
        """Before a primary that was away is believed, see whether another was promoted just now."""
        if facts.in_recovery or node.health.state != "down":
            return
        others = {
            other
            for cluster in self.containing(node)
            if (facts.timeline or 0) <= cluster.history.timeline
            for other in cluster.nodes
            if other.health.state == "up"
        }
        await asyncio.gather(*(other.next_check() for other in others))

    def _elect(self, cluster: Cluster) -> None:
        before, incumbent = cluster.outcome, cluster.history.primary
        health = [node.health for node in cluster.nodes]
        outcome = cluster.outcome = elect(health, cluster.history, self._settings.cluster.max_lag)
        if cluster.is_lone:
            return

        for node in cluster.nodes:
            node_id, name = node.backend.id, node.backend.name
            was_replaced = node_id == incumbent and outcome.primary not in (None, node_id)
            is_newly_superseded = node_id in outcome.superseded and node_id not in before.superseded
            node.was_replaced |= was_replaced or is_newly_superseded
            if is_newly_superseded:
                log.warning("backend %s claims to be primary on an old timeline: it gets no traffic", name)
            if is_newly_superseded or (was_replaced and node_id not in outcome.standbys):
                self._cut(node)
                self._run_task(self._cut_again(node))
            if node_id == outcome.primary != before.primary:
                log.info("backend %s is the primary", name)
            if node_id == outcome.primary and incumbent not in (None, node_id):
                self._hooks.journal.record("failover", "warning", f"backend {name} has become the primary")
            if node_id in outcome.lagging and node_id not in before.lagging:
                log.warning("standby %s is left out: its lag is over cluster.max_lag", name)
            if before.primary is not None and outcome.primary is None:
                node.check_soon()

    def _give_up_if_silent(self, node: Node) -> None:
        """Clients of a frozen server would wait for ever. A lone one may merely be ignoring our checks."""
        limit = self._settings.cluster.abandon_after
        if not limit or node.down_since is None or all(cluster.is_lone for cluster in self.containing(node)):
            return
        due = node.down_since + limit
        if time.monotonic() >= due > node.abort_before_ns / 1e9:
            self._cut(node)

    def _cut(self, node: Node) -> None:
        node.abort_before_ns = time.monotonic_ns()

    async def _cut_again(self, node: Node) -> None:
        await asyncio.sleep(SECOND_CUT_DELAY)
        outcomes = [cluster.outcome for cluster in self.containing(node)]
        if not any(node.backend.id in (outcome.primary, *outcome.standbys) for outcome in outcomes):
            self._cut(node)
            self._changed()


def _key(backends: tuple[Backend, ...]) -> tuple[int, ...]:
    return tuple(backend.id for backend in backends)
