"""Statistics of statements: the sum of what all workers, past and present, have reported."""

from __future__ import annotations

import asyncio
import collections
import logging
import operator
import struct
import time
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple

from pgherd._native import ffi, lib
from pgherd.component import Component, Handler, UpgradeState
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import worker_rows
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.journal import Journal, current_actor
from pgherd.model import Statement, bucket_quantile
from pgherd.processes.workers import Workers

log = logging.getLogger(__name__)

MAX_ROWS = 5000
ROWS_AFTER_FOLDING = 4000
HALF_LIFE_SECONDS = 3600  # of a row's claim to its place, once it is no longer called
CALLS_WORTH_A_SECOND = 100
REPORT_SECONDS = 1.0  # how long a reading waits for a worker that is slow to answer
RARE_TEXT = "(rare statements)"

_REPORT = struct.Struct(f"=QQ{lib.HERD_NAME_SIZE}s{lib.HERD_NAME_SIZE}s7Q{lib.HERD_HISTOGRAM_BUCKETS}Q")
assert _REPORT.size == ffi.sizeof("struct herd_statement_report")


class Key(NamedTuple):
    database: str
    application_name: str
    fingerprint: int


RARE = Key("", "", 0)


@dataclass(slots=True)
class _Row:
    query: str
    called_at: float = 0.0
    calls: int = 0
    errors: int = 0
    rows: int = 0
    wait_ns: int = 0
    min_ns: int = 0
    max_ns: int = 0
    total_ns: int = 0
    buckets: list[int] = field(default_factory=lambda: [0] * lib.HERD_HISTOGRAM_BUCKETS)

    def add(self, more: _Row) -> None:
        if more.calls:
            self.min_ns = min(self.min_ns, more.min_ns) if self.calls else more.min_ns
        self.max_ns = max(self.max_ns, more.max_ns)
        self.called_at = max(self.called_at, more.called_at)
        self.calls += more.calls
        self.errors += more.errors
        self.rows += more.rows
        self.wait_ns += more.wait_ns
        self.total_ns += more.total_ns
        self.buckets = list(map(operator.add, self.buckets, more.buckets))

    def claim(self, now: float) -> float:
        use = self.calls + (self.total_ns + self.wait_ns) / 1e9 * CALLS_WORTH_A_SECOND
        return float(use * 0.5 ** (max(now - self.called_at, 0) / HALF_LIFE_SECONDS))

    def quantile(self, fraction: float) -> float:
        if not self.calls or fraction * self.calls > self.calls - 1:  # it is the slowest call
            return self.max_ns / 1e9
        return min(max(bucket_quantile(self.buckets, fraction), self.min_ns / 1e9), self.max_ns / 1e9)


_ORDERS: dict[str, Any] = {
    "total_seconds": lambda row: row.total_ns,
    "mean_seconds": lambda row: row.total_ns / max(row.calls, 1),
    "p99_seconds": lambda row: row.quantile(0.99),
    "max_seconds": lambda row: row.max_ns,
    "wait_seconds": lambda row: row.wait_ns,
    "calls": lambda row: row.calls,
    "errors": lambda row: row.errors,
    "rows": lambda row: row.rows,
    "query": lambda row: row.query,
}


def _name(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="backslashreplace")


def _read_reports(tail: bytes) -> Iterator[tuple[Key, _Row]]:
    offset, now = 0, time.time()
    while offset + _REPORT.size <= len(tail):
        fingerprint, text_size, database, application, *counts = _REPORT.unpack_from(tail, offset)
        offset += _REPORT.size
        text = tail[offset : offset + min(text_size, lib.HERD_TEXT_SIZE)].decode(errors="backslashreplace")
        offset += text_size
        key = Key(_name(database), _name(application), fingerprint) if fingerprint else RARE
        yield key, _Row(text if fingerprint else RARE_TEXT, now, *counts[:7], counts[7:])  # type: ignore[call-arg]


def _describe(key: Key, row: _Row) -> Statement:
    return Statement(
        id=f"{key.fingerprint:016x}",
        query=row.query,
        database=key.database,
        application_name=key.application_name,
        calls=row.calls,
        errors=row.errors,
        rows=row.rows,
        total_seconds=row.total_ns / 1e9,
        wait_seconds=row.wait_ns / 1e9,
        mean_seconds=row.total_ns / 1e9 / max(row.calls, 1),
        p50_seconds=row.quantile(0.5),
        p95_seconds=row.quantile(0.95),
        p99_seconds=row.quantile(0.99),
        max_seconds=row.max_ns / 1e9,
        idle_for=max(time.time() - row.called_at, 0),
    )


@dataclass(frozen=True)
class StatementList:
    """Its models are made only for the part that is asked for."""

    _rows: list[tuple[Key, _Row]]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, part: slice) -> list[Statement]:
        return [_describe(*each) for each in self._rows[part]]


class Statements(Component):
    def __init__(self, board: Board, workers: Workers, journal: Journal) -> None:
        self._board = board
        self._workers = workers
        self._journal = journal
        self._rows: dict[Key, _Row] = {}
        self._new_calls: collections.Counter[Key] = collections.Counter()
        self._asked: dict[int, tuple[int | None, asyncio.Future[bool]]] = {}  # by pid: news, and answer

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_STATEMENTS: self._on_reports}

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self._rows = {Key(*key): _Row(*row) for key, row in parts.get("statements", ())}

    def export_state(self, state: UpgradeState) -> None:
        state.parts["statements"] = [(key, astuple(row)) for key, row in self._rows.items()]

    async def catch_up(self) -> None:
        """Have the workers report their statements and incidents now. One that has no news is not woken."""
        slots = worker_rows(self._board.handle)
        news = {row.slot.pid: row.slot.news for row in slots.raw}
        earlier, self._asked = self._asked, {}
        for worker in (worker for worker in self._workers if worker.is_ready):
            if worker.pid in earlier and earlier[worker.pid][0] == news.get(worker.pid, -1):
                self._asked[worker.pid] = earlier[worker.pid]
            elif worker.send(lib.HERD_ORDER_REPORT):
                self._asked[worker.pid] = news.get(worker.pid), worker.ping()
        if unanswered := [answer for _, answer in self._asked.values() if not answer.done()]:
            await asyncio.wait(unanswered, timeout=REPORT_SECONDS)

    async def find(
        self,
        *,
        database: str | None = None,
        application_name: str | None = None,
        search: str = "",
        sort: str = "-total_seconds",
    ) -> StatementList:
        await self.catch_up()
        words = search.casefold().split()
        rows = [
            (key, row)
            for key, row in self._rows.items()
            if database in (None, key.database)
            and application_name in (None, key.application_name)
            and all(word in f"{row.query} {key.database} {key.application_name}".casefold() for word in words)
        ]
        name = sort.removeprefix("-")
        order = _ORDERS.get(name)
        rows.sort(key=lambda each: order(each[1]) if order else getattr(each[0], name), reverse=name != sort)
        return StatementList(rows)

    async def reset(self) -> None:
        await self.catch_up()
        self._rows.clear()
        log.info("reset the statistics of statements, for %s", current_actor())
        self._journal.record_action("statements_reset", "the statistics of statements were reset")

    def take_new_calls(self) -> collections.Counter[Key]:
        """Those that have been reported since this was last asked."""
        calls, self._new_calls = self._new_calls, collections.Counter()
        return calls

    def text_of(self, key: Key) -> str:
        return self._rows[key].query if key in self._rows else RARE_TEXT

    def _on_reports(self, worker: Process, record: Record) -> None:
        for key, more in _read_reports(record.tail):
            has_room = len(self._new_calls) < MAX_ROWS or key in self._new_calls
            self._new_calls[key if has_room else RARE] += more.calls
            if key in self._rows:
                self._rows[key].add(more)
            else:
                self._rows[key] = more
        if len(self._rows) > MAX_ROWS:
            self._fold_rare()

    def _fold_rare(self) -> None:
        rare, now = self._rows.pop(RARE, _Row(RARE_TEXT)), time.time()
        ranked = sorted(self._rows, key=lambda key: self._rows[key].claim(now), reverse=True)
        for key in ranked[ROWS_AFTER_FOLDING:]:
            rare.add(self._rows.pop(key))
        self._rows[RARE] = rare
