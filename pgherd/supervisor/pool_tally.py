"""Pool counters that only rise, although the scoreboard may give a pool's entry to another pool."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, TypeVar

MAX_DEPARTED_POOLS = 4096

Key = TypeVar("Key", bound=Hashable)


class PoolTally(Generic[Key]):
    """Adds up the growth between readings. A reading that fell has lost an entry, and adds nothing."""

    def __init__(self, width: int, lost: Sequence[int] = ()) -> None:
        """`lost` is that of the tally before an upgrade. One of another layout is left out."""
        self.total = list(lost) if len(lost) == width else [0] * width
        self.by_pool: dict[Key, list[int]] = {}
        self._last: Mapping[Key, Sequence[int]] = {}

    @property
    def lost(self) -> list[int]:
        """The part of the total that the scoreboard no longer holds."""
        return [total - sum(held) for total, *held in zip(self.total, *self._last.values(), strict=True)]

    def record(self, readings: Mapping[Key, Sequence[int]]) -> None:
        zeros = [0] * len(self.total)
        for key, reading in readings.items():
            last = self._last.get(key)
            if reading == last:
                continue
            sums = self.by_pool.setdefault(key, zeros.copy())
            for index, (now, before) in enumerate(zip(reading, last or zeros, strict=True)):
                if now > before:
                    sums[index] += now - before
                    self.total[index] += now - before
        self._last = readings

        surplus = len(self.by_pool) - len(readings) - MAX_DEPARTED_POOLS
        if surplus > 0:
            for key in [key for key in self.by_pool if key not in readings][:surplus]:
                del self.by_pool[key]
