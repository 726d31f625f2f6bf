"""The spare strategies against a model of the workers, on a fake clock."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgherd.config.validation import validate
from pgherd.errors import SettingsError
from pgherd.scaling.planner import Planner
from pgherd.scaling.rebalancing import excess_clients
from pgherd.spare import BoardSnapshot

pytestmark = pytest.mark.python_only


def planner_of(strategy, *, plugin=None, spare=(), **workers):
    workers = {"max": 900, "clients_per_worker": int(strategy != "load")} | workers
    return Planner(validate({"workers": workers, "spare": {"strategy": strategy, **dict(spare)}}), plugin)


def board_of(workers, demand, planner):
    """`demand` is clients for one-client workers, and tenths of a worker's time for the others."""
    if planner.limits.clients_per_worker == 0:
        return BoardSnapshot(
            total_workers=workers, spare_workers=workers, busy_workers=min(demand / 10, workers)
        )
    served = min(demand, workers)
    return BoardSnapshot(
        total_workers=workers, spare_workers=workers - served, clients=served, queued=demand - served
    )


@pytest.mark.parametrize(
    ("board", "wanted"),
    [
        (BoardSnapshot(), 7),
        (BoardSnapshot(total_workers=20, spare_workers=5), 20),
        (BoardSnapshot(total_workers=20, spare_workers=4), 23),
        (BoardSnapshot(total_workers=23, spare_workers=4, starting_workers=3), 23),
        (BoardSnapshot(total_workers=5, queued=495), 507),
        (BoardSnapshot(total_workers=507, starting_workers=502, queued=495), 507),
        (BoardSnapshot(total_workers=5, queued=4000), 900),
    ],
)
def test_shortage_is_met_in_one_step(board, wanted):
    assert planner_of("gentle").wanted_workers(board, 0) == wanted


def test_queue_counts_in_workers_not_clients():
    board = BoardSnapshot(total_workers=1, queued=101)
    assert planner_of("gentle", clients_per_worker=10).wanted_workers(board, 0) == 1 + 11 + 7


@pytest.mark.parametrize(
    ("strategy", "spare", "delay"),
    [("lazy", {}, 300), ("gentle", {}, 120), ("aggressive", {}, 50), ("lazy", {"delay": "2s"}, 2)],
)
def test_surplus_must_last_without_a_break(strategy, spare, delay):
    planner = planner_of(strategy, spare=spare)
    idle, busy = board_of(40, 0, planner), board_of(40, 30, planner)
    assert planner.wanted_workers(idle, 1000) == 40
    assert planner.wanted_workers(busy, 1001) == 40
    assert planner.wanted_workers(idle, 1002) == 40
    assert planner.wanted_workers(idle, 1002 + delay - 0.01) == 40
    assert planner.wanted_workers(idle, 1002 + delay) == 10


@st.composite
def planners(draw):
    fewest, most = sorted(draw(st.tuples(st.integers(1, 60), st.integers(1, 60))))
    min_spare, max_spare = sorted(draw(st.tuples(st.integers(0, 20), st.integers(0, 20))))
    spare = {"min": min_spare, "max": max_spare, "delay": draw(st.sampled_from([0, 1, 30]))}
    strategy = draw(st.sampled_from(["static", "lazy", "gentle", "aggressive", "load"]))
    return planner_of(strategy, spare=spare, min=fewest, max=most)


@given(planners(), st.lists(st.integers(0, 80), min_size=1, max_size=6), st.sampled_from([1.5, 7, 100]))
def test_bounds_hold_and_a_steady_load_does_not_flap(planner, demands, step):
    limits, clock, workers = planner.limits, itertools.count(1000, step), 0
    for demand in demands:
        counts = [workers]
        for _ in range(40):
            counts.append(planner.wanted_workers(board_of(counts[-1], demand, planner), next(clock)))
        workers = counts[-1]
        assert all(limits.min_workers <= count <= limits.max_workers for count in counts[1:])
        moves = [later - earlier for earlier, later in itertools.pairwise(counts) if later != earlier]
        assert not any(earlier < 0 < later for earlier, later in itertools.pairwise(moves))
        assert counts[-5:] == [workers] * 5
        if limits.clients_per_worker:
            assert workers >= min(demand + limits.min_spare, limits.max_workers)


def test_load_grows_with_utilisation_or_a_queue_and_shrinks_after_the_delay():
    planner = planner_of("load", max=8)
    assert planner.wanted_workers(BoardSnapshot(total_workers=2, busy_workers=1.9), 10) == 4
    assert planner.wanted_workers(BoardSnapshot(total_workers=4, busy_workers=1.9), 20) == 4
    assert planner.wanted_workers(BoardSnapshot(total_workers=4, busy_workers=1.9, queued=50), 30) == 5
    assert planner.wanted_workers(BoardSnapshot(total_workers=5, busy_workers=0.1), 40) == 5
    assert planner.wanted_workers(BoardSnapshot(total_workers=5, busy_workers=0.1), 90) == 1


@pytest.mark.parametrize("plugin", [lambda *_: 1 / 0, lambda *_: None, lambda *_: 2.5, lambda: 3])
def test_failing_plugin_is_logged_once_and_changes_nothing(plugin, caplog):
    planner = planner_of("static", plugin=plugin)
    assert [planner.wanted_workers(BoardSnapshot(total_workers=9), now) for now in (1, 2)] == [9, 9]
    assert len(caplog.records) == 1


@given(st.lists(st.integers(0, 300), min_size=2, max_size=10))
def test_levelling_comes_to_rest_with_even_loads(counts):
    clients = dict(enumerate(counts))
    for _ in range(10):
        for sender, excess in excess_clients(clients).items():
            for _ in range(excess):
                clients[sender] -= 1
                clients[min((other for other in clients if other != sender), key=clients.get)] += 1
    assert not excess_clients(clients)
    assert max(clients.values()) - min(clients.values()) <= max(2, sum(counts) / len(counts) / 10)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"spare": {"strategy": "lazy"}}, 'spare.strategy: .*use "load"'),
        ({"spare": {"strategy": "gentel"}}, 'did you mean "gentle"'),
        ({"spare": {"min": 11}}, "spare.min: must be at most spare.max"),
        ({"accept": {"strategy": "/tmp/plugin.so"}}, "accept.strategy: must be one of"),
        ({"accept": {"plugins": {"herd": "herd.so"}}}, "built in"),
        ({"listen": {"target": []}}, "listen.target: .*socket_dir"),
    ],
)
def test_bad_settings_name_the_key_and_the_remedy(sections, message):
    with pytest.raises(SettingsError, match=message):
        validate(sections)


def test_names_of_strategies_are_read_as_typed():
    settings = validate({"accept": {"strategy": " LIFO "}, "spare": {"strategy": "Load"}})
    assert (settings.accept.strategy, settings.spare.strategy) == ("lifo", "load")
