"""Use and waiting by application, summed from the scoreboard's entry for each name, pool and worker."""

import collections
from collections.abc import Mapping
from typing import Any

from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import read_applications
from pgherd.model import Application
from pgherd.observe.pool_counters import PoolCounters


class Applications:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._counters: PoolCounters[str] = PoolCounters(2)

    def export(self) -> dict[str, Any]:
        return self._counters.export()

    def restore(self, exported: Mapping[str, Any]) -> None:
        self._counters.restore(exported, str)

    def holders(self) -> dict[tuple[str, str], collections.Counter[str]]:
        """For each database and user, the servers that each of its applications is using."""
        holders: dict[tuple[str, str], collections.Counter[str]] = collections.defaultdict(
            collections.Counter
        )
        for reading in read_applications(self._board.handle):
            if reading.figures["clients"] or reading.figures["servers"]:
                holders[reading.database, reading.user][reading.name] += reading.figures["servers"]
        return holders

    def read(self) -> list[Application]:
        """Those that use most servers come first."""
        sums: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for reading in read_applications(self._board.handle):
            sums[reading.name].update(reading.figures)
        self._counters.record({name: (one["server_ns"], one["wait_ns"]) for name, one in sums.items()})
        found = [
            Application(
                name=name,
                clients=one["clients"],
                servers=one["servers"],
                waiting=one["waiting"],
                server_seconds=self._counters.by_pool[name][0] / 1e9,
                wait_seconds=self._counters.by_pool[name][1] / 1e9,
            )
            for name, one in sums.items()
            if name and any(one.values())
        ]
        return sorted(found, key=lambda one: (-one.servers, -one.server_seconds, one.name))
