"""Pool counters that only rise, although the scoreboard may forget whose they were."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

MAX_DEPARTED_POOLS = 4096

Key = TypeVar("Key", bound=Hashable)


class PoolCounters(Generic[Key]):
    """A pool's reading that fell has lost an entry, and adds nothing. The board's sum keeps that part."""

    def __init__(self, width: int) -> None:
        self.total = [0] * width
        self.by_pool: dict[Key, list[int]] = {}
        self._last: Mapping[Key, Sequence[int]] = {}
        self._lost = [0] * width  # the part of the total that is not on this scoreboard
        self._may_be_new_board = False

    def export(self) -> dict[str, Any]:
        return {
            "lost": self._lost,
            "total": self.total,
            "pools": [(key, sums, self._last.get(key)) for key, sums in self.by_pool.items()],
        }

    def restore(self, exported: Mapping[str, Any], make_key: Callable[[Any], Key]) -> None:
        """Go on from the counts before an upgrade, unless its counters were other ones."""
        if len(exported["lost"]) != len(self.total):
            return
        pools = [(make_key(key), sums, last) for key, sums, last in exported["pools"]]
        self.by_pool = {key: list(sums) for key, sums, _ in pools}
        self._last = {key: tuple(last) for key, _, last in pools if last is not None}
        self._lost, self._may_be_new_board = exported["lost"], True
        self.total = exported["total"]

    def record(self, readings: Mapping[Key, Sequence[int]], nameless: Iterable[Sequence[int]] = ()) -> None:
        """`nameless` are the scoreboard's other counters, which count only toward the total."""
        zeros = [0] * len(self.total)
        for key, reading in readings.items():
            last = self._last.get(key)
            if reading == last:
                continue
            sums = self.by_pool.setdefault(key, zeros.copy())
            for index, (now, before) in enumerate(zip(reading, last or zeros, strict=True)):
                sums[index] += max(now - before, 0)
        self._last = readings
        self._record_total(self._sum([zeros, *readings.values(), *nameless]))

        surplus = len(self.by_pool) - len(readings) - MAX_DEPARTED_POOLS
        if surplus > 0:
            for key in [key for key in self.by_pool if key not in readings][:surplus]:
                del self.by_pool[key]

    def _record_total(self, on_board: list[int]) -> None:
        if self._may_be_new_board:
            missing = (total - held for total, held in zip(self.total, on_board, strict=True))
            self._lost, self._may_be_new_board = list(map(max, self._lost, missing)), False
        self.total = list(map(max, self.total, self._sum([self._lost, on_board])))

    @staticmethod
    def _sum(rows: list[Sequence[int]]) -> list[int]:
        return [sum(column) for column in zip(*rows, strict=True)]
