"""Model poolers share a model server by the real rules, each looking, opening and closing at its own pace."""

import heapq
import itertools
import random

import pytest

from pgherd.cluster.fair_limit import Claim, FairLimit, Occupancy, divide, kept_free, share_out

pytestmark = pytest.mark.python_only


class Pooler:
    def __init__(self, key, demand):
        self.key, self.demand = key, demand
        self.held = self.closed = 0
        self.limit = FairLimit()
        self.shown = Claim(0, 0, 0)


class Server:
    def __init__(self, limit, seed=1):
        self.limit, self.chance = limit, random.Random(seed)
        self.poolers = {}
        self.direct = self.now = self.peak = 0
        self.events = []
        self.keys = itertools.count()

    @property
    def connections(self):
        """Each pooler has one more, for its claim."""
        return self.direct + sum(pooler.held + 1 for pooler in self.poolers.values())

    def start(self, demand):
        pooler = Pooler(next(self.keys), demand)
        self.poolers[pooler.key] = pooler
        self.later(0.01, pooler, "claim")
        self.later(0.05, pooler, "act")
        return pooler

    def later(self, about, pooler, step):
        heapq.heappush(self.events, (self.now + about * self.chance.uniform(0.5, 1.5), pooler.key, step))

    def run(self, seconds):
        end = self.now + seconds
        while self.events[0][0] < end:
            self.now, key, step = heapq.heappop(self.events)
            if key in self.poolers:
                getattr(self, step)(self.poolers[key])
            self.peak = max(self.peak, self.connections) if step == "act" else self.peak
        self.now = end

    def claim(self, pooler):
        pooler.shown = pooler.limit.claim(pooler.held, pooler.demand, self.now)
        self.later(0.005, pooler, "look")

    def look(self, pooler):
        claims = {key: other.shown for key, other in self.poolers.items() if other is not pooler}
        pooler.limit.decide(Occupancy(self.limit, self.connections, claims), pooler.key, is_announced=True)
        pause = (0.05 if pooler.limit.is_growing else 0.25) * max(len(claims) / 8, 1)
        self.later(0.001 if pooler.limit.must_confirm else pause, pooler, "claim")

    def act(self, pooler):
        limit, kept = pooler.limit.allowance
        if kept and pooler.held > kept:
            pooler.closed += pooler.held - kept
            pooler.held = kept
        pooler.held = max(pooler.held, min(pooler.demand, limit))
        self.later(0.1, pooler, "act")

    def closed(self):
        return sum(pooler.closed for pooler in self.poolers.values())

    def stays_still(self, seconds):
        before = self.closed()
        self.run(seconds)
        return self.closed() == before


@pytest.mark.parametrize("seed", range(5))
def test_a_latecomer_gets_its_half_and_the_survivor_everything(seed):
    server = Server(57, seed)
    first = server.start(40)
    server.run(2)
    assert first.held == 40
    second = server.start(40)
    server.run(3)
    assert (first.held, second.held) == (24, 24)
    assert server.stays_still(20) and server.peak <= 57 - kept_free(57)
    del server.poolers[first.key]
    server.run(1)
    assert second.held == 40


@pytest.mark.parametrize("seed", range(2))
def test_fifty_poolers_settle(seed):
    server = Server(497, seed)
    poolers = [server.start(server.chance.choice([3, 20, 100])) for _ in range(40)]
    server.run(15)
    poolers += [server.start(100) for _ in range(10)]
    server.run(25)
    assert server.stays_still(15)
    assert 497 - kept_free(497) <= server.connections <= 497 - kept_free(497) // 2
    assert server.peak <= 497 - kept_free(497) + 2 * 10, "a newcomer takes two places unasked"
    assert all(pooler.held == 3 for pooler in poolers if pooler.demand == 3)
    hungry = [pooler.held for pooler in poolers if pooler.demand > 3]
    assert max(hungry) - min(hungry) <= 1


def test_nothing_shrinks_while_there_is_room_and_idle_connections_go_first():
    server = Server(97)
    idle, busy = server.start(50), server.start(30)
    server.run(3)
    idle.demand = 2
    assert server.stays_still(20) and (idle.held, busy.held) == (50, 30)
    busy.demand = 70
    server.run(3)
    assert (idle.held, busy.held) == (14, 70)


def test_direct_logins_that_come_and_go_close_nothing_and_those_that_stay_are_made_room_for():
    server = Server(57)
    server.start(40), server.start(40)
    server.run(5)
    for server.direct in [1, 0, 3, 0, 2, 0]:
        assert server.stays_still(2)
    for server.direct in range(2, 30, 2):
        server.run(2)
        assert server.connections <= 57 - 3


def test_a_program_that_takes_all_that_is_free_leaves_a_quarter():
    server = Server(100)
    pooler = server.start(80)
    for _ in range(30):
        server.run(2)
        server.direct += 100 - server.connections
    assert pooler.held == 25


def test_a_false_claim_costs_at_most_a_share():
    occupancy = Occupancy(100, 42, {1: Claim(0, 999999, 999999)})
    assert divide(occupancy, 2, Claim(40, 90, 40), is_announced=True).limit == 43


def test_sharing_out():
    assert share_out(10, {3: 9, 2: 1, 1: 9}) == {1: 5, 2: 1, 3: 4}
    assert share_out(-1, {1: 2}) == {1: 0}
