"""What the admin database can see of the pooler."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sized
from dataclasses import dataclass, field

from pgherd.component import CurrentSettings
from pgherd.config import Backend, Settings
from pgherd.model import Pool, Shutout
from pgherd.observe.observer import Observer

AVERAGE_SECONDS = 60.0
SAMPLE_SECONDS = 1.0

Figures = dict[str, int]
FIGURES: dict[str, Callable[[Pool], int]] = {
    "server_assignment_count": lambda pool: pool.wait_time.count,
    "xact_count": lambda pool: pool.transactions,
    "query_count": lambda pool: pool.queries,
    "received": lambda pool: pool.bytes_from_clients,
    "sent": lambda pool: pool.bytes_to_clients,
    "xact_time": lambda pool: round(pool.transaction_time.seconds * 1e6),
    "query_time": lambda pool: round(pool.query_time.seconds * 1e6),
    "wait_time": lambda pool: round(pool.wait_time.seconds * 1e6),
    "client_parse_count": lambda pool: pool.client_parses,
    "server_parse_count": lambda pool: pool.server_parses,
    "bind_count": lambda pool: pool.binds,
}
_ALL = ""  # in place of a database's name

# Each time is averaged over the count beside it; all else is averaged over seconds.
_DIVISORS = {"xact_time": "xact_count", "query_time": "query_count", "wait_time": "server_assignment_count"}


@dataclass
class View:
    observer: Observer
    current_settings: CurrentSettings
    is_paused: Callable[[str], bool]
    disabled: Callable[[], list[Shutout]]
    serving: Callable[[str], list[Backend]]
    admin_clients: Sized
    _samples: deque[tuple[float, dict[str, Counter[str]]]] = field(default_factory=deque)

    @property
    def settings(self) -> Settings:
        return self.current_settings()

    def traffic(self) -> dict[str, tuple[Figures, Figures]]:
        """Each database's totals, and its averages since the last call that is at least a minute old."""
        return {name: figures for name, figures in self._measure().items() if name != _ALL}

    def all_traffic(self) -> tuple[Figures, Figures]:
        return self._measure().get(_ALL, ({}, {}))

    def _measure(self) -> dict[str, tuple[Figures, Figures]]:
        now = time.monotonic()
        totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pool in self.observer.pools():
            figures = {name: read(pool) for name, read in FIGURES.items()}
            for name in {pool.database, _ALL}:
                totals[name].update(figures)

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


def _averages(total: Counter[str], earlier: Counter[str], seconds: float) -> Figures:
    growth = total - earlier
    divisors = {name: growth[_DIVISORS[name]] if name in _DIVISORS else seconds for name in total}
    return {name: round(growth[name] / divisor) if divisor else 0 for name, divisor in divisors.items()}
