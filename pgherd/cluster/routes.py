"""Tell the workers where each backend is, and which backends may serve each database."""

from __future__ import annotations

import contextlib
import socket
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, fields
from typing import Any

import asyncpg

import pgherd.model as model
from pgherd._native import lib
from pgherd.cluster import node_reports
from pgherd.cluster.clusters import Clusters
from pgherd.cluster.connect import FAILURES, describe
from pgherd.cluster.election import Facts, History
from pgherd.cluster.node import Hooks, Node
from pgherd.component import Change, Component, CurrentSettings, Handler, Publish, UpgradeState
from pgherd.config import Backend, Settings
from pgherd.errors import PgherdError
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.ipc.snapshot import Snapshot
from pgherd.processes.workers import Workers


class UnreachableError(PgherdError, ConnectionError):
    """There is no server to ask."""


class Routes(Component):
    def __init__(self, settings: CurrentSettings, workers: Workers, publish: Publish) -> None:
        self._settings = settings
        self._workers = workers
        self._publish = publish
        self.hooks = Hooks()
        self._clusters = Clusters(self.run_task, self.hooks, self._publish_if_changed)
        self._published: object = None
        # Every server that has been listed with stored secrets. Its pools may outlast its listing.
        self._trusted: dict[int, Backend] = {}
        self._began_ns = time.monotonic_ns()
        self._inherited: dict[str, Any] = {}

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_BACKEND_FAILED: self._on_backend_failed}

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        new_nodes = await self._clusters.check_new(
            new, self._inherited.get("addresses", {}) if old is None else {}
        )
        change.on_commit(lambda: self._clusters.configure(new, new_nodes))
        trusted = {backend.id: backend for backend in new.all_backends() if backend.stored_secrets}
        change.on_commit(lambda: self._trusted.update(trusted))
        if old is not None:
            change.on_commit(self._clusters.watch)

    def start(self) -> None:
        for cluster in self._clusters:
            cluster.history = History(*self._inherited.get("memories", {}).get(cluster.name, ()))
        for node in self._clusters.nodes.values():
            if facts := self._inherited.get("facts", {}).get(node.backend.name):
                node.restore(Facts(*facts[: len(fields(Facts))]))
            node.restore_instants(self._inherited.get("instants", {}).get(node.backend.name, {}))
        self._clusters.watch()

    async def stop(self) -> None:
        for node in self._clusters.nodes.values():
            node.close()

    def contribute(self, snapshot: Snapshot) -> None:
        for node in self._clusters.nodes.values():
            backend = snapshot.backend(node.backend)
            addresses = [_socket_address(node.backend, address) for address in node.addresses]
            backend.addresses = snapshot.array(
                "struct herd_address", [{"size": len(raw), "bytes": list(raw)} for raw in addresses]
            )
            backend.trouble = snapshot.text(node_reports.why_unused(self._clusters, node) or "")
            backend.abort_before_ns = node.abort_before_ns
            backend.is_down = node.health.state == "down"
        for name, nodes in self._eligible():
            database = snapshot.database(name)
            database.backends = snapshot.array("uint32_t", [snapshot.backend_index(n.backend) for n in nodes])
            readers = self._readers(name)
            database.readers = snapshot.array(
                "struct herd_reader", [(node.backend.id, self._weight(node)) for node in readers]
            )
            changed_ns = max((max(node.moved_ns, node.turned_ns) for node in nodes + readers), default=0)
            database.reconnect_before_ns = max(database.reconnect_before_ns, changed_ns)
        snapshot.root.primaries = snapshot.array("uint64_t", self._elected_primaries())
        self._published = self._decisions()

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self._inherited = parts["routes"]

    def export_state(self, state: UpgradeState) -> None:
        histories = {cluster.name: cluster.history for cluster in self._clusters}
        nodes = self._clusters.nodes.values()
        state.parts["routes"] = {
            "memories": {
                name: (one.primary, one.system_id, one.timeline, one.replaced)
                for name, one in histories.items()
            },
            "addresses": {node.backend.name: node.addresses for node in nodes},
            "facts": {node.backend.name: astuple(node.health.facts) for node in nodes if node.health.facts},
            "instants": {node.backend.name: node.instants() for node in nodes},
        }

    def nodes(self) -> list[model.Backend]:
        """`servers` is left at 0."""
        return [node_reports.describe_node(self._clusters, node) for node in self._clusters.nodes.values()]

    def answering_nodes(self) -> list[Node]:
        return [node for node in self._clusters.nodes.values() if node.health.state == "up"]

    def node(self, backend_id: int) -> Node | None:
        return self._clusters.nodes.get(backend_id)

    def primary_of(self, standby: Node) -> Node | None:
        """None unless all the clusters that list it have elected the same one, and it belongs to that."""
        outcomes = [one.outcome for one in self._clusters.containing(standby) if not one.is_lone]
        elected = {outcome.primary for outcome in outcomes if standby.backend.id not in outcome.foreign} - {
            None
        }
        return self.node(elected.pop() or 0) if len(elected) == 1 else None

    def findings(self) -> list[model.Finding]:
        return node_reports.findings(self._clusters, self._settings())

    def serving(self, database: str | None) -> list[Backend]:
        """The backends that may serve a database name now."""
        return [node.backend for node in self._serving(database)]

    def is_trusted(self, cluster: Iterable[Backend]) -> bool:
        return any(backend.id in self._trusted for backend in cluster)

    def trusted_nodes(self, cluster: Iterable[Backend]) -> list[Node]:
        """On the terms with which they were trusted, whether or not they are still listed."""
        nodes = []
        for backend in filter(None, (self._trusted.get(each.id) for each in cluster)):
            node = self._clusters.nodes.get(backend.id)
            nodes.append(
                node
                if node and node.backend == backend
                else Node(backend, self._settings().cluster, self.hooks)
            )
        return nodes

    def to_ask(self, database: str | None) -> tuple[Node, Backend]:
        """The primary of a database's cluster or, while it has none, a standby. Raises UnreachableError.

        A host that was added over REST does not speak for trusted ones. The backend is that node as the
        database's own URLs describe it."""
        cluster = self._clusters.serving(database)
        candidates = cluster.outcome.serving("primary") + cluster.outcome.standbys
        if self.is_trusted(node.backend for node in cluster.nodes):
            candidates = [node_id for node_id in candidates if node_id in self._trusted]
        if not candidates:
            raise UnreachableError(f"no node of {cluster.name} is fit to serve")
        node = self._clusters.nodes[candidates[0]]
        backend = next(one for one in self._settings().cluster_of(database) if one.id == candidates[0])
        return node, backend

    async def connect(
        self,
        database: str | None,
        *,
        dbname: str | None = None,
        user: str | None = None,
        keeps_search_path: bool = False,
    ) -> asyncpg.Connection:
        """Log in to the node that `to_ask` gives, by default to the database that the checks use.

        Raises UnreachableError, or the server's own asyncpg.PostgresError."""
        node, backend = self.to_ask(database)
        try:
            return await node.connect(
                backend.as_user(user),
                dbname=dbname or node.open_dbname,
                purpose="look-up",
                timeout=backend.connect_timeout,
                keeps_search_path=keeps_search_path,
            )
        except asyncpg.PostgresError:
            raise
        except FAILURES as error:
            node.suspect()
            raise UnreachableError(f"backend {backend.name} cannot be reached: {describe(error)}") from None

    def refuses_us(self, database: str | None) -> bool:
        """Whether the checks have found that the node to ask does not take our credentials."""
        with contextlib.suppress(UnreachableError):
            node, backend = self.to_ask(database)
            return node.has_bad_credentials and backend == node.backend
        return False

    def recheck_refusers(self) -> None:
        """The credentials may have changed."""
        for node in self._clusters.nodes.values():
            if node.health.state == "unchecked":
                node.check_soon()

    def _serving(self, database: str | None) -> list[Node]:
        listed = self._settings().databases.get(database or "")
        chosen = self._clusters.serving(database).outcome.serving(listed.target if listed else "primary")
        return [node for node_id in chosen if (node := self._clusters.nodes[node_id]).addresses]

    def _readers(self, database: str | None) -> list[Node]:
        """The standbys that `pool.reads` may use. Most set-ups have none, whatever their clusters."""
        cluster = self._clusters.serving(database)
        if cluster.is_lone or not self._settings().moves_reads:
            return []
        nodes = (self._clusters.nodes[node_id] for node_id in cluster.outcome.standbys)
        return [node for node in nodes if node.addresses and self._weight(node)]

    def _weight(self, node: Node) -> int:
        return self._settings().cluster.weights.get(node.backend.name, 1)

    def _eligible(self) -> Iterator[tuple[str | None, list[Node]]]:
        return ((name, self._serving(name)) for name in (None, *self._settings().databases))

    def _elected_primaries(self) -> list[int]:
        """A backend that is alone serves even as a standby."""
        outcomes = [cluster.outcome for cluster in self._clusters if not cluster.is_lone]
        return [one.primary for one in outcomes if one.primary is not None]

    def _decisions(self) -> object:
        """All that contribute() depends on, beside the settings."""
        clusters = self._clusters
        return (
            [(cluster.outcome.primary, cluster.outcome.standbys) for cluster in clusters],
            self._elected_primaries(),
            [node.turned_ns for node in clusters.nodes.values()],
            [
                (node.addresses, node.abort_before_ns, node.moved_ns, node_reports.why_unused(clusters, node))
                for node in clusters.nodes.values()
            ],
        )

    def _publish_if_changed(self) -> None:
        if self._decisions() == self._published:
            return
        self._publish()
        if any(node.was_replaced or node.moved_ns > self._began_ns for node in self._clusters.nodes.values()):
            self._workers.drain_incompatible("a change of primary")

    def _on_backend_failed(self, _: Process, record: Record) -> None:
        if node := self._clusters.nodes.get(record.token):
            node.suspect()


def _socket_address(backend: Backend, address: str) -> bytes:
    """A `struct sockaddr`."""
    if backend.is_unix:
        return struct.pack("H", socket.AF_UNIX) + backend.socket_path.encode() + b"\0"
    port = backend.port.to_bytes(2)
    if ":" not in address:
        return struct.pack("H2s4s8x", socket.AF_INET, port, socket.inet_aton(address))
    host, _, zone = address.partition("%")
    interfaces = {name: index for index, name in socket.if_nameindex()} if zone else {}
    scope = int(zone) if zone.isdecimal() else interfaces.get(zone, 0)
    return struct.pack("H2s4x16sI", socket.AF_INET6, port, socket.inet_pton(socket.AF_INET6, host), scope)
