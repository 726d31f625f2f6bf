"""How few workers the traffic needs, and which clients should move for that. No I/O and no clock.

A worker that serves all the busy clients finds several ready at each wake-up, and so spends about a fifth
less on a query than workers that share them. Those that have the busy clients are the *targets*.
"""

import itertools
import math
from collections import deque
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Generic, TypeVar

Worker = TypeVar("Worker")

STEADY_QUERIES_PER_SECOND = 1000  # below this there is nothing to save
STEADY_LOOKS = 2  # the first may have seen only the start of a surge
QUIET_SECONDS = 60.0  # moves have their cost, so a lull does not undo them
SETTLING_SECONDS = 10.0  # targets are given up by the peak of this long, since a stall looks like a lull

# Shares of one CPU
BUSY = 0.75  # targets are added above this
ROOMY = 0.6  # and given up if the rest would stay below this
UNEVEN = 0.25


@dataclass(frozen=True)
class Load:
    cpu: float
    queries_per_second: float
    clients: int


@dataclass(frozen=True)
class Move(Generic[Worker]):
    source: Worker
    destination: Worker
    percent: int  # of the source's busy clients


class Plan(Generic[Worker]):
    def __init__(self) -> None:
        self.targets: Set[Worker] = frozenset()  # none while there is no steady traffic
        self._steady_looks = 0
        self._steady_at = -math.inf
        self._recent: deque[tuple[float, float]] = deque()  # when, and the CPU of all workers

    def revise(self, loads: Mapping[Worker, Load], capacity: int, now: float) -> None:
        is_steady = sum(load.queries_per_second for load in loads.values()) >= STEADY_QUERIES_PER_SECOND
        self._steady_looks = self._steady_looks + 1 if is_steady else 0
        may_shrink = self._steady_looks >= STEADY_LOOKS
        if may_shrink:
            self._steady_at = now
        cpu = sum(load.cpu for load in loads.values())
        self._recent.append((now, cpu))
        while now - self._recent[0][0] > SETTLING_SECONDS:
            self._recent.popleft()
        if now - self._steady_at > QUIET_SECONDS:
            self.targets = frozenset()
            return

        for_clients = math.ceil(sum(load.clients for load in loads.values()) / capacity)
        count = len(self.targets) or len(loads)
        if may_shrink:
            count = min(count, math.ceil(max(used for _, used in self._recent) / ROOMY))
        count = max(count, math.ceil(cpu / BUSY), for_clients, 1)
        ranked = sorted(loads, key=lambda each: (each not in self.targets, -loads[each].queries_per_second))
        self.targets = frozenset(ranked[:count])

    def moves(self, loads: Mapping[Worker, Load], capacity: int) -> list[Move[Worker]]:
        """From the other workers to the targets that have room, and from hot targets to cool ones."""
        targets = sorted((each for each in loads if each in self.targets), key=lambda each: loads[each].cpu)
        roomy = [each for each in targets if loads[each].clients < capacity]
        others = [each for each in loads if each not in self.targets and loads[each].queries_per_second > 0]
        moves = [
            Move(each, target, 100) for each, target in zip(others, itertools.cycle(roomy), strict=False)
        ]
        for cool, hot in zip(roomy, reversed(targets), strict=False):
            gap = loads[hot].cpu - loads[cool].cpu
            if loads[hot].cpu > ROOMY and gap > UNEVEN:
                moves.append(Move(hot, cool, round(100 * gap / 2 / loads[hot].cpu)))
        return moves
