"""Tell workers that ask how far a standby has replayed. See libworker/relay/READS.md."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Mapping
from typing import Any

import asyncpg

from pgherd._native import ffi, lib
from pgherd.base.waiting import wait_for_event
from pgherd.cluster.connect import FAILURES, describe
from pgherd.cluster.node import Node
from pgherd.cluster.routes import Routes
from pgherd.cluster.wal_samples import WalSamples, end_of_last_record
from pgherd.component import Component, Handler
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.processes.workers import Workers

log = logging.getLogger("pgherd.cluster")

ROUND_SECONDS = 0.001  # the least time for one, so that many reads share it
RETRY_SECONDS = 0.25
IDLE_SECONDS = 10.0
# A commit is flushed within three times wal_writer_delay, and takes all earlier WAL along.
UNFLUSHED_NS = 600_000_000
# A standby that is so far behind may be waiting for a lock.
STALLED_NS = 100_000_000
UNKNOWN: dict[str, int] = {"behind_ns": 2**64 - 1}

# The insert position, since a commit may be acknowledged before it is flushed.
_PRIMARY = """SELECT txid_current_snapshot()::text, (pg_current_wal_insert_lsn() - '0/0')::bigint,
    (pg_current_wal_flush_lsn() - '0/0')::bigint"""
_PRIMARY_CONSTANTS = """SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int,
    current_setting('wal_block_size')::int, pg_size_bytes(current_setting('wal_segment_size'))"""
# Only pg_read_all_stats sees the first timeline. The others follow it at the next restartpoint.
_STANDBY = """SELECT (pg_last_wal_replay_lsn() - '0/0')::bigint,
    coalesce((SELECT nullif(received_tli, 0) FROM pg_stat_wal_receiver),
        greatest((pg_control_recovery()).min_recovery_end_timeline, (pg_control_checkpoint()).timeline_id))
    WHERE pg_is_in_recovery()"""
# On a standby only replay asks for such a lock. pg_blocking_pids() does not know its process.
_BLOCKERS = """WITH locks AS (SELECT * FROM pg_locks WHERE locktype = 'relation')
    SELECT ARRAY(SELECT DISTINCT held.pid FROM locks AS held JOIN locks AS wanted USING (database, relation)
        WHERE held.granted AND held.pid > 0 AND NOT wanted.granted AND wanted.mode = 'AccessExclusiveLock')"""


class _Link:
    """A connection that is opened on demand. A server that restarts ends it, and so its epoch."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.epoch = 0
        self._connection: asyncpg.Connection | None = None

    async def open(self) -> bool:
        """Returns whether it is a new one."""
        if self._connection is not None and not self._connection.is_closed():
            return False
        node = self.node
        self._connection = await node.connect(
            node.backend, dbname=node.open_dbname, purpose="positions", timeout=node.settings.check_timeout
        )
        self.epoch = random.randrange(1, 2**32)
        return True

    async def ask(self, query: str) -> Any:
        if self._connection is None:
            raise ConnectionError("the connection has been closed")
        try:
            return await self._connection.fetchrow(query, timeout=self.node.settings.check_timeout)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
        self._connection = None


class _Primary:
    def __init__(self, node: Node) -> None:
        self.link = _Link(node)
        self._lock = asyncio.Lock()
        self._samples = WalSamples(0)
        self._sizes = (0, 0)
        self._asked_ns = 0
        self._committed_ns = 0

    async def sample(self, after_ns: int) -> WalSamples:
        """With one that was taken after that time. Standbys share them."""
        async with self._lock:
            if await self.link.open():
                timeline, *sizes = await self.link.ask(_PRIMARY_CONSTANTS)
                self._samples, self._sizes, self._asked_ns = WalSamples(timeline), (sizes[0], sizes[1]), 0
            if self._asked_ns <= after_ns:
                asked_ns = time.monotonic_ns()
                snapshot, inserted, flushed = await self.link.ask(_PRIMARY)
                self._samples.add(asked_ns, snapshot, end_of_last_record(inserted, *self._sizes))
                self._asked_ns = asked_ns
                await self._see_to_flush(flushed)
            return self._samples

    async def _see_to_flush(self, flushed: int) -> None:
        """Uncommitted WAL at the end of an idle primary's log can stay unsent for long. A commit sends it."""
        _, unflushed_ns = self._samples.judge(flushed, self._asked_ns)
        if unflushed_ns > UNFLUSHED_NS and self._asked_ns > self._committed_ns + UNFLUSHED_NS:
            self._committed_ns = self._asked_ns
            await self.link.ask("SELECT txid_current()")


class Positions(Component):
    def __init__(self, routes: Routes, workers: Workers) -> None:
        self._routes = routes
        self._workers = workers
        self._askers: dict[int, tuple[set[Process], asyncio.Event]] = {}  # by standby
        self._primaries: dict[Node, _Primary] = {}

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_POSITION_WANTED: self._on_wanted}

    def launch(self) -> None:
        for worker in self._workers.incompatible:
            worker.send(lib.HERD_ORDER_POSITION, ffi.new("struct herd_position *"))

    def _on_wanted(self, worker: Process, record: Record) -> None:
        node = self._routes.node(record.token)
        if node is None:
            return
        if record.token not in self._askers:
            self._askers[record.token] = (set(), asyncio.Event())
            self.run_task(self._follow(node))
        askers, is_asked = self._askers[record.token]
        askers.add(worker)
        is_asked.set()

    async def _follow(self, node: Node) -> None:
        standby, standby_id = _Link(node), node.backend.id
        askers, is_asked = self._askers[standby_id]
        trouble = None
        try:
            # A backend that has been removed, and listed again, is another node.
            while askers and self._routes.node(standby_id) is node:
                waiting, began_ns = list(askers), time.monotonic_ns()
                askers.clear()
                is_asked.clear()
                try:
                    position, pause, trouble = await self._locate(standby, began_ns), ROUND_SECONDS, None
                except (*FAILURES, TimeoutError) as error:
                    if trouble is None:
                        log.warning("standby %s gets no reads: %s", node.backend.name, describe(error))
                    position, pause, trouble = UNKNOWN, RETRY_SECONDS, error
                body = ffi.new("struct herd_position *", {"backend_id": standby_id, **position})
                for worker in waiting:
                    worker.send(lib.HERD_ORDER_POSITION, body)
                if (left := pause - (time.monotonic_ns() - began_ns) / 1e9) > ROUND_SECONDS / 2:
                    await asyncio.sleep(left)
                await wait_for_event(is_asked, IDLE_SECONDS)
        finally:
            standby.close()
            del self._askers[standby_id]
            self._close_unused_primaries()

    async def _locate(self, standby: _Link, after_ns: int) -> Mapping[str, object]:
        node = self._routes.primary_of(standby.node)
        # Workers of a release with another scoreboard do not hear of each other's writes.
        if node is None or self._workers.incompatible:
            return UNKNOWN
        if node not in self._primaries:
            self._close_unused_primaries()
            self._primaries[node] = _Primary(node)
        samples = await self._primaries[node].sample(after_ns)
        await standby.open()
        verified_ns = time.monotonic_ns()
        replayed, timeline = await standby.ask(_STANDBY) or (None, None)
        # Positions on different timelines say nothing of each other.
        if (
            replayed is None
            or timeline != samples.timeline
            or self._routes.primary_of(standby.node) is not node
        ):
            return UNKNOWN
        fresh_ns, behind_ns = samples.judge(replayed, verified_ns)
        blockers = (await standby.ask(_BLOCKERS))[0] if behind_ns > STALLED_NS else []
        return {
            "blockers": blockers[: lib.HERD_POSITION_BLOCKERS],
            "fresh_ns": fresh_ns,
            "behind_ns": behind_ns,
            "verified_ns": verified_ns,
            "epoch": standby.epoch,
        }

    def _close_unused_primaries(self) -> None:
        standbys = filter(None, map(self._routes.node, self._askers))
        for node in self._primaries.keys() - set(map(self._routes.primary_of, standbys)):
            self._primaries.pop(node).link.close()
