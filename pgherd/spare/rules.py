"""The spare strategies that are built in."""

import math

from pgherd.spare.model import BoardSnapshot, SpareLimits, SpareStrategy

# Shrinking aims lower than growing does, so that a load near the line does not cross it to and fro.
SHRINK_MARGIN = 0.7
# A queue of up to this many is just a worker on its way to accept.
PASSING_QUEUE = 8
LOAD_SETTLES_SECONDS = 1.0


def keep_all(board: BoardSnapshot, limits: SpareLimits, now: float) -> int:
    return limits.max_workers


def _unclaimed_spares(board: BoardSnapshot, limits: SpareLimits) -> int:
    # Starting workers count as spare, or every look during a slow start would fork more.
    claimed = math.ceil(board.queued / max(limits.clients_per_worker, 1))
    return board.spare_workers + board.starting_workers - claimed


def _has_lasted(board: BoardSnapshot, limits: SpareLimits, now: float) -> bool:
    return board.surplus_since is not None and now - board.surplus_since >= limits.delay


def keep_spares(board: BoardSnapshot, limits: SpareLimits, now: float) -> int:
    """`lazy`, `gentle` and `aggressive`, which differ only in their delay."""
    spares = _unclaimed_spares(board, limits)
    if spares < limits.min_spare:
        target_spares = limits.min_spare + limits.max_spare // 4
        return board.total_workers + target_spares - spares
    if spares > limits.max_spare and _has_lasted(board, limits, now):
        return board.total_workers - (spares - limits.max_spare)
    return board.total_workers


def _workers_to_shrink_to(board: BoardSnapshot, limits: SpareLimits) -> int:
    by_load = math.ceil(board.busy_workers / (limits.utilisation * SHRINK_MARGIN))
    return max(by_load, _workers_to_seat_all(board, limits), 1)


def _workers_to_seat_all(board: BoardSnapshot, limits: SpareLimits) -> int:
    if limits.clients_per_worker == 0:
        return 0
    return (board.clients + board.queued) // limits.clients_per_worker + 1


def follow_load(board: BoardSnapshot, limits: SpareLimits, now: float) -> int:
    needed = _workers_to_seat_all(board, limits)
    # Clients take a moment to reach a new worker; until they have, the figures describe the old set.
    if board.starting_workers == 0 and now - board.last_resize_at >= LOAD_SETTLES_SECONDS:
        needed = max(needed, math.ceil(board.busy_workers / limits.utilisation))
        if board.queued > PASSING_QUEUE:
            needed = max(needed, board.total_workers + 1)
    if needed > board.total_workers:
        return needed
    if load_has_surplus(board, limits) and _has_lasted(board, limits, now):
        return _workers_to_shrink_to(board, limits)
    return board.total_workers


def load_has_surplus(board: BoardSnapshot, limits: SpareLimits) -> bool:
    return board.queued <= PASSING_QUEUE and _workers_to_shrink_to(board, limits) < board.total_workers


def spares_have_surplus(board: BoardSnapshot, limits: SpareLimits) -> bool:
    return _unclaimed_spares(board, limits) > limits.max_spare


COUNTING_STRATEGIES = ("lazy", "gentle", "aggressive")
# By the names that `spare.strategy` takes.
STRATEGIES: dict[str, SpareStrategy] = {
    "static": keep_all,
    **dict.fromkeys(COUNTING_STRATEGIES, keep_spares),
    "load": follow_load,
}
