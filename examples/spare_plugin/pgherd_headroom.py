"""A spare strategy whose reserve grows with the load: half as many spare workers as there are clients.

After `pip install .` here: pgherd run --set spare.strategy=headroom --set workers.clients_per_worker=1
"""

from pgherd.spare import BoardSnapshot, SpareLimits


def headroom(board: BoardSnapshot, limits: SpareLimits, now: float) -> int:
    demand = board.clients + board.queued
    wanted = demand + max(demand // 2, limits.min_spare)
    may_shrink = now - board.last_resize_at >= limits.delay
    return wanted if may_shrink else max(wanted, board.total_workers)
