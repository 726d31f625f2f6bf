"""What an experiment is."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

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
    server_settings: Mapping[str, str] = field(default_factory=dict)  # if the server is our own
