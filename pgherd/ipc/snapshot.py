"""Build a settings snapshot (pgherd/settings.h)."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pgherd._native import ffi, lib
from pgherd.base import patterns
from pgherd.config import Backend, Settings
from pgherd.config.applications import precedence
from pgherd.config.base import nanoseconds
from pgherd.config.databases import ServerSession

ALIGNMENT = 8
STALL_SWEEPS_PER_TIMEOUT = 8
STALL_SWEEP_SECONDS = (0.01, 15.0)  # the least and the most
_CHOICE_PREFIXES = {
    "mode": "HERD_MODE_",
    "session_state": "HERD_STATE_",
    "reads": "HERD_READS_",
    "read_consistency": "HERD_CONSISTENCY_",
}


def _bytes_of(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def _stall_sweep_seconds(settings: Settings) -> float:
    timeouts = [backend.tcp_user_timeout / 1000 for backend in settings.all_backends()]
    shortest = min(filter(None, [settings.listen.tcp_user_timeout, *timeouts]), default=math.inf)
    least, most = STALL_SWEEP_SECONDS
    return min(max(shortest / STALL_SWEEPS_PER_TIMEOUT, least), most)


class Snapshot:
    """The structs that its methods return are filled in by assignment, until `encode` is called."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.root: Any = ffi.new("struct herd_settings *")
        self._heap = bytearray(ffi.sizeof("struct herd_settings"))
        self._texts: dict[bytes, int] = {b"": 0}
        self._backends: dict[int, Any] = {}
        self._databases: dict[bytes, Any] = {}
        self._users: dict[bytes, Any] = {}
        self._inherit_all = self._pool_settings({})
        self._fill_root()
        self._fill_tables()
        self._fill_applications()

    def text(self, text: str | bytes | None) -> int:
        """A `herd_text`."""
        content = _bytes_of(text or b"")
        if content not in self._texts:
            self._texts[content] = len(self._heap)
            self._heap += content + b"\0"
        return self._texts[content]

    def array(self, ctype: str, items: Sequence[Any] | bytes) -> dict[str, int]:
        """A `struct herd_list`. Items are what cffi takes as initialisers: numbers, dicts, structs."""
        content = items if isinstance(items, bytes) else ffi.buffer(ffi.new(f"{ctype}[]", list(items)))
        self._heap += bytes(-len(self._heap) % ALIGNMENT)
        offset = len(self._heap)
        self._heap += content
        return {"offset": offset, "count": len(content) // ffi.sizeof(ctype)}

    def backend(self, backend: Backend) -> Any:
        """Its `struct herd_backend`."""
        if backend.id not in self._backends:
            fields = {"id": backend.id, "name": self.text(backend.name)}
            self._backends[backend.id] = ffi.new("struct herd_backend *", fields)
        return self._backends[backend.id]

    def backend_index(self, backend: Backend) -> int:
        self.backend(backend)
        return list(self._backends).index(backend.id)

    def database(self, name: str | None) -> Any:
        """Its `struct herd_database`; None stands for all other names. A new one starts as a copy of that."""
        if name is None:
            return self.root.other_databases
        key = _bytes_of(name)
        if key not in self._databases:
            self._databases[key] = ffi.new("struct herd_database *", self.root.other_databases)
            self._databases[key].name = self.text(key)
        return self._databases[key]

    def user(self, name: str | bytes) -> Any:
        """Its `struct herd_user`."""
        key = _bytes_of(name)
        if key not in self._users:
            self._users[key] = ffi.new(
                "struct herd_user *", {"name": self.text(key), "pool": self._inherit_all}
            )
        return self._users[key]

    def _pool_settings(self, given: Mapping[str, Any]) -> dict[str, int]:
        """Each field of the struct is the setting of the same name; what is not given is inherited."""
        fields = {}
        for field, _ in ffi.typeof("struct herd_pool_settings").fields:
            value = given.get(field.removesuffix("_ns"))
            if value is None:
                fields[field] = lib.HERD_INHERIT
            elif field.endswith("_ns"):
                fields[field] = nanoseconds(value)
            elif field in _CHOICE_PREFIXES:
                fields[field] = getattr(lib, _CHOICE_PREFIXES[field] + value.upper())
            elif field == "track_settings":
                fields[field] = self.text("".join(f"{name}," for name in value))
            else:
                fields[field] = int(value)
        return fields

    def _fill_root(self) -> None:
        root, pool, workers = self.root, self.settings.pool, self.settings.workers
        root.log_level = logging.getLevelNamesMapping()[self.settings.log.level.upper()]
        root.log_slow_statement_ns = nanoseconds(self.settings.log.slow_statement)
        root.log_connections = self.settings.log.connections
        root.log_statement_values = self.settings.log.statement_values
        root.track_statements = self.settings.log.track_statements
        root.pool = self._pool_settings(dict(pool))
        if "max_pinned" not in pool.model_fields_set:
            root.pool.max_pinned = lib.HERD_INHERIT  # it follows the size of each pool
        root.other_databases.pool = self._inherit_all
        root.backend_limit = 0 if pool.backend_limit == "auto" else pool.backend_limit
        root.max_pools = pool.max_pools
        root.pool_wake_all = pool.wake == "all"
        root.worker_idle_timeout_ns = nanoseconds(workers.idle_timeout)
        root.io_uring = workers.io_uring
        root.retire_after_clients = workers.retire_after_clients
        root.drain_timeout_ns = nanoseconds(workers.drain_timeout)
        root.stall_sweep_ns = nanoseconds(_stall_sweep_seconds(self.settings))

    def _fill_server_session(self, entry: Any, session: ServerSession) -> None:
        password = session.server_password
        entry.server_user = self.text(session.server_user)
        entry.server_password = self.text(password.get_secret_value() if password else None)
        entry.connect_query = self.text((session.connect_query or "").strip())

    def _fill_tables(self) -> None:
        self._fill_server_session(self.root.other_databases, self.settings.other_databases)
        self.root.other_databases.is_unknown = not self.settings.other_databases.allow
        for backend in self.settings.all_backends():
            self.backend(backend)
        for name, database in self.settings.databases.items():
            entry = self.database(name)
            entry.dbname = self.text(database.dbname)
            entry.max_clients = database.max_clients
            entry.max_servers = database.max_servers
            entry.is_unknown = False
            self._fill_server_session(entry, database)
            entry.target_is_standby = database.target != "primary"
            entry.pool = self._pool_settings(dict(database.pool))
        for name, user in self.settings.users.items():
            entry = self.user(name)
            entry.max_clients = user.max_clients
            entry.max_servers = user.max_servers
            entry.pool = self._pool_settings(dict(user.pool))

    def _fill_applications(self) -> None:
        tables = self.settings.applications
        entries = [
            {"name": self.text(name), "pattern": self.text(patterns.with_stars(name)), **dict(tables[name])}
            for name in sorted(tables, key=precedence)
        ]
        self.root.applications = self.array("struct herd_application", entries)
        self.root.reserved_servers = sum(table.reserved_servers for table in tables.values())

    def encode(self, generation: int) -> bytes:
        root = self.root
        root.backends = self.array("struct herd_backend", [entry[0] for entry in self._backends.values()])
        root.databases = self.array("struct herd_database", _in_name_order(self._databases))
        root.users = self.array("struct herd_user", _in_name_order(self._users))
        self._heap += b"\0"
        root.generation = generation
        root.size = len(self._heap)
        header = ffi.buffer(root)
        self._heap[: len(header)] = header
        return bytes(self._heap)


def _in_name_order(entries: dict[bytes, Any]) -> list[Any]:
    return [entries[name][0] for name in sorted(entries)]
