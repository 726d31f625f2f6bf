"""The real ledger among model workers and a model server, with deliveries and the clock in a test's hands.

It checks each effect as it happens, against its own count of what the server would see.
"""

import functools
import itertools
import re
import tempfile
from collections import Counter
from pathlib import Path

from pgherd._native import lib as protocol
from tests.keeper.model_worker import Worker
from tests.support.native import ROOT, load_library

MILLISECOND = 10**6
SECOND = 10**9
NEVER = 2**64 - 1
HERE = Path(__file__).parent


@functools.cache
def harness():
    headers = [ROOT / "libworker/include/pgherd" / name for name in ("types.h", "leases.h")]
    declarations = "".join(path.read_text() for path in [*headers, HERE / "ledger_harness.h"])
    ledger = sorted((ROOT / "libworker/keeper/ledger").glob("*.c"))
    sources = [
        HERE / "ledger_harness.c",
        *ledger,
        *(f"libworker/base/{name}.c" for name in ("buffer", "heap", "memory", "table")),
    ]
    with tempfile.TemporaryDirectory() as directory:
        return load_library(directory, re.sub(r"(?m)^#.*", "", declarations), *sources, flags=["-O0", "-lm"])


class World:
    def __init__(self, workers=2, tls=False, **settings):
        self.ffi, self.lib = harness()
        self.tls = tls
        self.now = SECOND
        self.due = NEVER
        self.settings = {"size": 2, "backend_limit": 0, "wake_all": False, "one_client_workers": False}
        self.workers = [Worker(self) for _ in range(workers)]
        self.budget = {}  # the pool of every lease whose server may be running
        self.closing = set()
        self.effects = []
        self.log = []
        self.first_ids = itertools.count(1, 10**6)
        self.callbacks = (
            self.ffi.callback("harness_effect", self.on_effect),
            self.ffi.callback("harness_observer", self.on_observe),
        )
        self.start_keeper(**settings)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        assert self.lib.harness_destroy(self.keeper) == 0, "the ledger leaks"

    @staticmethod
    def key(pool):
        return {"backend_id": 1, "database": str(pool).encode()}

    def start_keeper(self, **settings):
        self.keeper = self.lib.harness_create(next(self.first_ids), *self.callbacks)
        self.lib.harness_set_time(self.keeper, self.now)
        self.undeclared = set(range(len(self.workers)))
        for index, worker in enumerate(self.workers):
            self.lib.harness_join(self.keeper, index, True)
            worker.meet_new_keeper()
        self.lib.harness_listed(self.keeper)
        self.configure(**settings)

    def kill_keeper(self):
        """What only the keeper had open is closed with it."""
        self.__exit__()
        self.effects.clear()
        self.workers = [Worker(self) if worker.dead else worker for worker in self.workers]
        pools = [state for worker in self.workers for state in worker.pools.values()]
        known = {id for state in pools for id in [*state.servers, *state.lent]}
        self.budget = {id: pool for id, pool in self.budget.items() if id in known}
        self.closing.clear()
        self.start_keeper()

    def configure(self, **settings):
        self.settings |= settings
        rules = dict(self.settings)
        limits = [rules.pop(name) for name in ("backend_limit", "wake_all", "one_client_workers")]
        self.lib.harness_configure(self.keeper, self.ffi.new("struct harness_rules *", rules)[0], *limits)
        self.settle()

    def allow(self, limit, kept=0):
        self.lib.harness_allow(self.keeper, limit, kept)
        self.settle()

    def on_observe(self, holder, key, view):
        if state := self.workers[holder].pools.get(int(self.ffi.string(key.database))):
            view.clients = state.connected + len(state.waiters) + len(state.ids("busy"))
            view.idle_servers, view.last_used_ns = len(state.ids("idle")), state.last_used_ns
            view.quick_transactions, view.slow_transactions = state.quick, state.slow
            view.waiting_since_ns = min(state.waiters, default=0)

    def on_effect(self, holder, type, body, size):
        copy = self.ffi.new(
            "struct herd_recall *" if type == protocol.HERD_LEASE_RECALL else "struct herd_lease *"
        )
        if size:
            self.ffi.memmove(copy, body, size)
        self.effects.append((holder, type, int(self.ffi.string(copy.pool.database) or 0), copy))

    def settle(self):
        self.due = self.lib.harness_settle(self.keeper)
        assert self.due > self.now
        assert self.ffi.string(self.lib.harness_audit(self.keeper)) == b""
        effects, self.effects = self.effects, []
        for holder, type, pool, body in effects:
            self.log.append((holder, type, pool))
            self.check(type, pool, body)
            if type == self.lib.HARNESS_CLOSE:
                self.closing.add(body.id)
            elif (
                type not in (self.lib.HARNESS_CHECK_ON, self.lib.HARNESS_ASK)
                and not self.workers[holder].dead
            ):
                self.workers[holder].inbox.append((type, pool, body))

    def check(self, type, pool, body):
        if type in (protocol.HERD_LEASE_GRANT_BUDGET, protocol.HERD_LEASE_GRANT_SERVER):
            assert not self.undeclared and not self.settings.get("paused")
            assert body.id not in self.closing
        if type == protocol.HERD_LEASE_GRANT_BUDGET:
            assert body.id not in self.budget
            self.budget[body.id] = pool
            assert self.connections(pool) <= self.settings["size"]
            assert len(self.budget) <= (self.settings["backend_limit"] or NEVER)
            assert len(self.budget) <= (self.settings.get("user_max_servers") or NEVER)
        elif type == protocol.HERD_LEASE_GRANT_SERVER:
            assert self.budget[body.id] == pool
            assert body.opened_ns >= self.settings.get("reconnect_before_ns", 0)
            assert body.expires_ns > self.now
            assert body.id not in self.holders(), "two workers would share a connection"
        elif type == protocol.HERD_LEASE_GRANT_PIN:
            assert not self.undeclared

    def connections(self, pool=0):
        return sum(owner == pool for owner in self.budget.values())

    def holders(self):
        living = [worker for worker in self.workers if not worker.dead]
        return Counter(id for worker in living for state in worker.pools.values() for id in state.servers)

    def sent(self, type):
        """To whom, in order."""
        return [holder for holder, logged, _ in self.log if logged == type]

    def deliver_to_keeper(self, index):
        """The worker's next record, or the news of its death. Returns whether there was any."""
        worker = self.workers[index]
        if worker.outbox:
            type, struct, fields = worker.outbox.popleft()
            self.lib.harness_request(self.keeper, index, type, self.ffi.new(f"struct {struct} *", fields))
            if type == protocol.HERD_LEASE_DECLARED:
                self.undeclared.discard(index)
        elif worker.dead:
            self.lib.harness_died(self.keeper, index)
            self.undeclared.discard(index)
            self.settle()
            self.workers[index] = Worker(self)
            self.lib.harness_join(self.keeper, index, False)
        else:
            return False
        self.settle()
        return True

    def kill_worker(self, index):
        self.workers[index].dead = True
        self.workers[index].inbox.clear()

    def end_server(self, id):
        self.closing.remove(id)
        pool = self.budget.pop(id)
        for worker in self.workers:
            if pool in worker.pools:
                worker.pools[pool].lent.discard(id)
        self.lib.harness_ended(self.keeper, id)
        self.settle()

    def advance(self, duration_ns):
        """The ledger is woken only when it asked to be."""
        end = self.now + duration_ns
        while self.now < end:
            self.now = min(end, self.due)
            self.lib.harness_set_time(self.keeper, self.now)
            if self.now == self.due:
                self.settle()

    def servers(self, state):
        return [
            (worker, pool, id)
            for worker in self.workers
            if not worker.dead
            for pool in worker.pools
            for id in worker.pools[pool].ids(state)
        ]

    def deliver_all(self):
        for _ in range(1000):
            moved = False
            for index, worker in enumerate(self.workers):
                while worker.inbox:
                    worker.receive()
                moved |= self.deliver_to_keeper(index)
            if not moved:
                return
        raise AssertionError("the workers and the ledger never stop talking")

    def run(self):
        """Let all happen that needs neither time nor the end of a transaction."""
        for _ in range(100):
            self.deliver_all()
            if not self.closing and not self.servers("opening"):
                return
            for id in sorted(self.closing):
                self.end_server(id)
            for worker, pool, id in self.servers("opening"):
                worker.log_in(pool, id)
        raise AssertionError(f"connections are opened and closed without end: {self.log[-12:]}")

    def finish_transactions(self):
        for worker, pool, id in self.servers("busy"):
            worker.finish(pool, id)
        self.run()

    def waiting(self):
        return sum(len(state.waiters) for worker in self.workers for state in worker.pools.values())
