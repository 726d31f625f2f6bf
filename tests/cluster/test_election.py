import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgherd.cluster.election import Facts, Health, History, elect

pytestmark = pytest.mark.python_only

MAX_LAG = 10


def primary(node_id, timeline=1, *, system=7, wal=0, at=0.0, state="up"):
    return Health(node_id, state, Facts(False, system, timeline, wal), at)


def standby(node_id, timeline=1, *, wal=0, at=0.0, replay_age=None):
    return Health(node_id, "up", Facts(True, 7, timeline, wal, replay_age), at)


def test_the_primary_is_found_wherever_it_is_listed():
    outcome = elect([standby(1), primary(2), standby(3)], History(), MAX_LAG)
    assert outcome.serving("primary") == [2]
    assert outcome.serving("standby") == outcome.serving("prefer-standby") == [1, 3]


def test_only_prefer_standby_falls_back_to_the_primary():
    outcome = elect([primary(1), Health(2, "down")], History(), MAX_LAG)
    assert (outcome.serving("standby"), outcome.serving("prefer-standby")) == ([], [1])


def test_the_newer_timeline_wins_and_is_not_forgotten_when_its_primary_dies():
    history = History()
    elect([primary(1), standby(2)], history, MAX_LAG)
    outcome = elect([primary(1), primary(2, timeline=2)], history, MAX_LAG)
    assert (outcome.primary, outcome.superseded) == (2, [1])
    outcome = elect([primary(1), Health(2, "down")], history, MAX_LAG)
    assert (outcome.primary, outcome.superseded) == (None, [1])


@pytest.mark.parametrize(("old", "new"), [(None, None), (None, 2), (1, None)])
def test_without_timelines_a_replaced_primary_must_first_be_seen_as_a_standby(old, new):
    history = History()
    elect([primary(1, old), standby(2, None)], history, MAX_LAG)
    assert elect([primary(1, old, state="down"), primary(2, new)], history, MAX_LAG).primary == 2
    outcome = elect([primary(1, old), primary(2, new, state="down")], history, MAX_LAG)
    assert (outcome.primary, outcome.superseded) == (None, [1])
    elect([standby(1, None), primary(2, new)], history, MAX_LAG)
    assert elect([primary(1, old and 3), primary(2, new, state="down")], history, MAX_LAG).primary == 1


def test_a_standby_on_a_newer_timeline_gives_the_old_primary_away():
    assert elect([primary(1), Health(2, "down"), standby(3, timeline=2)], History(), MAX_LAG).primary is None


def test_of_two_promoted_to_one_timeline_the_incumbent_stays():
    history = History()
    elect([standby(1), primary(2, timeline=2)], history, MAX_LAG)
    outcome = elect([primary(1, timeline=2), primary(2, timeline=2)], history, MAX_LAG)
    assert (outcome.primary, outcome.rivals) == (2, [1])


def test_traffic_never_fails_over_to_another_system():
    history = History()
    elect([primary(1), primary(2, timeline=9, system=8)], history, MAX_LAG)
    outcome = elect([primary(1, state="down"), primary(2, timeline=9, system=8)], history, MAX_LAG)
    assert (outcome.primary, outcome.foreign) == (None, [2])


def test_a_primary_that_pg_upgrade_has_renewed_is_followed():
    history = History()
    elect([primary(1, timeline=5), standby(2, timeline=5)], history, MAX_LAG)
    outcome = elect([primary(1, system=8), standby(2, timeline=5)], history, MAX_LAG)
    assert (outcome.primary, outcome.foreign) == (1, [2])


def test_a_primary_that_is_too_full_for_the_check_keeps_its_traffic():
    assert elect([standby(1), primary(2, state="unchecked")], History(), MAX_LAG).primary == 2


def test_a_node_that_refuses_the_check_is_never_chosen():
    assert elect([Health(1, "unchecked"), Health(2, "unchecked")], History(), MAX_LAG).primary is None
    history = History()
    elect([primary(1), primary(2)], history, MAX_LAG)
    assert elect([primary(1, state="down"), primary(2, state="unchecked")], history, MAX_LAG).primary is None


def test_a_standby_that_refuses_the_check_is_left_out_once_it_may_lag():
    history, silent = History(), standby(2, wal=50)
    silent.state = "unchecked"
    for now, written in [(0, 50), (5, 60), (11, 70)]:
        outcome = elect([primary(1, wal=written, at=now), silent], history, MAX_LAG)
        assert outcome.lagging == ([2] if now == 11 else [])


@pytest.mark.parametrize("node", [Health(1), Health(1, "down"), Health(1, "unchecked"), standby(1)])
def test_a_lone_backend_always_serves(node):
    assert elect([node], History(), MAX_LAG).serving("primary") == [1]


def test_a_standby_of_an_idle_primary_does_not_lag():
    history = History()
    for now in (0, 100, 200):
        nodes = [primary(1, wal=50, at=now), standby(2, wal=50, at=now, replay_age=3600 + now)]
        outcome = elect(nodes, history, MAX_LAG)
    assert (outcome.standbys, outcome.lags[2].seconds) == ([2], 0)


def test_lag_counts_from_when_the_primary_got_ahead():
    history = History()
    for now, written in [(0, 50), (100, 60), (105, 60), (111, 70)]:
        outcome = elect([primary(1, wal=written, at=now), standby(2, wal=50, at=now)], history, MAX_LAG)
        assert outcome.lagging == ([2] if now == 111 else [])
    assert (outcome.lags[2].seconds, outcome.lags[2].bytes) == (11, 20)


def test_a_standby_that_is_behind_from_the_start_is_left_out_at_once():
    assert elect([primary(1, wal=99), standby(2, wal=1, replay_age=60)], History(), MAX_LAG).lagging == [2]


def test_a_standby_of_the_old_primary_is_left_out():
    assert elect([primary(1), standby(2), primary(3, timeline=2)], History(), MAX_LAG).diverged == [2]


answers = st.tuples(st.sampled_from(["up", "down", "unchecked"]), st.booleans(), st.integers(1, 4))


@given(st.lists(st.tuples(st.integers(0, 2), answers), max_size=30))
def test_the_elected_timeline_never_falls(checks):
    nodes, history, newest = [Health(1), Health(2), Health(3)], History(), 0
    for index, (state, in_recovery, timeline) in checks:
        nodes[index].state = state
        if state == "up":
            nodes[index].facts = Facts(in_recovery, 7, timeline)
        outcome = elect(nodes, history, MAX_LAG)
        if outcome.primary:
            elected = nodes[outcome.primary - 1]
            assert elected.state != "down" and not elected.facts.in_recovery
            assert elected.facts.timeline >= newest
            newest = elected.facts.timeline
