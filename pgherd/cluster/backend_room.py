"""This pooler's part of each limit on one backend, kept up to date by looks at that server."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import asyncpg

from pgherd.cluster.census import Census, Scope, show_claims, take_census
from pgherd.cluster.fair_limit import Allowance, Claim, FairLimit

LOOK_SECONDS = 0.25
GROWING_LOOK_SECONDS = 0.05
POOLERS_AT_FULL_PACE = 8  # more of them look less often, so that the server's work stays the same
ASK_LASTS_SECONDS = 1.0  # the keeper repeats it more often than this
LOOK_LASTS_SECONDS = 2.0


class PoolUse(NamedTuple):
    user: str
    dbname: str
    size: int
    held: int
    needed: int  # in use, or kept by min_size
    waiting: int


class BackendRoom:
    def __init__(
        self, pools: Callable[[], Sequence[PoolUse]], pooled_pids: Callable[[], Container[int]]
    ) -> None:
        self._pools = pools
        self._pooled_pids = pooled_pids
        self._limits: dict[Scope, FairLimit] = {}
        self._asked_at = -ASK_LASTS_SECONDS
        self._looked_at = 0.0
        self._is_crowded = False
        self.other_poolers = 0

    @property
    def allowances(self) -> dict[Scope, Allowance]:
        return {scope: limit.allowance for scope, limit in self._limits.items()}

    @property
    def _is_asking(self) -> bool:
        return time.monotonic() < self._asked_at + ASK_LASTS_SECONDS

    @property
    def must_announce(self) -> bool:
        """It wants more, or has connections that others may soon want."""
        return self._is_asking or self._is_crowded

    @property
    def seconds_to_next_look(self) -> float:
        if any(limit.must_confirm for limit in self._limits.values()):
            return 0
        is_growing = self._is_asking and any(limit.is_growing for limit in self._limits.values())
        pace = max(self.other_poolers / POOLERS_AT_FULL_PACE, 1)
        return (GROWING_LOOK_SECONDS if is_growing else LOOK_SECONDS) * pace

    def note_ask(self) -> bool:
        """The keeper needs more. Returns whether a look now might find it."""
        is_news, self._asked_at = not self._is_asking, time.monotonic()
        return is_news or not any(allowance.kept for allowance in self.allowances.values())

    def forget(self) -> None:
        self._limits.clear()
        self._is_crowded, self.other_poolers = False, 0

    def forget_stale_server_limit(self) -> None:
        if time.monotonic() > self._looked_at + LOOK_LASTS_SECONDS:
            self._limits.pop(Scope("server"), None)
            self._is_crowded, self.other_poolers = False, 0

    async def look(self, connection: asyncpg.Connection, default_size: int, *, announces: bool) -> None:
        """Raises one of FAILURES. The caller sets the time limit."""
        pools: dict[tuple[str, str], list[PoolUse]] = defaultdict(list)
        for pool in self._pools():
            for key in (("server", ""), ("role", pool.user), ("database", pool.dbname)):
                pools[key].append(pool)

        shown: set[Scope] = set()
        claims = {scope: self._claim(scope, pools[scope.kind, scope.name]) for scope in self._limits}
        if announces:
            urgent_first = sorted(claims, key=lambda scope: (scope.kind != "server", -claims[scope].wanted))
            name, shown = show_claims(
                {scope: claims[scope] for scope in urgent_first if any(claims[scope][:2])}
            )
            if name != connection.get_settings().application_name:
                await connection.execute(f"SET application_name = '{name}'")
        census = await take_census(connection, self._pooled_pids)
        self._looked_at = time.monotonic()

        scopes = [
            one for one in census.scopes if _binds(census, one, pools[one.kind, one.name], default_size)
        ]
        self._limits = {scope: self._limits.get(scope) or FairLimit() for scope in scopes}
        held: Counter[Scope] = Counter()
        for scope, limit in self._limits.items():
            held[scope] = (claims.get(scope) or self._claim(scope, pools[scope.kind, scope.name])).held
            limit.decide(census.scopes[scope], connection.get_server_pid(), is_announced=scope in shown)
        self._is_crowded = any(held[scope] > 1 and census.scopes[scope].is_crowded for scope in scopes)
        self.other_poolers = len(census.scopes[Scope("server")].claims)

    def _claim(self, scope: Scope, pools: Sequence[PoolUse]) -> Claim:
        limit = self._limits[scope]
        held, need = sum(pool.held for pool in pools), sum(pool.needed for pool in pools)
        # Clients wait for other reasons too, and only the keeper knows which.
        if self._is_asking:
            need = sum(min(pool.size, max(pool.held + pool.waiting, pool.needed)) for pool in pools)
            if held >= limit.allowance.limit and held < sum(pool.size for pool in pools):
                need = max(need, held + 1)
        return limit.claim(held, need, time.monotonic())


def _binds(census: Census, scope: Scope, pools: Sequence[PoolUse], default_size: int) -> bool:
    """A CONNECTION LIMIT that was chosen to fit the pools takes nothing from them, nor from a superuser."""
    if scope.kind == "server":
        return True
    if pools and all(pool.user in census.superusers for pool in pools):
        return False
    occupancy = census.scopes[scope]
    others = occupancy.connections - (scope in census.includes_census) - sum(pool.held for pool in pools)
    possible = sum(pool.size for pool in pools) or default_size
    return bool(occupancy.claims) or possible + max(others, 0) > occupancy.limit
