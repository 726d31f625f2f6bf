"""Rows copied from the scoreboard, and the models made of them."""

from __future__ import annotations

import dataclasses
import functools
import socket
import struct
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar, get_args

from pgherd._native import ffi, lib
from pgherd.errors import NotFoundError
from pgherd.ipc.records import name_bytes, read_name
from pgherd.model import (
    Blocker,
    Client,
    ClientState,
    Histogram,
    OnPrimary,
    PinCause,
    PoolMode,
    PrimaryReason,
    Server,
    ServerState,
    Worker,
    WorkerState,
)

Model = TypeVar("Model")


def _by_number(prefix: str, names: Any) -> dict[int, Any]:
    return {getattr(lib, f"HERD_{prefix}_{name.upper()}"): name for name in get_args(names)}


_WORKER_STATES = _by_number("WORKER", WorkerState)
_CLIENT_STATES = _by_number("CLIENT", ClientState)
_SERVER_STATES = _by_number("SERVER", ServerState)
_MODES = _by_number("MODE", PoolMode)
_PINS = _by_number("PIN", PinCause)
_PRIMARY_REASONS = _by_number("PRIMARY", PrimaryReason)

_COUNTER_FIELDS = ffi.typeof("struct herd_pool_counters").fields
COUNTER_WIDTH: int = ffi.sizeof("struct herd_pool_counters") // 8
STANDBY_READS: int = ffi.offsetof("struct herd_pool_counters", "standby_reads") // 8
_COUNTERS = struct.Struct(f"{COUNTER_WIDTH}Q")


class PoolKey(NamedTuple):
    database: str
    user: str
    backend_id: int
    dbname: str


def _text(characters: Any) -> str:
    name: bytes = ffi.string(characters)
    return name.decode(errors="backslashreplace")


def seconds_since(instant_ns: int) -> float:
    return max(round((time.monotonic_ns() - instant_ns) / 1e9, 6), 0.0) if instant_ns else 0.0


def _copy(row_type: str, fill: Callable[[Any, int], int], capacity: int = 64) -> tuple[Any, list[Any]]:
    """An array and its filled rows, which are valid only while the array is kept."""
    while True:
        array = ffi.new(f"struct {row_type}[]", capacity)
        total = fill(array, capacity)
        if total <= capacity:
            return array, list(array[0:total])
        capacity = total + total // 8


@dataclass(frozen=True)
class Rows(Generic[Model]):
    """A list whose models are made only for the part that is asked for."""

    _array: Any
    _rows: list[Any]
    _make: Callable[[Any], Model]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, part: slice) -> list[Model]:
        return [self._make(row) for row in self._rows[part]]

    @property
    def raw(self) -> list[Any]:
        """The structs, which are valid only while this object is kept."""
        return self._rows

    def sorted(self, key: Callable[[Any], Any], *, reverse: bool) -> Rows[Model]:
        return dataclasses.replace(self, _rows=sorted(self._rows, key=key, reverse=reverse))

    def among(self, client_ids: Container[int | None]) -> Rows[Model]:
        """Of rows of clients."""
        return self.where(True, lambda row: row.client.id in client_ids)

    def where(self, wanted: object, read: Callable[[Any], object]) -> Rows[Model]:
        """Keep the rows of which `read` gives `wanted`; None keeps all."""
        if wanted is None:
            return self
        return dataclasses.replace(self, _rows=[row for row in self._rows if read(row) == wanted])


def _state_bit(states: Mapping[int, str], wanted: str | None) -> int:
    return sum(1 << number for number, name in states.items() if name == wanted)


def _worker(row: Any) -> Worker:
    slot = row.slot
    return Worker(
        pid=slot.pid,
        slot=row.index,
        state=_WORKER_STATES.get(slot.state, "starting"),
        clients=slot.clients,
        waiting=slot.waiting,
        pinned=slot.pinned,
        clients_served=slot.clients_served,
        generation=slot.generation,
        age=seconds_since(slot.started_ns),
        idle_for=seconds_since(slot.idle_since_ns),
        accepted=slot.accept.accepted,
        queries=slot.queries,
        transactions=slot.transactions,
    )


def worker_rows(board: Any, *, state: WorkerState | None = None) -> Rows[Worker]:
    copied = _copy("herd_slot_row", lambda rows, most: lib.herd_board_copy_workers(board, rows, most))
    # Until its process has begun, a slot has no pid, and a pid of 0 must never reach a script's `kill`.
    rows = Rows(*copied, _worker).where(True, lambda row: row.slot.pid != 0)
    return rows.where(state, lambda row: _WORKER_STATES.get(row.slot.state))


def address_of(peer: Any) -> str:
    size = {socket.AF_INET: 4, socket.AF_INET6: 16}.get(peer.family)
    return socket.inet_ntop(peer.family, bytes(peer.address[0:size])) if size else "unix"


def _statement_reader(board: Any) -> Callable[[Any], str | None]:
    """Gives the statement of a client's row. Many clients share one, so each is read once."""
    known: dict[int, str] = {}
    room = ffi.new("char[]", lib.HERD_TEXT_SIZE)

    def read(row: Any) -> str | None:
        query_id = row.client.query_id
        if query_id not in known and lib.herd_board_copy_text(board, ffi.addressof(row), room) == 0:
            known[query_id] = _text(room)
        return known.get(query_id)

    return read


def is_running(row: Any) -> bool:
    return bool(row.client.state == lib.HERD_CLIENT_ACTIVE and row.client.server_pid)


def running_since_ns(row: Any) -> int:
    instant_ns: int = max(row.client.since_ns, row.client.query_since_ns)
    return instant_ns


def _client(
    read_query: Callable[[Any], str | None], find_blockers: Callable[[Any], tuple[Blocker, ...]], row: Any
) -> Client:
    client, query = row.client, read_query(row)
    return Client(
        id=client.id,
        pid=client.pid,
        worker=row.worker_pid,
        database=_text(row.pool.database),
        user=_text(row.user),
        application_name=_text(client.application_name),
        address=address_of(client.peer),
        port=client.peer.port,
        tls=bool(client.tls),
        mode=_MODES.get(client.mode, "session"),
        state=_CLIENT_STATES[client.state],
        state_for=seconds_since(client.since_ns),
        age=seconds_since(client.connected_ns),
        channels=client.channels,
        primary_reason=_PRIMARY_REASONS.get(client.primary_reason),
        pinned_by=tuple(cause for bit, cause in _PINS.items() if client.pins & bit),
        server_pid=client.server_pid or None,
        query=query,
        query_age=None if query is None else seconds_since(client.query_since_ns),
        transaction_age=seconds_since(_transaction_since_ns(row)) or None,
        blocked_by=find_blockers(row),
    )


def _transaction_since_ns(row: Any) -> int:
    is_open = row.client.state in (lib.HERD_CLIENT_ACTIVE, lib.HERD_CLIENT_IDLE_IN_TRANSACTION)
    return int(row.client.transaction_since_ns) if is_open else 0


_URGENCY = ("idle", "greeting", "waiting", "active", "idle_in_transaction")
_CLIENT_ORDERS: dict[str, Callable[[Any], Any]] = {
    "application_name": lambda row: ffi.string(row.client.application_name).lower(),
    "database": lambda row: ffi.string(row.pool.database).lower(),
    "user": lambda row: ffi.string(row.user).lower(),
    "state": lambda row: (_URGENCY.index(_CLIENT_STATES[row.client.state]), -row.client.since_ns),
    "state_for": lambda row: -row.client.since_ns,
    "transaction_age": lambda row: -(_transaction_since_ns(row) or 2**64),
    "age": lambda row: -row.client.connected_ns,
    "server_pid": lambda row: row.client.server_pid,
}


def _has_words(words: list[str], read_query: Callable[[Any], str | None], row: Any) -> bool:
    client, pool = row.client, row.pool
    names = map(_text, (client.application_name, pool.database, row.user))
    text = " ".join((*names, address_of(client.peer), read_query(row) or "")).casefold()
    return all(word in text or word in (str(client.id), str(client.server_pid or "")) for word in words)


def client_rows(
    board: Any,
    *,
    id: int | None = None,
    state: ClientState | None = None,
    pinned: bool | None = None,
    worker: int | None = None,
    database: str | None = None,
    user: str | None = None,
    application_name: str | None = None,
    server_pid: int | None = None,
    search: str = "",
    sort: str = "",
    find_blockers: Callable[[Any], tuple[Blocker, ...]] = lambda row: (),
) -> Rows[Client]:
    """`sort` is a `ClientOrder`, with "-" before it for the greatest first."""
    read_query, words = _statement_reader(board), search.casefold().split()
    narrowed = {"client_id": id or 0, "states": _state_bit(_CLIENT_STATES, state), "pinned": bool(pinned)}
    only = ffi.new("struct herd_board_filter *", narrowed)
    copied = _copy("herd_client_row", lambda rows, most: lib.herd_board_copy_clients(board, only, rows, most))
    rows = (
        Rows(*copied, functools.partial(_client, read_query, find_blockers))
        .where(pinned, lambda row: bool(row.client.pins))
        .where(worker, lambda row: row.worker_pid)
        .where(server_pid, lambda row: row.client.server_pid)
        .where(database, lambda row: _text(row.pool.database))
        .where(user, lambda row: _text(row.user))
        .where(application_name, lambda row: _text(row.client.application_name))
        .where(bool(words) or None, functools.partial(_has_words, words, read_query))
    )
    order = _CLIENT_ORDERS.get(sort.removeprefix("-"), lambda row: read_query(row) or "")
    return rows.sorted(order, reverse=sort.startswith("-")) if sort else rows


def busy_server_pids(board: Any, least_seconds: float) -> dict[int, list[int]]:
    """By backend, the processes on which a client's statement has run for so long."""
    running, found = client_rows(board, state="active"), dict[int, list[int]]()
    for row in running.raw:
        if is_running(row) and seconds_since(running_since_ns(row)) >= least_seconds:
            found.setdefault(row.pool.backend_id, []).append(row.client.server_pid)
    return found


def clients_by_server_pid(board: Any, backend_id: int) -> dict[int, int]:
    held = server_rows(board, str, state="active")
    return {row.server.pid: row.server.client_id for row in held.raw if row.pool.backend_id == backend_id}


def find_client(board: Any, client_id: int, **options: Any) -> Client:
    found = client_rows(board, id=client_id, **options)[:1] if 0 < client_id < 2**64 else []
    if not found:
        raise NotFoundError(f"there is no client {client_id}")
    return found[0]


def server_rows(
    board: Any,
    name_backend: Callable[[int], str],
    *,
    state: ServerState | None = None,
    pid: int | None = None,
    worker: int | None = None,
    database: str | None = None,
    user: str | None = None,
    backend: str | None = None,
) -> Rows[Server]:
    def make(row: Any) -> Server:
        server = row.server
        return Server(
            pid=server.pid or None,
            worker=None if row.slot == lib.HERD_KEEPER_SLOT else row.worker_pid,
            backend=name_backend(row.pool.backend_id),
            database=_text(row.pool.database),
            dbname=_text(row.pool.dbname),
            user=_text(row.pool.user),
            state=_SERVER_STATES[server.state],
            state_for=seconds_since(server.since_ns),
            age=seconds_since(server.opened_ns),
            tls=bool(server.tls),
            relayed=bool(server.relayed),
            client_id=server.client_id or None,
        )

    only = ffi.new("struct herd_board_filter *", {"states": _state_bit(_SERVER_STATES, state)})
    copied = _copy("herd_server_row", lambda rows, most: lib.herd_board_copy_servers(board, only, rows, most))
    return (
        Rows(*copied, make)
        .where(pid, lambda row: row.server.pid)
        .where(worker, lambda row: row.worker_pid)
        .where(backend, lambda row: name_backend(row.pool.backend_id))
        .where(database, lambda row: _text(row.pool.database))
        .where(user, lambda row: _text(row.pool.user))
    )


def server_pids(board: Any, backend_id: int) -> set[int]:
    every = ffi.new("struct herd_board_filter *")
    _array, rows = _copy(
        "herd_server_row", lambda rows, most: lib.herd_board_copy_servers(board, every, rows, most)
    )
    return {row.server.pid for row in rows if row.pool.backend_id == backend_id}


def has_server(board: Any, database: str | None) -> bool:
    """Cheap enough to poll. With None: in any database."""
    only = ffi.new("struct herd_board_filter *", {"database": name_bytes(database or "")})
    return bool(lib.herd_board_copy_servers(board, only, ffi.new("struct herd_server_row[1]"), 1))


class PoolReading(NamedTuple):
    counters: tuple[int, ...]
    in_use: bool
    gauges: dict[str, Any]
    has_served: bool  # or else it may be only a name that a client has made up


def read_pools(board: Any, expected: int) -> dict[PoolKey, PoolReading]:
    _array, rows = _copy(
        "herd_pool_entry", lambda rows, most: lib.herd_board_sum_pools(board, rows, most), expected + 16
    )
    readings = {}
    for row in rows:
        key = PoolKey(
            read_name(row.key.database),
            read_name(row.key.user),
            row.key.backend_id,
            read_name(row.key.dbname),
        )
        gauges = {
            "clients": row.clients,
            "waiting": row.waiting,
            "pinned": row.pinned,
            "servers": row.servers,
            "idle_servers": row.idle_servers,
            "longest_wait": seconds_since(row.waiting_since_ns) if row.waiting else 0.0,
        }
        counters = _COUNTERS.unpack(ffi.buffer(ffi.addressof(row, "counters")))
        has_served = bool(
            key.user and (row.counters.logins or row.counters.handovers or row.counters.queries)
        )
        readings[key] = PoolReading(counters, bool(row.in_use), gauges, has_served)
    return readings


def name_counters(counters: Sequence[int]) -> dict[str, Any]:
    """The words of a `struct herd_pool_counters`, by the names of its fields."""
    named: dict[str, Any] = {}
    for name, field in _COUNTER_FIELDS:
        first, *buckets = counters[field.offset // 8 : (field.offset + ffi.sizeof(field.type)) // 8]
        if name == "on_primary":
            named[name] = OnPrimary(
                **{reason: buckets[number - 1] for number, reason in _PRIMARY_REASONS.items()}
            )
        elif buckets:
            named[name] = Histogram(count=sum(buckets), seconds=first / 1e9, buckets=tuple(buckets))
        else:
            named[name] = first
    return named


class ApplicationReading(NamedTuple):
    """One worker's figures for one name in one pool."""

    name: str
    database: str
    user: str
    figures: dict[str, int]


def read_applications(board: Any) -> list[ApplicationReading]:
    _array, rows = _copy(
        "herd_application_row", lambda rows, most: lib.herd_board_copy_applications(board, rows, most)
    )
    now_ns = time.monotonic_ns()
    readings = []
    for row in rows:
        entry = row.application
        figures = {name: getattr(entry, name) for name in ("clients", "servers", "waiting", "wait_ns")}
        figures["server_ns"] = entry.server_ns + entry.servers * max(now_ns - entry.changed_ns, 0)
        readings.append(
            ApplicationReading(_text(entry.name), _text(row.pool.database), _text(row.pool.user), figures)
        )
    return readings
