"""Any order of lease operations, deliveries and deaths keeps the ledger right."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pgherd._native import lib as protocol
from tests.keeper.world import MILLISECOND, NEVER, SECOND, World

WORKERS = 3
FAILURES = [0, protocol.HERD_LEASE_REFUSED, protocol.HERD_LEASE_UNREACHABLE, protocol.HERD_LEASE_SERVER_FULL]

SETTINGS = st.fixed_dictionaries(
    {
        "size": st.integers(1, 3),
        "min_size": st.integers(0, 1),
        "max_pinned": st.integers(1, 2),
        "backend_limit": st.sampled_from([0, 1, 2, 4]),
        "wake_all": st.booleans(),
        "one_client_workers": st.booleans(),
    }
)


def pick(choices, number):
    return [choices[number % len(choices)]] if choices else []


class Moves:
    """Each takes a living worker and a number to choose by."""

    def ask(world, worker, number):
        worker.ask(number % 2)

    def give_up(world, worker, number):
        if worker.pools[number % 2].waiters:
            worker.pools[number % 2].waiters.popleft()
            worker.settle(number % 2)

    def worker_reads(world, worker, number):
        if worker.inbox:
            worker.receive()

    def keeper_reads(world, worker, number):
        world.deliver_to_keeper(number % WORKERS)

    def all_read(world, worker, number):
        world.deliver_all()

    def all_runs(world, worker, number):
        world.run()

    def log_in(world, worker, number):
        for holder, pool, id in pick(world.servers("opening"), number):
            holder.log_in(pool, id)

    def fail_login(world, worker, number):
        for holder, pool, id in pick(world.servers("opening"), number):
            holder.close(pool, id, FAILURES[number // 3 % len(FAILURES)])

    def finish(world, worker, number):
        for holder, pool, id in pick(world.servers("busy"), number):
            holder.finish(pool, id)

    def lose_server(world, worker, number):
        for holder, pool, id in pick(world.servers("busy") + world.servers("idle"), number):
            holder.close(pool, id, protocol.HERD_LEASE_BUSY)

    def spoil_stock(world, worker, number):
        for id in pick(sorted(world.budget), number):
            world.lib.harness_spoiled(world.keeper, id)
            world.settle()

    def server_exits(world, worker, number):
        for id in pick(sorted(world.closing), number):
            world.end_server(id)

    def leave(world, worker, number):
        worker.leave(number % 2)

    def want_pin(world, worker, number):
        worker.change_pins(number % 2, wanted=1)

    def unpin(world, worker, number):
        worker.change_pins(number % 2, held=-1)

    def evict(world, worker, number):
        worker.send(protocol.HERD_LEASE_EVICT, 0)

    def kill_worker(world, worker, number):
        world.kill_worker(world.workers.index(worker))

    def kill_keeper(world, worker, number):
        world.kill_keeper()

    def wait(world, worker, number):
        world.advance([1, 3, 15, 150, 1200][number % 5] * MILLISECOND)

    def reconfigure(world, worker, number):
        changes = [
            {"size": 1},
            {"size": 3},
            {"backend_limit": 1},
            {"backend_limit": 0},
            {"paused": not world.settings.get("paused")},
            {"wake_all": not world.settings["wake_all"]},
            {"reconnect_before_ns": world.now},
        ]
        world.configure(**changes[number % len(changes)])


COMMON = ["ask", "worker_reads", "keeper_reads", "all_read", "all_runs", "finish"]
MOVES = st.sampled_from(COMMON * 3 + [name for name in vars(Moves) if not name.startswith("_")])
STEPS = st.lists(st.tuples(MOVES, st.integers(0, WORKERS - 1), st.integers(0, 41)), min_size=30, max_size=80)


def pins(world, pool):
    return [worker.pools[pool] for worker in world.workers if pool in worker.pools and not worker.dead]


def serve_everyone(world):
    world.configure(paused=False)
    world.run()
    for _ in range(200):
        world.finish_transactions()
        if not world.waiting() and not world.servers("busy"):
            return
        assert world.due != NEVER or world.servers("busy"), "clients wait, and nothing is going to happen"
        world.advance(20 * MILLISECOND)
    raise AssertionError("a client starves")


@settings(max_examples=150)
@given(SETTINGS, st.booleans(), STEPS)
def test_any_interleaving_keeps_the_limits_and_serves_everyone(initial, tls, steps):
    with World(WORKERS, tls, **initial) as world:
        for move, index, number in steps:
            if not world.workers[index].dead:
                getattr(Moves, move)(world, world.workers[index], number)
            assert max(world.holders().values(), default=0) <= 1
            for pool in (0, 1):
                assert sum(state.pins_held for state in pins(world, pool)) <= initial["max_pinned"]

        serve_everyone(world)
        for _ in range(4):
            world.advance(6 * SECOND)
            world.run()

        assert world.due > world.now + 600 * SECOND, "an idle ledger keeps waking"
        assert len(world.budget) <= (world.settings["backend_limit"] or NEVER)
        for pool in (0, 1):
            assert world.connections(pool) <= world.settings["size"]
            if any(state.pins_wanted for state in pins(world, pool)):
                assert sum(state.pins_held for state in pins(world, pool)) == initial["max_pinned"]
