"""What has happened to the pooler: a bounded list of events, and who is asking for a change just now."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from pgherd.component import Component, UpgradeState
from pgherd.model import Event, Severity

KEPT_PER_KIND = 200  # so that a flood of one kind pushes no other out
BURST_GAP_SECONDS = 15
OPEN_BURSTS_PER_KIND = 20

_actor: ContextVar[str] = ContextVar("actor", default="python")


@contextlib.contextmanager
def acting_as(actor: str) -> Iterator[None]:
    """Changes that are made within the block, or by tasks that it starts, are put down to `actor`."""
    token = _actor.set(actor)
    try:
        yield
    finally:
        _actor.reset(token)


def current_actor() -> str:
    return _actor.get()


@dataclass
class _Entry:
    id: int
    kind: str
    severity: Severity
    message: str
    first: float
    last: float
    count: int = 1
    burst: list[str | None] | None = None  # what a later one must share to be folded into it
    details: dict[str, Any] = field(default_factory=dict)


class Journal(Component):
    def __init__(self) -> None:
        self._by_kind: dict[str, deque[_Entry]] = {}
        self._last_id = 0

    def import_state(self, parts: Mapping[str, Any]) -> None:
        known = {each.name for each in fields(_Entry)}
        for exported in parts.get("journal", ()):
            self._keep(_Entry(**{name: value for name, value in exported.items() if name in known}))

    def export_state(self, state: UpgradeState) -> None:
        state.parts["journal"] = [asdict(entry) for entries in self._by_kind.values() for entry in entries]

    def record(self, kind: str, severity: Severity, message: str, **details: Any) -> None:
        """`details` are further fields of an `Event`."""
        now = time.time()
        self._keep(_Entry(self._last_id + 1, kind, severity, message, now, now, details=details))

    def record_action(self, kind: str, message: str, severity: Severity = "info", **details: Any) -> None:
        self.record(kind, severity, message, by=current_actor(), **details)

    def fold(
        self,
        kind: str,
        severity: Severity,
        message: str,
        burst: list[str | None],
        *,
        count: int = 1,
        **details: Any,
    ) -> None:
        """Add to a recent event of the same kind and `burst`, which takes the new words; or else begin one.

        A `count` of 0 says that a condition still holds."""
        now = time.time()
        recent = [entry for entry in self._by_kind.get(kind, ()) if 0 <= now - entry.last < BURST_GAP_SECONDS]
        if len(recent) >= OPEN_BURSTS_PER_KIND and all(entry.burst != burst for entry in recent):
            message, burst, details = f"many others, such as this: {message}", [], {}
        entry = next((entry for entry in recent if entry.burst == burst), None)
        if entry is None:
            self._keep(
                _Entry(self._last_id + 1, kind, severity, message, now, now, max(count, 1), burst, details)
            )
            return
        entry.last, entry.count, entry.message, entry.details = now, entry.count + count, message, details
        entry.severity = "critical" if entry.severity == "critical" else severity

    def events(self, *, since: float = 0, kind: str | None = None) -> list[Event]:
        """Those that began or went on after a Unix time, the latest to begin first."""
        entries = (entry for each, kept in self._by_kind.items() if kind in (None, each) for entry in kept)
        now = time.time()
        return [
            Event(
                id=entry.id,
                time=datetime.fromtimestamp(entry.first, UTC),
                last_time=datetime.fromtimestamp(entry.last, UTC),
                age=max(now - entry.first, 0),
                count=entry.count,
                kind=entry.kind,
                severity=entry.severity,
                message=entry.message,
                **entry.details,
            )
            for entry in sorted(entries, key=lambda entry: -entry.id)
            if entry.last >= since
        ]

    def _keep(self, entry: _Entry) -> None:
        self._by_kind.setdefault(entry.kind, deque(maxlen=KEPT_PER_KIND)).append(entry)
        self._last_id = max(self._last_id, entry.id)
