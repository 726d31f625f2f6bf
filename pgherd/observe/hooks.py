"""The supervisor's end of the workers' test hooks. It exists only in a pooler started for testing."""

from __future__ import annotations

import asyncio
import enum
import time
from collections import deque
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from pgherd._native import ffi, lib
from pgherd.component import Component, Handler, Publish
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record, read_name
from pgherd.ipc.snapshot import Snapshot
from pgherd.processes.workers import Workers

STATEMENTS_KEPT = 1000  # of one transaction
SWITCHES = ("trace", "intercept", "audit", "refuse_clients", "exhaust_pools")


class TraceKind(enum.Enum):
    CONNECT = lib.HERD_TRACE_CONNECT
    STATEMENT = lib.HERD_TRACE_STATEMENT
    TRANSACTION = lib.HERD_TRACE_TRANSACTION
    NOTHING_RUN = lib.HERD_TRACE_NOTHING_RUN
    STATE = lib.HERD_TRACE_STATE
    DISCONNECT = lib.HERD_TRACE_DISCONNECT


@dataclass(frozen=True)
class Trace:
    kind: TraceKind
    client_id: int
    database: str
    user: str
    in_transaction: bool
    is_first: bool  # the first statement seen of this client
    sql: str
    transaction: Sequence[str]  # the statements of the transaction so far; it grows until that ends
    pins: int
    settings: Mapping[str, str]

    @property
    def ends_transaction(self) -> bool:
        return self.kind in (TraceKind.TRANSACTION, TraceKind.NOTHING_RUN)


@dataclass(frozen=True)
class Verdict:
    kind: int  # enum herd_verdict_kind
    sqlstate: str = ""
    message: str = ""


class Hook:
    """Watches or alters traffic while it is attached. Its attributes ask for `herd_testing_settings`."""

    trace = True
    intercept = False
    audit = False
    refuse_clients = False
    exhaust_pools = False
    audit_settings: Set[str] = frozenset()

    def observe(self, trace: Trace) -> None:
        """Called for every trace, in the order in which its worker sent them."""

    async def judge(self, trace: Trace) -> Verdict | None:
        """Called for a held statement, which waits for it. None leaves the verdict to later hooks."""
        return None


class Faults(Component):
    def __init__(self, workers: Workers, publish: Publish) -> None:
        self._workers = workers
        self.publish = publish
        self.supervisor = self  # for pgherd/testing/audit.py
        self._hooks: list[Hook] = []
        self._transactions: dict[int, deque[str]] = {}  # by client
        self._abort_before_ns = 0

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_TRACE: self._on_trace}

    def contribute(self, snapshot: Snapshot) -> None:
        testing = snapshot.root.testing
        for switch in SWITCHES:
            setattr(testing, switch, any(getattr(hook, switch) for hook in self._hooks))
        names = sorted({name for hook in self._hooks for name in hook.audit_settings})
        testing.audit_settings = snapshot.text("".join(f"{name}," for name in names))
        for backend in map(snapshot.backend, snapshot.settings.all_backends()):
            backend.abort_before_ns = max(backend.abort_before_ns, self._abort_before_ns)

    async def attach(self, hook: Hook) -> None:
        if hook not in self._hooks:
            self._hooks.append(hook)
            await self.publish()

    async def detach(self, hook: Hook) -> None:
        if hook in self._hooks:
            self._hooks.remove(hook)
            await self.publish()
        if not self._hooks:
            self._transactions.clear()

    async def abort_servers(self) -> None:
        self._abort_before_ns = time.monotonic_ns()
        await self.publish()

    async def catch_up(self) -> None:
        """Return once the hooks have seen all that clients had sent before the call."""
        # Twice: in one turn of its loop a worker may answer the first before it reads a client's last bytes.
        for _ in range(2):
            await asyncio.gather(*(worker.ping() for worker in self._workers))

    def _on_trace(self, worker: Process, record: Record) -> None:
        body = record.read("struct herd_trace")
        kind, client_id = TraceKind(body.kind), body.client_id
        text = record.tail.decode(errors="replace")
        words = text.split("\0") if kind is TraceKind.STATE else []
        is_first = client_id not in self._transactions
        if kind is TraceKind.STATEMENT:
            self._transactions.setdefault(client_id, deque(maxlen=STATEMENTS_KEPT)).append(text)
        trace = Trace(
            kind=kind,
            client_id=client_id,
            database=read_name(body.names.database),
            user=read_name(body.names.user),
            in_transaction=bool(body.in_transaction),
            is_first=is_first,
            sql=text if kind is TraceKind.STATEMENT else "",
            transaction=self._transactions.get(client_id, ()),
            pins=body.pins,
            settings={name.lower(): value for name, value in zip(words[::2], words[1::2], strict=False)},
        )
        if kind is TraceKind.TRANSACTION or (trace.ends_transaction and not is_first):
            self._transactions[client_id] = deque(maxlen=STATEMENTS_KEPT)
        elif kind is TraceKind.DISCONNECT:
            self._transactions.pop(client_id, None)

        if body.awaits_verdict:
            self.run_task(self._judge(worker, trace))
        for hook in self._hooks:
            hook.observe(trace)

    async def _judge(self, worker: Process, trace: Trace) -> None:
        verdict = None
        try:
            for hook in list(self._hooks):
                if verdict is None and hook in self._hooks:
                    verdict = await hook.judge(trace)
        finally:
            verdict = verdict or Verdict(lib.HERD_VERDICT_PASS)
            body = {"client_id": trace.client_id, "kind": verdict.kind, "sqlstate": verdict.sqlstate.encode()}
            message = verdict.message.encode(errors="replace")
            worker.send(lib.HERD_ORDER_VERDICT, ffi.new("struct herd_verdict *", body), message)
