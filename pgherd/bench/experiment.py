"""What an experiment is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pgherd.bench.lab import Lab
from pgherd.bench.model import Results, Trial


@dataclass(frozen=True, kw_only=True)
class Experiment:
    summary: str
    published: str = ""
    trials: Callable[[Lab], Iterable[Trial]]
    findings: Callable[[Results], Iterable[str]]
    metric: str = "tps"  # the one that is charted, and whose spread is shown
    size_label: str = ""  # what `Case.size` counts
    seconds: int = 3
    needs_tables: bool = True
    takes_peers: bool = False
