"""Tells whether clients are connecting, working and leaving fast enough for their wake-ups to matter."""

from typing import Any

HIGH_CONNECTIONS_PER_SECOND = 50


class Churn:
    def __init__(self) -> None:
        self._accepted = self._queries = 0
        self._looked_at = 0.0

    def is_high(self, totals: Any, now: float) -> bool:
        """Since the last call. Connections that run no query, such as probes, do not count."""
        working = min(totals.accept.accepted - self._accepted, totals.queries - self._queries)
        elapsed = now - self._looked_at
        self._accepted, self._queries, self._looked_at = totals.accept.accepted, totals.queries, now
        return bool(working >= HIGH_CONNECTIONS_PER_SECOND * elapsed)
