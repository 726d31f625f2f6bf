"""What the ledger decides, in a world where time passes only when a test says so."""

import pytest

from pgherd._native import lib as protocol
from tests.keeper.world import MILLISECOND, NEVER, SECOND, World

BUDGET = protocol.HERD_LEASE_GRANT_BUDGET
SERVER = protocol.HERD_LEASE_GRANT_SERVER
RECALL = protocol.HERD_LEASE_RECALL
RETIRE = protocol.HERD_LEASE_RETIRE


def ask(world, index, clients=1, pool=0):
    for _ in range(clients):
        world.workers[index].ask(pool)
    world.run()


def use_once(world, index, clients=1, pool=0):
    ask(world, index, clients, pool)
    world.finish_transactions()


def pass_time(world, duration_ns, step_ns=MILLISECOND):
    for _ in range(duration_ns // step_ns):
        world.advance(step_ns)
        world.run()


def fail_logins(world, flags):
    for worker, pool, id in world.servers("opening"):
        worker.close(pool, id, flags)
    world.deliver_all()
    for id in list(world.closing):
        world.end_server(id)
    world.deliver_all()


def held(world, index, pool=0):
    return len(world.workers[index].pools[pool].servers)


def saturate(world, milliseconds):
    """Each transaction takes 1 ms, and its client asks again at once."""
    for _ in range(milliseconds):
        world.advance(MILLISECOND)
        for worker, pool, id in world.servers("busy"):
            worker.pools[pool].waiters.append(world.now)
            worker.finish(pool, id)
        world.run()


def test_a_cold_pool_opens_a_few_at_once():
    with World(size=50) as world:
        for _ in range(50):
            world.workers[0].ask(0)
        world.deliver_all()
        assert world.connections() == 4
        world.run()
        assert len(world.servers("busy")) == 50


def test_oldest_waiter_is_served_first():
    with World(workers=5, size=1, one_client_workers=True) as world:
        for index in (0, 3, 1, 4, 2):
            ask(world, index)
            pass_time(world, MILLISECOND)
        for _ in range(4):
            world.finish_transactions()
        assert world.sent(SERVER) == [3, 1, 4, 2]


def test_a_queue_of_one_client_workers_needs_no_recall_but_the_first():
    with World(workers=20, size=1, one_client_workers=True) as world:
        for index in range(20):
            ask(world, index)
        saturate(world, 100)
        assert len(world.sent(SERVER)) == 100
        assert world.sent(RECALL) == [0]


def test_one_client_workers_keep_a_lease_only_if_they_will_use_it_before_others_need_it():
    with World(workers=12, size=3, one_client_workers=True) as world:
        for index in range(3):
            ask(world, index)
        world.finish_transactions()
        for index in [*range(12)] * 2:
            use_once(world, index)
        world.log.clear()
        for index in range(12):
            use_once(world, index)
        assert len(world.sent(SERVER)) >= 9 and world.sent(RECALL) == []

        for index in [0, 1] * 2:
            use_once(world, index)
        world.log.clear()
        for index in [0, 1] * 10:
            use_once(world, index)
        assert world.log == []


def test_nothing_is_recalled_for_a_worker_that_has_since_served_its_own_waiter():
    with World(size=2) as world:
        ask(world, 0)
        ask(world, 1, 2)
        (id,) = world.workers[1].pools[0].servers
        world.workers[1].finish(0, id)
        world.workers[1].outbox.clear()  # its next report is not due yet
        pass_time(world, 9 * MILLISECOND)
        assert world.sent(RECALL) == []


def test_the_coldest_holder_yields():
    with World(workers=4, size=3) as world:
        for index in range(3):
            ask(world, index)
        for index in (1, 0, 2):
            world.advance(MILLISECOND)
            world.workers[index].finish(0, *world.workers[index].pools[0].servers)
            world.workers[index].pools[0].connected = 1
        ask(world, 3)
        assert [held(world, index) for index in range(4)] == [1, 0, 1, 1]


def test_an_unused_connection_is_moved_before_another_is_opened():
    with World(size=5) as world:
        use_once(world, 0)
        ask(world, 1)
        assert (world.connections(), held(world, 1)) == (1, 1)


def test_whichever_connection_falls_idle_first_is_recalled():
    for finisher in range(3):
        with World(workers=4, size=3) as world:
            for index in range(4):
                ask(world, index)
            pass_time(world, 3 * MILLISECOND)
            world.workers[finisher].finish(0, *world.workers[finisher].pools[0].servers)
            world.run()
            assert world.waiting() == 0


def test_recalls_are_withdrawn_when_no_one_waits():
    with World(size=2) as world:
        ask(world, 0, 2)
        ask(world, 1)
        pass_time(world, 3 * MILLISECOND)
        world.workers[1].pools[0].waiters.clear()
        world.workers[1].settle(0)
        world.run()
        world.finish_transactions()
        assert held(world, 0) == 2


@pytest.mark.parametrize(
    ("clients", "size", "most_handed_over"),
    [([250] * 4, 10, 0.01), ([700, 200, 100], 10, 0.01), ([90, 10], 1, 0.5), ([20] * 5, 2, 0.7)],
)
def test_all_clients_wait_about_as_long(clients, size, most_handed_over):
    with World(workers=len(clients), size=size) as world:
        for index, count in enumerate(clients):
            ask(world, index, count)
        saturate(world, 300)
        world.log.clear()
        for worker in world.workers:
            worker.waits.clear()
        saturate(world, 600)

        rates = [len(worker.waits) / count for worker, count in zip(world.workers, clients, strict=True)]
        assert max(rates) < 1.4 * min(rates)
        assert len(world.sent(SERVER)) < most_handed_over * 600 * size


def alternate_bursts(world, rounds, transaction_ns):
    """Twenty clients ask at once, of one worker and then of the other. Returns how many were served."""
    for worker in world.workers:
        worker.pools[0].connected = 20
    for turn in range(rounds):
        for _ in range(20):
            world.workers[turn % 2].ask(0)
        world.run()
        while world.servers("busy") or world.waiting():
            pass_time(world, transaction_ns)
            world.finish_transactions()
    return 20 * rounds


def test_quick_transactions_earn_their_hand_overs():
    with World(size=6) as world:
        alternate_bursts(world, 30, MILLISECOND)
        world.log.clear()
        transactions = alternate_bursts(world, 100, MILLISECOND)
        assert len(world.sent(SERVER)) < transactions / 100


def test_slow_transactions_get_every_idle_connection_at_once():
    with World(size=6) as world:
        alternate_bursts(world, 10, MILLISECOND)
        alternate_bursts(world, 10, 10 * MILLISECOND)
        ask(world, 0, 20)
        pass_time(world, 2 * MILLISECOND)
        assert held(world, 0) == 6


def test_a_pool_in_debt_still_helps_a_queue_that_stands_still():
    with World(size=6) as world:
        alternate_bursts(world, 30, MILLISECOND)
        poorer = min((0, 1), key=lambda index: held(world, index))
        ask(world, poorer, held(world, poorer) + 1)
        pass_time(world, 60 * MILLISECOND)
        assert world.waiting() == 0


def test_a_short_queue_that_moves_gets_what_a_lightly_loaded_worker_can_spare():
    with World(size=6) as world:
        ask(world, 0, 5)
        ask(world, 1, 2)
        saturate(world, 100)
        for id in world.workers[0].pools[0].ids("busy")[1:]:
            world.workers[0].finish(0, id)
        ask(world, 1, 12)
        saturate(world, 400)
        assert (held(world, 0), held(world, 1)) == (1, 5)


def test_a_worker_whose_connections_are_all_stuck_gets_another():
    with World(size=2) as world:
        ask(world, 0)
        ask(world, 1, 5)
        ask(world, 0)
        flowing = world.workers[1]
        for _ in range(100):
            world.advance(MILLISECOND)
            for id in flowing.pools[0].ids("busy"):
                flowing.pools[0].waiters.append(world.now)
                flowing.finish(0, id)
            world.run()
        assert not world.workers[0].pools[0].waiters


def test_budget_is_freed_only_when_the_server_has_closed():
    with World(size=1) as world:
        ask(world, 0)
        world.kill_worker(0)
        world.workers[1].ask(0)
        world.deliver_all()
        world.advance(10 * SECOND)
        assert world.sent(BUDGET) == [0]
        world.run()
        assert world.sent(BUDGET) == [0, 1]


def test_a_new_keeper_grants_nothing_until_all_have_declared():
    with World(size=2) as world:
        ask(world, 0)
        world.kill_keeper()
        world.workers[1].ask(0)
        world.workers[1].ask(0)
        while world.deliver_to_keeper(1):
            pass
        assert world.sent(BUDGET) == [0]
        world.run()
        assert world.sent(BUDGET) == [0, 1]


def test_shrinking_closes_whichever_connections_come_free():
    with World(size=6) as world:
        ask(world, 0, 3)
        ask(world, 1, 3)
        world.configure(size=3)
        world.run()
        for id in list(world.workers[1].pools[0].servers):
            world.workers[1].finish(0, id)
        world.run()
        assert (world.connections(), held(world, 0)) == (3, 3)


def test_attempts_at_an_unreachable_server_back_off_one_at_a_time():
    with World(size=10) as world:
        for index in (0, 1) * 5:
            world.workers[index].ask(0)
        world.deliver_all()
        fail_logins(world, protocol.HERD_LEASE_UNREACHABLE)
        world.log.clear()
        for _ in range(1000):
            world.advance(10 * MILLISECOND)
            world.deliver_all()
            assert world.connections() <= 1
            fail_logins(world, protocol.HERD_LEASE_UNREACHABLE)
        assert 12 <= len(world.sent(BUDGET)) <= 25


def test_a_refusal_is_told_to_the_other_askers():
    with World(workers=3, size=1) as world:
        for worker in world.workers:
            worker.ask(0)
        world.deliver_all()
        fail_logins(world, protocol.HERD_LEASE_REFUSED)
        assert sorted(world.sent(protocol.HERD_LEASE_LOGIN_FAILED)) == [1, 2]


def test_a_full_server_is_told_only_after_a_lone_login_with_no_connection_to_wait_for():
    with World(workers=3, size=2) as world:
        for worker in world.workers:
            worker.ask(0)
        told = []
        for logs_in in (False, False, True, False):
            world.advance(SECOND)
            world.deliver_all()
            if logs_in:
                ((worker, pool, id),) = world.servers("opening")
                worker.log_in(pool, id)
                world.deliver_all()
            assert world.servers("opening")
            world.log.clear()
            fail_logins(world, protocol.HERD_LEASE_SERVER_FULL)
            told.append(sorted(world.sent(protocol.HERD_LEASE_LOGIN_FAILED)))
        assert told == [[], [0, 1, 2], [], []]


def test_min_size_is_opened_by_a_worker_that_knows_the_pool():
    with World(size=5, min_size=3) as world:
        world.run()
        world.workers[1].demand(0, 0, 0)
        world.run()
        assert held(world, 1) == 3
        assert world.due == NEVER


def test_idle_stock_is_closed_down_to_min_size():
    with World(size=4, min_size=1, idle_timeout_ns=SECOND) as world:
        use_once(world, 0, 4)
        world.workers[0].pools[0].recall_idle = 4
        world.workers[0].settle(0)
        pass_time(world, 900 * MILLISECOND, 100 * MILLISECOND)
        assert world.connections() == 4
        pass_time(world, 200 * MILLISECOND, 100 * MILLISECOND)
        assert world.connections() == 1
        assert world.due > world.now + 3000 * SECOND


def test_at_the_backend_limit_an_idle_pool_gives_up_its_budget():
    with World(size=3, backend_limit=3) as world:
        use_once(world, 0, 3, pool=0)
        ask(world, 1, 3, pool=1)
        pass_time(world, 30 * MILLISECOND)
        assert (world.connections(0), world.connections(1)) == (1, 2), "one is kept while it is active"
        pass_time(world, 3300 * MILLISECOND, 100 * MILLISECOND)
        assert (world.connections(0), world.connections(1)) == (0, 3)


def test_at_the_backend_limit_busy_pools_share_without_thrashing():
    with World(size=6, backend_limit=6) as world:
        ask(world, 0, 20, pool=0)
        ask(world, 1, 20, pool=1)
        saturate(world, 500)
        assert (world.connections(0), world.connections(1)) == (3, 3)
        assert len(world.sent(BUDGET)) == 9


def test_at_the_backend_limit_a_pool_whose_share_is_stuck_gets_more():
    with World(size=2, backend_limit=2) as world:
        ask(world, 0, 5, pool=0)
        ask(world, 1, 2, pool=1)
        flowing = world.workers[0]
        for _ in range(300):
            world.advance(5 * MILLISECOND)
            for id in flowing.pools[0].ids("busy"):
                flowing.pools[0].waiters.append(world.now)
                flowing.finish(0, id)
            world.run()
        assert not world.workers[1].pools[1].waiters
        assert len(world.sent(BUDGET)) == 4


def test_a_users_pools_share_its_max_servers():
    with World(size=6, user_max_servers=4) as world:
        ask(world, 0, 20, pool=0)
        ask(world, 1, 20, pool=1)
        saturate(world, 200)
        assert (world.connections(0), world.connections(1)) == (2, 2)


def test_an_allowance_is_asked_to_rise_and_closes_only_what_is_not_kept():
    with World(size=8) as world:
        world.allow(2)
        ask(world, 0, 20)
        assert world.connections() == 2 and world.sent(world.lib.HARNESS_ASK)
        world.allow(6)
        world.run()
        assert world.connections() == 6
        world.allow(3, kept=5)
        saturate(world, 20)
        assert world.connections() == 5


def test_wake_all_offers_to_every_asker_and_counts_the_losers():
    with World(workers=6, size=1, wake_all=True, one_client_workers=True) as world:
        for index in range(6):
            ask(world, index)
        world.finish_transactions()
        assert sorted(world.sent(protocol.HERD_LEASE_OFFER)) == [1, 2, 3, 4, 5]
        assert [world.lib.harness_wakeups(world.keeper, empty) for empty in (0, 1)] == [6, 4]


def test_a_lasting_loan_of_a_tls_connection_moves_its_budget_once_a_second():
    with World(size=3, tls=True) as world:
        use_once(world, 0, 3)
        ask(world, 1, 3)
        counts = []
        for _ in range(4):
            pass_time(world, 950 * MILLISECOND, 50 * MILLISECOND)
            counts.append(len(world.sent(RETIRE)))
        assert counts == [0, 1, 2, 3]


def test_a_borrowed_tls_connection_ends_with_its_home():
    with World(size=1, tls=True) as world:
        use_once(world, 0)
        ask(world, 1)
        world.kill_worker(0)
        world.run()
        world.finish_transactions()
        assert world.connections() == 0


def test_eviction_waits_for_a_leaving_client_and_spares_pools_in_use():
    with World(size=2) as world:
        use_once(world, 0, pool=0)
        use_once(world, 0, pool=1)
        world.workers[0].pools[0].connected = world.workers[0].pools[1].connected = 1
        world.workers[1].send(protocol.HERD_LEASE_EVICT, 0)
        pass_time(world, SECOND, 100 * MILLISECOND)
        world.workers[0].pools[0].connected = 0
        pass_time(world, 100 * MILLISECOND)
        assert (world.connections(0), world.connections(1)) == (0, 1)


def test_a_holder_is_checked_on_only_after_a_long_wait():
    with World(size=1) as world:
        ask(world, 0)
        ask(world, 1)
        world.advance(900 * MILLISECOND)
        assert world.sent(world.lib.HARNESS_CHECK_ON) == []
        world.advance(200 * MILLISECOND)
        assert world.sent(world.lib.HARNESS_CHECK_ON) == [0]


@pytest.mark.parametrize("arrives", [True, False])
def test_a_connection_sent_away_with_its_client_is_closed_only_if_it_never_arrives(arrives):
    with World(size=1) as world:
        ask(world, 0)
        sender, receiver = world.workers
        id, server = sender.pools[0].servers.popitem()
        if arrives:
            receiver.pools[0].servers[id] = server
            receiver.send(protocol.HERD_LEASE_HOLDING, 0, id=id, server_pid=1, moves=1)
            world.run()
        sender.send_lease(protocol.HERD_LEASE_CLOSED, 0, id, server, protocol.HERD_LEASE_SENT_AWAY)
        world.run()
        world.kill_worker(0)
        world.run()
        assert world.connections() == int(arrives)
