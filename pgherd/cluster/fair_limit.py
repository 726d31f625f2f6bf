"""One pooler's part of a limit on connections, worked out from what all poolers claim. No I/O.

Every pooler reads the same claims and applies the same rules, so they agree without a coordinator. A pooler
claims more before it takes more: of two that grow at once, at least one sees the other's claim."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

MOST_KEPT_FREE = 32
NEED_LASTS_SECONDS = 10.0
# A pooler that has just grown is counted twice until it says so, and a parallel query looks like logins.
LOOKS_BEFORE_CLOSING = 3


class Claim(NamedTuple):
    held: int
    wanted: int
    allowed: int  # it may be opening up to this many


class Allowance(NamedTuple):
    limit: int  # no connection is opened past it
    kept: int  # those past it are closed; 0 if more can be had for the asking


@dataclass(frozen=True)
class Occupancy:
    """Of a server, or of a role or database that has a CONNECTION LIMIT."""

    limit: int
    connections: int
    claims: Mapping[int, Claim]  # of the other poolers, by the process id that shows each

    @property
    def is_crowded(self) -> bool:
        return 2 * self.connections > self.limit


def kept_free(limit: int, others: int = 0) -> int:
    """The places that poolers leave for direct logins, beside the `others` that are taken."""
    return max(min(math.ceil(limit / 10) + 1, MOST_KEPT_FREE, (limit - others) // 3), 0)


def share_out(room: int, wishes: Mapping[int, int]) -> dict[int, int]:
    """Equal parts, but to no one more than its wish. The lowest keys get what does not divide."""
    shares, room = {}, max(room, 0)
    modest_first = deque(sorted(wishes, key=wishes.__getitem__))
    while modest_first and wishes[modest_first[0]] <= room // len(modest_first):
        key = modest_first.popleft()
        shares[key] = wishes[key]
        room -= wishes[key]
    for place, key in enumerate(sorted(modest_first)):
        shares[key] = room // len(modest_first) + (place < room % len(modest_first))
    return shares


def _entitlements(room: int, claims: Mapping[int, Claim]) -> dict[int, int]:
    """What is wanted comes first. Idle connections stay as far as there is room after that."""
    needed = share_out(room, {key: claim.wanted for key, claim in claims.items()})
    unused = {key: max(claim.held - needed[key], 0) for key, claim in claims.items()}
    idle = share_out(room - sum(needed.values()), unused)
    return {key: needed[key] + idle[key] for key in claims}


def divide(occupancy: Occupancy, own_key: int, own: Claim, *, is_announced: bool) -> Allowance:
    total = occupancy.limit
    margin = kept_free(total)
    # The margin has to absorb what poolers open unannounced. A claim is believed only up to the larger step.
    small_step, large_step = max(margin // 2, 1), max(total // 4, 1)
    claims = {**occupancy.claims, own_key: own}
    others = max(occupancy.connections - sum(claim.held for claim in claims.values()), 0)
    room = total - others - kept_free(total, others)

    entitled = _entitlements(room, claims)
    spare = room - sum(entitled.values())
    wish = entitled[own_key] + min(math.ceil(max(spare, 0) / len(claims)), small_step)
    available = room - sum(
        max(claim.held, min(claim.allowed, claim.held + large_step)) for claim in occupancy.claims.values()
    )
    limit = max(min(wish, available, own.held + (large_step if is_announced else small_step)), 1)
    if available > own.held and max(spare, entitled[own_key] - limit) > 0:
        return Allowance(limit, 0)

    # A direct login that comes and goes closes nothing, and a program that takes whatever is given up does
    # not get everything.
    if all(max(claim.held, claim.allowed) >= entitled[key] for key, claim in claims.items()):
        entitled = _entitlements(max(room + margin // 2, total // 4), claims)
    return Allowance(limit, max(entitled[own_key], limit))


class FairLimit:
    """For each look at the server: `claim`, show that to the others if need be, look, and `decide`."""

    def __init__(self) -> None:
        self.allowance = Allowance(0, 0)
        self._claim = Claim(0, 0, 0)
        self._allowed = 0
        self._needs: deque[tuple[float, int]] = deque()  # each is greater than all later ones
        self._kept = deque([0] * LOOKS_BEFORE_CLOSING, maxlen=LOOKS_BEFORE_CLOSING)

    @property
    def must_confirm(self) -> bool:
        """It can have more, once it has shown that claim and looked again."""
        return self._allowed > self.allowance.limit

    @property
    def is_growing(self) -> bool:
        return self._claim.held < min(self._claim.wanted, self.allowance.limit)

    def claim(self, held: int, need: int, now: float) -> Claim:
        needs = self._needs
        while needs and needs[-1][1] <= need:
            needs.pop()
        needs.append((now, need))
        while needs[0][0] < now - NEED_LASTS_SECONDS:
            needs.popleft()
        self._claim = Claim(held, needs[0][1], self._allowed)
        return self._claim

    def decide(self, occupancy: Occupancy, own_key: int, *, is_announced: bool) -> Allowance:
        limit, kept = divide(occupancy, own_key, self._claim, is_announced=is_announced)
        self._allowed = limit
        if is_announced:
            limit = max(min(limit, self._claim.allowed), 1)
        self._kept.append(kept)
        if kept:
            kept = max(self._kept) if all(self._kept) else max(kept, self._claim.held, self._claim.allowed)
        self.allowance = Allowance(limit, kept)
        return self.allowance
