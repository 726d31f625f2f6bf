import pytest

from pgherd.supervisor.gathering_plan import QUIET_SECONDS, SETTLING_SECONDS, Load, Move, Plan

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
        assert (plan.hosts, plan.moves(LIGHT)) == (set(), [])


def test_light_traffic_goes_to_the_busiest_worker():
    plan = plan_after(LIGHT, LIGHT)
    assert plan.hosts == {"b"}
    assert plan.moves(LIGHT) == [Move("a", "b", 100), Move("c", "b", 100)]


def test_heavy_traffic_stays_where_it_is():
    heavy = loads(a=0.6, b=0.7, c=0.6)
    plan = plan_after(heavy, heavy)
    assert (plan.hosts, plan.moves(heavy)) == ({"a", "b", "c"}, [])


def test_a_hot_host_shares_its_clients_even_if_their_queries_are_few():
    copying = loads(a=0, c=0, d=0) | {"b": Load(cpu=0.9, queries_per_second=4, clients=4)}
    plan = plan_after(LIGHT, LIGHT, copying)
    assert plan.hosts == {"a", "b"}
    assert plan.moves(copying) == [Move("b", "a", 50)]


def test_hosts_are_added_until_all_workers_are():
    plan, counts = plan_after(LIGHT, LIGHT), []
    for _ in range(4):
        plan.revise(loads(**{name: float(name in plan.hosts) for name in "abcd"}), ROOM, 101)
        counts.append(len(plan.hosts))
    assert counts == [2, 3, 4, 4]


def test_a_new_host_is_kept_for_a_while_and_between_the_two_marks():
    plan = plan_after(LIGHT, LIGHT, loads(a=0, b=0.9))
    for cpu, now, hosts in [
        (0.1, 101, 2),
        (0.35, 101 + SETTLING_SECONDS, 2),
        (0.25, 102 + SETTLING_SECONDS, 1),
    ]:
        plan.revise(loads(a=cpu, b=cpu), ROOM, now)
        assert len(plan.hosts) == hosts


def test_no_host_is_given_more_clients_than_it_has_room_for():
    crowded = loads(clients=ROOM * 0.6, a=0.1, b=0.1, c=0.1, d=0.1)
    assert len(plan_after(crowded, crowded).hosts) == 3


def test_a_lull_changes_nothing_and_a_long_quiet_ends_it():
    plan, quiet = plan_after(LIGHT, LIGHT), loads(a=0, b=0, c=0, d=0)
    plan.revise(quiet, ROOM, 99 + QUIET_SECONDS)
    assert plan.hosts == {"b"}
    plan.revise(quiet, ROOM, 101 + QUIET_SECONDS)
    assert plan.hosts == set()
