import pytest

from pgherd.scaling.consolidation_plan import QUIET_SECONDS, SETTLING_SECONDS, Load, Move, Plan

pytestmark = pytest.mark.python_only

ROOM = 1000


def loads(clients=10, **cpus):
    return {name: Load(cpu, cpu * 50_000, clients) for name, cpu in cpus.items()}


def plan_after(*looks, now=100):
    plan = Plan()
    for look in looks:
        plan.revise(look, ROOM, now)
    return plan


LIGHT = loads(a=0.1, b=0.2, c=0.1, d=0)


def test_a_trickle_or_one_surge_moves_nobody():
    trickle = loads(a=0.005, b=0.005)
    for plan in plan_after(trickle, trickle, trickle), plan_after(LIGHT), plan_after(LIGHT, trickle, LIGHT):
        assert (plan.targets, plan.moves(LIGHT, ROOM)) == (set(), [])


def test_light_traffic_goes_to_the_busiest_worker():
    plan = plan_after(LIGHT, LIGHT)
    assert plan.targets == {"b"}
    assert plan.moves(LIGHT, ROOM) == [Move("a", "b", 100), Move("c", "b", 100)]


def test_heavy_traffic_stays_where_it_is():
    heavy = loads(a=0.6, b=0.7, c=0.6)
    plan = plan_after(heavy, heavy)
    assert (plan.targets, plan.moves(heavy, ROOM)) == ({"a", "b", "c"}, [])


def test_a_hot_host_shares_its_clients_even_if_their_queries_are_few():
    copying = loads(a=0, c=0, d=0) | {"b": Load(cpu=0.9, queries_per_second=4, clients=4)}
    plan = plan_after(LIGHT, LIGHT, copying)
    assert plan.targets == {"a", "b"}
    assert plan.moves(copying, ROOM) == [Move("b", "a", 50)]


def test_hosts_are_added_until_all_workers_are():
    plan, counts = plan_after(LIGHT, LIGHT), []
    for _ in range(4):
        plan.revise(loads(**{name: float(name in plan.targets) for name in "abcd"}), ROOM, 101)
        counts.append(len(plan.targets))
    assert counts == [2, 3, 4, 4]


def test_a_host_is_given_up_only_after_a_while_below_the_lower_mark():
    plan = plan_after(LIGHT, LIGHT, loads(a=0, b=0.9))
    later = 101 + SETTLING_SECONDS
    for cpu, now, targets in [(0.1, 101, 2), (0.35, later, 2), (0.25, later + 1, 2), (0.25, 2 * later, 1)]:
        plan.revise(loads(a=cpu, b=cpu), ROOM, now)
        assert len(plan.targets) == targets


def test_a_stall_in_heavy_traffic_gives_up_no_host():
    plan = Plan()
    for second in range(60):
        plan.revise(loads(a=0.6, b=0.7, c=0.6), ROOM, second)
    plan.revise(loads(a=0.1, b=0.1, c=0.1), ROOM, 60)
    assert plan.targets == {"a", "b", "c"}


def test_no_host_is_given_more_clients_than_it_has_room_for():
    crowded = loads(clients=ROOM * 0.6, a=0.1, b=0.11, c=0.12, d=0.09)
    plan = plan_after(crowded, crowded)
    assert plan.moves(crowded, ROOM) == [Move("d", "a", 100)]
    assert plan.moves(crowded | loads(clients=ROOM, a=0.1), ROOM) == [Move("d", "b", 100)]


def test_a_lull_changes_nothing_and_a_long_quiet_ends_it():
    plan, quiet = plan_after(LIGHT, LIGHT), loads(a=0, b=0, c=0, d=0)
    plan.revise(quiet, ROOM, 99 + QUIET_SECONDS)
    assert plan.targets == {"b"}
    plan.revise(quiet, ROOM, 101 + QUIET_SECONDS)
    assert plan.targets == set()
