"""What a spare strategy is given. Times are seconds on a monotonic clock."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class BoardSnapshot:
    """The workers at one moment. Those that are retiring count nowhere."""

    total_workers: int = 0
    spare_workers: int = 0
    """Running, and able to take another client."""
    starting_workers: int = 0
    clients: int = 0
    queued: int = 0
    """Connections in the listen queue, as far as `listen.max_clients` lets them in."""
    busy_workers: float = 0.0
    """How many workers were running or waiting for a CPU, on average over the last half second or so."""
    surplus_since: float | None = None
    """Since when there have been too many workers without a break: more spares than `max_spare` or, with no
    client limit, more workers than the load needs."""
    last_resize_at: float = 0.0


@dataclass(frozen=True, kw_only=True)
class SpareLimits:
    """The settings. Whatever a strategy returns is held between `min_workers` and `max_workers`."""

    min_workers: int = 1
    max_workers: int = 1
    min_spare: int = 5
    max_spare: int = 10
    clients_per_worker: int = 1
    """0 is no limit."""
    delay: float = 50.0
    utilisation: float = 0.5


SpareStrategy = Callable[[BoardSnapshot, SpareLimits, float], int]
"""From a snapshot, the limits and the time, to the number of workers wanted."""
