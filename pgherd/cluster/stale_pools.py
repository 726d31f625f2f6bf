"""Have pools reconnect when a change on their server has left its sessions out of date."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import asyncpg

from pgherd.base.bounded_dict import BoundedDict
from pgherd.base.names import to_bytes
from pgherd.cluster.node import Hooks, Node
from pgherd.cluster.server_changes import Scope, ServerChanges
from pgherd.component import Change, Component, CurrentSettings, Publish, UpgradeState
from pgherd.config import Settings
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import PoolKey, read_pools
from pgherd.ipc.snapshot import Snapshot

log = logging.getLogger(__name__)


class StalePools(Component):
    def __init__(self, settings: CurrentSettings, board: Board, hooks: Hooks, publish: Publish) -> None:
        self._settings = settings
        self._board = board
        self._publish = publish
        self._watchers: dict[int, ServerChanges] = {}
        # By backend and user. An entry outlasts its role, whose sessions do too.
        self._role_ids: BoundedDict[tuple[int, str], int] = BoundedDict()
        self._stale_since_ns: dict[PoolKey, int] = {}
        self._pool_count = 0
        hooks.after_check.append(self._look_for_changes)

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        def forget_former_backends() -> None:
            for backend_id in self._watchers.keys() - {backend.id for backend in new.all_backends()}:
                del self._watchers[backend_id]

        change.on_commit(forget_former_backends)

    def import_state(self, parts: Mapping[str, Any]) -> None:
        state = parts["renewal"]
        self._watchers = {backend_id: ServerChanges(one) for backend_id, one in state["surveys"]}
        self._role_ids.update(
            {(backend_id, user): role_id for backend_id, user, role_id in state["role_ids"]}
        )
        self._stale_since_ns = {PoolKey(*pool): instant_ns for pool, instant_ns in state["renewed_ns"]}

    def export_state(self, state: UpgradeState) -> None:
        state.parts["renewal"] = {
            "surveys": [(backend_id, watcher.export()) for backend_id, watcher in self._watchers.items()],
            "role_ids": [(*key, role_id) for key, role_id in self._role_ids.items()],
            "renewed_ns": list(self._stale_since_ns.items()),
        }

    def contribute(self, snapshot: Snapshot) -> None:
        # Pools that differ only in `dbname` share a name there, and the latest instant wins.
        in_order = sorted(self._stale_since_ns.items(), key=lambda renewal: renewal[1])
        by_name = {_name_in_snapshot(pool): instant_ns for pool, instant_ns in in_order}
        renewals = [{"pool": snapshot.text(name), "before_ns": by_name[name]} for name in sorted(by_name)]
        snapshot.root.renewals = snapshot.array("struct herd_renewal", renewals)

    def note_role(self, backend_id: int, user: str, role_id: int) -> bool:
        """Whether the name stood for another role on that backend, and its cluster's pools are to reconnect.

        The other nodes may lag, so what the name stands for there is left to their own checks."""
        earlier_id = self._role_ids.get((backend_id, user), role_id)
        self._role_ids[backend_id, user] = role_id
        if earlier_id == role_id:
            return False
        cluster = self._cluster_of(backend_id)
        return self._reconnect(lambda pool: pool.backend_id in cluster and pool.user == user)

    def has_seen_role(self, backend_id: int, user: str) -> bool:
        return any((node_id, user) in self._role_ids for node_id in self._cluster_of(backend_id))

    def _cluster_of(self, backend_id: int) -> set[int]:
        settings = self._settings()
        clusters = [{node.id for node in settings.cluster_of(name)} for name in (None, *settings.databases)]
        return {backend_id}.union(*(cluster for cluster in clusters if backend_id in cluster))

    async def _look_for_changes(self, node: Node, connection: asyncpg.Connection) -> None:
        backend_id = node.backend.id
        watcher = self._watchers.setdefault(backend_id, ServerChanges({}))
        if await watcher.has_new_startup_response(connection):
            node.outdate_startup_responses()
        if scopes := await watcher.altered_scopes(connection):
            self._reconnect(lambda pool: pool.backend_id == backend_id and _is_within(pool, scopes))
        cluster = self._cluster_of(backend_id)  # a user's own node may be one that cannot be asked
        users = {pool.user for pool in self._pools() if pool.backend_id in cluster}
        for user, role_id in (await watcher.role_ids(connection, users)).items():
            self.note_role(backend_id, user, role_id)

    def _pools(self) -> list[PoolKey]:
        readings = read_pools(self._board.handle, self._pool_count)
        self._pool_count = len(readings)
        return [key for key, reading in readings.items() if reading.in_use or reading.gauges["servers"]]

    def _reconnect(self, is_outdated: Callable[[PoolKey], bool]) -> bool:
        pools = set(self._pools())
        outdated = set(filter(is_outdated, pools))
        if not outdated:
            return False
        # Pools that are gone are dropped, lest they pile up.
        self._stale_since_ns = {pool: ns for pool, ns in self._stale_since_ns.items() if pool in pools}
        self._stale_since_ns |= dict.fromkeys(outdated, time.monotonic_ns())
        for database, user in sorted({(pool.database, pool.user) for pool in outdated}):
            log.info(
                "replacing the server connections of %r in %r, after a change on the server", user, database
            )
        self._publish()
        return True


def _name_in_snapshot(pool: PoolKey) -> bytes:
    user = to_bytes(pool.user)
    return b"%d %d %b%b" % (pool.backend_id, len(user), user, to_bytes(pool.database))


def _is_within(pool: PoolKey, scopes: set[Scope]) -> bool:
    return any((dbname, user) in scopes for dbname in (pool.dbname, None) for user in (pool.user, None))
