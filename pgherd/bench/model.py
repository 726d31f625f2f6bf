"""The trials of an experiment, and what comes out of them."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pgherd.errors import PgherdError

# The key in saved JSON, and the heading.
METRICS = {
    "tps": "transactions/s",
    "connections_per_s": "connections/s",
    "deliveries_per_s": "deliveries/s",
    "latency_us": "latency µs",
    "p99_ms": "99th percentile ms",
    "longest_ms": "longest ms",
    "pool_percent": "reports' % of the pool",
    "cpu_us": "CPU µs each",
    "switches": "switches each",
    "wakeups": "wake-ups each",
    "empty_wakeups": "empty each",
    "workers": "workers",
    "memory_mb": "memory MB",
    "worker_kb": "kB a worker",
    "listener_kb": "kB a listener",
    "backends": "backends",
    "seconds": "seconds",
    "overflows": "overflows",
    "failed": "failed clients",
}

Figures = dict[str, float]


class BenchError(PgherdError):
    """An experiment could not be run."""


class Case(NamedTuple):
    """One row of the table. Those of a group are compared with each other, and share a panel of the chart."""

    group: str
    name: str
    size: int | None = None  # its place on a curve


class Trial(NamedTuple):
    """One set-up, measured once in each round."""

    title: str
    run: Callable[[], Mapping[Case, Figures]]


def trial_of(case: Case, measure: Callable[[], Figures]) -> Trial:
    return Trial(", ".join(str(part) for part in case if part is not None), lambda: {case: measure()})


@dataclass
class Results:
    samples: dict[Case, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, case: Case, figures: Figures) -> None:
        for metric, value in figures.items():
            self.samples.setdefault(case, {}).setdefault(metric, []).append(value)

    def median(self, case: Case, metric: str) -> float:
        return statistics.median(self.samples[case][metric])

    def spread(self, case: Case, metric: str) -> float:
        """Half the range, as a share of the median."""
        values = self.samples[case][metric]
        return ratio((max(values) - min(values)) / 2, self.median(case, metric)) if any(values) else 0.0

    def ratio(self, case: Case, baseline: Case, metric: str) -> float:
        return ratio(self.median(case, metric), self.median(baseline, metric))

    def groups(self) -> dict[str, list[Case]]:
        groups: dict[str, list[Case]] = {}
        for case in self.samples:
            groups.setdefault(case.group, []).append(case)
        return groups


def ratio(value: float, baseline: float) -> float:
    return value / baseline if baseline else float("inf")
