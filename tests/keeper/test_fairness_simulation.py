"""The keeper's own rules for turns, among seeded populations of model clients."""

import functools
import heapq
import random
import re
import tempfile
from collections import deque
from dataclasses import dataclass, field

import pytest

from tests.support.native import ROOT, load_library

REVIEW_SECONDS = 0.05
WARM_UP_SECONDS = 5
SECONDS = 25


@functools.cache
def rules():
    header = re.sub(r"(?m)^#.*", "", (ROOT / "libworker/keeper/ledger/fairness.h").read_text())
    sources = "libworker/keeper/ledger/fairness.c", "libworker/base/memory.c"
    with tempfile.TemporaryDirectory() as directory:
        return load_library(directory, header, *sources, flags=["-lm"])


@dataclass
class Application:
    clients: int
    hold: float  # seconds, give or take a half
    think: float = 0
    weight: int = 1
    reserved: int = 0
    host: int = 0
    waiters: deque = field(default_factory=deque)
    waits: list = field(default_factory=list)
    servers: float = 0  # on average


def simulate(size, applications, seed=1):
    """Clients wait for a turn, and then in one queue for a server. Returns the most that ever lay idle
    while a client waited, beyond the room and the reservations."""
    ffi, lib = rules()
    chance = random.Random(seed)
    parties = ffi.new("struct party[]", len(applications))
    division = ffi.new("struct division *")
    using, used, ended = ([0] * len(applications) for _ in range(3))
    events = [(0, "review", 0)]
    for index, one in enumerate(applications):
        events += [(chance.random() / 10, "ask", index) for _ in range(one.clients)]
        parties[index] = {"weight": one.weight, "reserved": one.reserved, "host": one.host}
        parties[index].clients, parties[index].workers, parties[index].is_active = one.clients, 1, True
    heapq.heapify(events)
    reserved = sum(one.reserved for one in applications)
    queue, before, wasted = deque(), 0, 0

    while before < WARM_UP_SECONDS + SECONDS:
        now, kind, index = heapq.heappop(events)
        for each, one in enumerate(applications):
            used[each] += using[each] * (now - before)
            one.servers += using[each] * (now - before) / SECONDS * (before >= WARM_UP_SECONDS)
        before = now
        if kind == "review":
            for each, one in enumerate(applications):
                usage = ffi.addressof(parties[each], "usage")
                lib.usage_record(usage, int(REVIEW_SECONDS * 1e9), int(used[each] * 1e9), ended[each])
                parties[each].waiting, used[each], ended[each] = len(one.waiters), 0, 0
            division[0] = lib.fairness_divide(parties, len(applications), size, reserved)
            heapq.heappush(events, (now + REVIEW_SECONDS, "review", 0))
        elif kind == "ask":
            applications[index].waiters.append(now)
        else:
            using[index] -= 1
            ended[index] += 1
            lib.fairness_count(division, parties + index, -1)
            heapq.heappush(events, (now + applications[index].think * 2 * chance.random(), "ask", index))

        while admitted := [
            (lib.fairness_rank(parties + each), one.waiters[0], each)
            for each, one in enumerate(applications)
            if one.waiters and lib.fairness_admits(division, parties + each)
        ]:
            index = min(admitted)[2]
            lib.fairness_count(division, parties + index, 1)
            queue.append((index, applications[index].waiters.popleft()))
        while queue and sum(using) < size:
            index, since = queue.popleft()
            using[index] += 1
            if since >= WARM_UP_SECONDS:
                applications[index].waits.append(now - since)
            heapq.heappush(events, (now + applications[index].hold * (0.5 + chance.random()), "end", index))
        if any(one.waiters for one in applications):
            wasted = max(wasted, size - sum(using) - reserved - max(division.room, len(applications) > 1))
    return wasted


def test_a_quick_application_does_not_queue_behind_a_slow_one():
    reports, checkout = Application(40, 1), Application(4, 0.001, think=0.05)
    assert simulate(10, [reports, checkout]) == 0
    assert max(checkout.waits) < 0.005
    assert reports.servers > 8.9


def test_an_application_alone_has_the_whole_pool():
    reports = Application(40, 1)
    assert simulate(10, [reports]) == 0
    assert reports.servers > 9.9


@pytest.mark.parametrize("weights", [(1, 1), (3, 1), (1, 2, 4)])
def test_weights_decide_the_shares_and_the_number_of_clients_does_not(weights):
    applications = [Application(20 + 30 * i, 0.3, weight=weight) for i, weight in enumerate(weights)]
    simulate(12, applications)
    for one in applications:
        assert one.servers == pytest.approx(12 * one.weight / sum(weights), abs=0.6)


def test_the_least_weight_is_still_served():
    least = Application(1, 0.3)
    simulate(4, [Application(20, 0.3, weight=1000), least])
    assert least.waits


def test_a_reservation_is_free_when_its_owner_comes():
    owner = Application(2, 0.5, think=2, reserved=2)
    simulate(6, [Application(30, 1), owner])
    assert max(owner.waits) == 0


def test_a_host_gains_little_by_many_names():
    honest = Application(30, 0.3, host=1)
    simulate(12, [honest, *(Application(3, 0.3, host=2) for _ in range(20))])
    assert honest.servers > 2.5


@pytest.mark.parametrize("seed", range(12))
def test_no_one_starves_and_nothing_is_wasted(seed):
    chance = random.Random(seed)
    size = chance.choice([1, 2, 3, 10, 20])
    applications = []
    for _ in range(chance.randint(2, 6)):
        hold = chance.choice([0.005, 0.1, 0.4, 1])
        clients, think = chance.choice([1, 4, 25]), chance.choice([0, 1]) + 0.3 * (hold <= 0.1)
        applications.append(Application(clients, hold, think, weight=chance.choice([1, 1, 3])))
    assert simulate(size, applications, seed) == 0
    weights = sum(one.weight for one in applications)
    for one in applications:
        wish = one.clients * one.hold / (one.hold + one.think)
        is_prompt = one.waits and max(one.waits) <= 2 * max(each.hold for each in applications) * 1.5
        assert is_prompt or one.servers >= 0.5 * min(wish, size * one.weight / weights), one
