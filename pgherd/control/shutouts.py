"""Keep an application, user or database out, and let it in again. That outlasts reloads and upgrades."""

import logging
from collections.abc import Mapping
from typing import Any, get_args

from pgherd._native import lib
from pgherd.base import patterns
from pgherd.component import Component, Publish, UpgradeState
from pgherd.config.base import NAME_BYTES
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.errors import NotFoundError, PgherdError
from pgherd.ipc.snapshot import Snapshot
from pgherd.model import Shutout, ShutoutKind
from pgherd.processes.workers import Workers

log = logging.getLogger(__name__)

MAX_SHUTOUTS = 1024


def _check_name(kind: ShutoutKind, name: str) -> None:
    if kind not in get_args(ShutoutKind):
        raise NotFoundError(f"{kind!r} is not one of application, user and database")
    is_name = 0 < len(name.encode(errors="replace")) <= NAME_BYTES and name.isprintable()
    if not is_name or (kind == "database" and name in RESERVED_DATABASES):
        raise NotFoundError(f"no pooled client can have the {kind} {name[:NAME_BYTES]!r}")


class Shutouts(Component):
    def __init__(self, workers: Workers, publish: Publish) -> None:
        self._workers = workers
        self._publish = publish
        self._disconnects: dict[tuple[ShutoutKind, str], bool] = {}

    def all(self) -> list[Shutout]:
        return [
            Shutout(kind=kind, name=name, disconnect=disconnect)
            for (kind, name), disconnect in sorted(self._disconnects.items())
        ]

    async def disable(self, kind: ShutoutKind, name: str, *, disconnect: bool = False) -> None:
        """Refuse its new clients. With `disconnect`, end those that it has too."""
        _check_name(kind, name)
        if len(self._disconnects) >= MAX_SHUTOUTS and (kind, name) not in self._disconnects:
            raise PgherdError(f"{MAX_SHUTOUTS} names are disabled already: enable some first")
        self._disconnects[kind, name] = disconnect
        log.info("disabled %s %r%s", kind, name, ", and disconnected its clients" if disconnect else "")
        if disconnect:
            self._workers.drain_incompatible("a disconnection by name")
        await self._publish()

    async def enable(self, kind: ShutoutKind, name: str) -> None:
        """Harmless if it is not disabled."""
        _check_name(kind, name)
        if self._disconnects.pop((kind, name), None) is not None:
            log.info("enabled %s %r", kind, name)
        await self._publish()

    def contribute(self, snapshot: Snapshot) -> None:
        entries = [
            {
                "pattern": snapshot.text(
                    patterns.with_stars(one.name) if one.kind == "application" else patterns.exactly(one.name)
                ),
                "kind": getattr(lib, f"HERD_SHUTOUT_{one.kind.upper()}"),
                "disconnects": one.disconnect,
            }
            for one in sorted(self.all(), key=lambda one: not one.disconnect)
        ]
        snapshot.root.shutouts = snapshot.array("struct herd_shutout", entries)

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self._disconnects = {(kind, name): disconnect for kind, name, disconnect in parts.get("shutouts", ())}

    def export_state(self, state: UpgradeState) -> None:
        state.parts["shutouts"] = [(*key, disconnect) for key, disconnect in self._disconnects.items()]
