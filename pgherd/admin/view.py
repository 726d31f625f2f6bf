"""What the admin database can see of the pooler."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sized
from dataclasses import dataclass, field

from pgherd.component import CurrentSettings
from pgherd.config import Backend, Settings
from pgherd.model import Pool
from pgherd.observe.observer import Observer

AVERAGE_SECONDS = 60.0
SAMPLE_SECONDS = 1.0

Figures = dict[str, int]

# Each time is averaged over the count beside it; all else is averaged over seconds.
_DIVISORS = {"xact_time": "xact_count", "query_time": "query_count", "wait_time": "server_assignment_count"}


@dataclass
class View:
    observer: Observer
    current_settings: CurrentSettings
    is_paused: Callable[[str], bool]
    serving: Callable[[str], list[Backend]]
    admin_clients: Sized
    _samples: deque[tuple[float, dict[str, Counter[str]]]] = field(default_factory=deque)

    @property
    def settings(self) -> Settings:
        return self.current_settings()

    def traffic(self) -> dict[str, tuple[Figures, Figures]]:
        """Each database's totals, and its averages since the last call that is at least a minute old."""
        now = time.monotonic()
        totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pool in self.observer.pools():
            totals[pool.database].update(_figures(pool))

        samples = self._samples
        if not samples:
            samples.append((now - self.observer.stats().uptime, {}))
        while len(samples) > 1 and now - samples[1][0] >= AVERAGE_SECONDS:
            samples.popleft()
        if now - samples[-1][0] >= SAMPLE_SECONDS:
            samples.append((now, totals))
        then, earlier = samples[0]
        return {
            database: (dict(total), _averages(total, earlier.get(database, Counter()), now - then))
            for database, total in totals.items()
        }


def _figures(pool: Pool) -> Figures:
    return {
        "server_assignment_count": pool.wait_time.count,
        "xact_count": pool.transactions,
        "query_count": pool.queries,
        "received": pool.bytes_from_clients,
        "sent": pool.bytes_to_clients,
        "xact_time": round(pool.transaction_time.seconds * 1e6),
        "query_time": round(pool.query_time.seconds * 1e6),
        "wait_time": round(pool.wait_time.seconds * 1e6),
    }


def _averages(total: Counter[str], earlier: Counter[str], seconds: float) -> Figures:
    growth = total - earlier
    divisors = {name: growth[_DIVISORS[name]] if name in _DIVISORS else seconds for name in total}
    return {name: round(growth[name] / divisor) if divisor else 0 for name, divisor in divisors.items()}
