"""Pool counters that only rise, although the scoreboard may give a pool's entry to another pool."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

MAX_DEPARTED_POOLS = 4096

Key = TypeVar("Key", bound=Hashable)


class PoolTally(Generic[Key]):
    """Adds up the growth between readings. A reading that fell has lost an entry, and adds nothing."""

    def __init__(self, width: int) -> None:
        self.total = [0] * width
        self.by_pool: dict[Key, list[int]] = {}
        self._last: Mapping[Key, Sequence[int]] = {}

    def export(self) -> dict[str, Any]:
        """`lost` is the part of the total that the scoreboard no longer holds."""
        return {
            "lost": [
                total - sum(held) for total, *held in zip(self.total, *self._last.values(), strict=True)
            ],
            "pools": [(key, sums, self._last.get(key)) for key, sums in self.by_pool.items()],
        }

    def restore(self, exported: Mapping[str, Any], make_key: Callable[[Any], Key]) -> None:
        """Go on from the tally before an upgrade, unless its counters were other ones."""
        if len(exported.get("lost", ())) != len(self.total):
            return
        pools = [(make_key(key), sums, last) for key, sums, last in exported.get("pools", ())]
        self.by_pool = {key: list(sums) for key, sums, _ in pools}
        self._last = {key: tuple(last) for key, _, last in pools if last is not None}
        self.total = [sum(parts) for parts in zip(exported["lost"], *self._last.values(), strict=True)]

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
