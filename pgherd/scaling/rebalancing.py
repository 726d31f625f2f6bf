"""Evens out the workers' numbers of clients, by having the fullest send idle ones away."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeVar

from pgherd._native import lib
from pgherd.ipc.board import Board
from pgherd.ipc.process import Process
from pgherd.processes.workers import Workers

TOLERATED_CLIENTS = 2
TOLERATED_SHARE = 0.1
MOST_AT_ONCE = 256  # from one worker; each passes through the supervisor
# Clients that come and go even out by themselves, so an excess must be seen this many times running.
LOOKS_BEFORE_MOVING = 3

Key = TypeVar("Key")


def excess_clients(clients: Mapping[Key, int]) -> dict[Key, int]:
    """How many each should send away, if the workers are uneven enough for that to be worth it."""
    if len(clients) < 2:
        return {}
    mean = sum(clients.values()) / len(clients)
    if max(clients.values()) - min(clients.values()) <= max(TOLERATED_CLIENTS, mean * TOLERATED_SHARE):
        return {}
    for share in (math.ceil(mean), math.floor(mean)):
        if excess := {worker: count - share for worker, count in clients.items() if count > share}:
            return excess if share >= mean else dict([*excess.items()][: share - min(clients.values())])
    return {}


class Rebalancer:
    def __init__(self, board: Board, workers: Workers) -> None:
        self._board = board
        self._workers = workers
        self._looks: dict[Process, int] = {}

    def rebalance(self) -> None:
        workers = [worker for worker in self._workers.active if worker.is_ready]
        excess = excess_clients({worker: self._board.slot(worker.slot).clients for worker in workers})
        self._looks = {worker: self._looks.get(worker, 0) + 1 for worker in excess}
        for worker, looks in self._looks.items():
            if looks >= LOOKS_BEFORE_MOVING:
                worker.send_token(lib.HERD_ORDER_SHED_CLIENTS, min(excess[worker], MOST_AT_ONCE))
                self._looks[worker] = 0
