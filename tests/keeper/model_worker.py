"""A worker's side of the lease protocol, as pgherd/leases.h describes it: the bookkeeping alone."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from pgherd._native import lib as protocol

LIFETIME_NS = 3600 * 10**9
SLOW_NS = 4 * 10**6


@dataclass
class Server:
    state: str  # "opening", "idle" or "busy"
    flags: int = 0
    opened_ns: int = 0
    idle_since_ns: int = 0
    busy_since_ns: int = 0
    retired: bool = False


@dataclass
class Pool:
    waiters: deque = field(default_factory=deque)  # when each began to wait
    servers: dict = field(default_factory=dict)
    lent: set = field(default_factory=set)
    connected: int = 0  # clients that neither wait nor hold a server
    last_used_ns: int = 0
    quick: int = 0  # transactions
    slow: int = 0
    recall_idle: int = 0
    recall_next: int = 0
    reported: tuple = (0, 0)
    pins_held: int = 0
    pins_wanted: int = 0
    pins_granted: int = 0

    def ids(self, state):
        return [id for id, server in self.servers.items() if server.state == state]


class Worker:
    def __init__(self, world):
        self.world = world
        self.pools = defaultdict(Pool)
        self.inbox = deque()
        self.outbox = deque()
        self.dead = False  # the keeper learns of it after the last record of the outbox
        self.waits = []  # of the clients that were served

    def send(self, type, pool, struct="herd_lease", **fields):
        self.outbox.append((type, struct, {"pool": self.world.key(pool), **fields}))

    def send_lease(self, type, pool, id, server, flags=0):
        self.send(
            type,
            pool,
            id=id,
            flags=server.flags | flags,
            server_pid=int(server.state != "opening"),
            opened_ns=server.opened_ns,
            expires_ns=server.opened_ns + LIFETIME_NS,
            idle_since_ns=server.idle_since_ns,
        )

    def ask(self, pool):
        self.pools[pool].waiters.append(self.world.now)
        self.settle(pool)

    def finish(self, pool, id):
        state = self.pools[pool]
        server = state.servers[id]
        server.state = "idle"
        server.idle_since_ns = state.last_used_ns = self.world.now
        if self.world.now - server.busy_since_ns < SLOW_NS:
            state.quick += 1
        else:
            state.slow += 1
        self.settle(pool)

    def log_in(self, pool, id):
        server = self.pools[pool].servers[id]
        server.opened_ns, server.state = self.world.now, "idle"
        server.flags = protocol.HERD_LEASE_TLS if self.world.tls else 0
        self.send_lease(protocol.HERD_LEASE_OPENED, pool, id, server)
        self.use_fresh(pool, id)

    def close(self, pool, id, flags=0):
        self.send_lease(protocol.HERD_LEASE_CLOSED, pool, id, self.pools[pool].servers.pop(id), flags)
        self.settle(pool)

    def leave(self, pool):
        for id in self.pools[pool].lent:
            self.send(protocol.HERD_LEASE_RECLAIM, pool, id=id)
        if self.pools[pool].lent:
            return
        state = self.pools.pop(pool)
        for id, server in state.servers.items():
            self.send_lease(protocol.HERD_LEASE_CLOSED, pool, id, server)
        self.send(protocol.HERD_LEASE_LEAVE, pool)

    def change_pins(self, pool, held=0, wanted=0):
        state = self.pools[pool]
        state.pins_held = max(0, state.pins_held + held)
        state.pins_wanted += wanted
        figures = {"held": state.pins_held, "wanted": state.pins_wanted, "granted": state.pins_granted}
        self.send(protocol.HERD_LEASE_PINS, pool, "herd_pins", **figures)

    def meet_new_keeper(self):
        self.inbox.clear()
        self.outbox.clear()
        for pool, state in self.pools.items():
            for id, server in state.servers.items():
                self.send_lease(protocol.HERD_LEASE_HOLDING, pool, id, server)
            for id in state.lent:
                self.send(protocol.HERD_LEASE_HOLDING, pool, id=id, flags=protocol.HERD_LEASE_LENT)
            state.recall_idle = state.recall_next = state.pins_granted = 0
            state.reported = (0, 0)
            self.change_pins(pool)
        self.send(protocol.HERD_LEASE_DECLARED, 0)
        for pool in self.pools:
            self.report(pool)

    def receive(self):
        type, pool, body = self.inbox.popleft()
        if type in (protocol.HERD_LEASE_GRANT_BUDGET, protocol.HERD_LEASE_GRANT_SERVER):
            self.take_grant(type, pool, body)
            return
        if pool not in self.pools:
            return
        state = self.pools[pool]
        if type == protocol.HERD_LEASE_RECALL:
            state.recall_idle, state.recall_next = body.idle, body.next
        elif type == protocol.HERD_LEASE_OFFER and state.reported[0]:
            self.send(protocol.HERD_LEASE_CLAIM, pool)
        elif type == protocol.HERD_LEASE_RETIRE and body.id in state.servers:
            state.servers[body.id].retired = True
        elif type == protocol.HERD_LEASE_GRANT_PIN:
            state.pins_granted += 1
            used = int(state.pins_wanted > 0)
            self.change_pins(pool, held=used, wanted=-used)
        self.settle(pool)

    def take_grant(self, type, pool, lease):
        forgotten = pool not in self.pools
        state = self.pools[pool]
        state.reported = (max(0, state.reported[0] - 1), 0)
        if lease.flags & protocol.HERD_LEASE_RECALLED:
            state.recall_next = max(state.recall_next, 1)
        if type == protocol.HERD_LEASE_GRANT_BUDGET:
            state.servers[lease.id] = Server("opening")
        else:
            flags = lease.flags & ~protocol.HERD_LEASE_RECALLED
            state.servers[lease.id] = Server("idle", flags, lease.opened_ns)
            state.lent.discard(lease.id)
        if forgotten:
            self.leave(pool)
        else:
            self.use_fresh(pool, lease.id)

    def use_fresh(self, pool, id):
        state = self.pools[pool]
        state.servers[id].idle_since_ns = state.last_used_ns = self.world.now
        if state.waiters and state.servers[id].state == "idle":
            self.serve(state, id)
        self.settle(pool)

    def serve(self, state, id):
        self.waits.append(self.world.now - state.waiters.popleft())
        state.servers[id].state, state.servers[id].busy_since_ns = "busy", self.world.now

    def give_back(self, pool, id):
        state = self.pools[pool]
        server = state.servers.pop(id)
        if server.flags == protocol.HERD_LEASE_TLS:
            state.lent.add(id)
            server.flags |= protocol.HERD_LEASE_RELAYED
        self.send_lease(protocol.HERD_LEASE_RETURN, pool, id, server)
        if state.recall_next:
            state.recall_next -= 1
        else:
            state.recall_idle -= 1

    def settle(self, pool):
        state = self.pools[pool]
        for id in state.ids("idle"):
            if state.servers[id].retired:
                self.send_lease(protocol.HERD_LEASE_CLOSED, pool, id, state.servers.pop(id))
            elif state.recall_next or (state.recall_idle and not state.waiters):
                self.give_back(pool, id)
            elif state.waiters:
                self.serve(state, id)
        self.report(pool)

    def report(self, pool):
        state = self.pools[pool]
        wanted = max(0, len(state.waiters) - len(state.ids("opening")))
        figures = (wanted, state.waiters[0] if wanted else 0)
        if figures != state.reported:
            state.reported = figures
            self.demand(pool, *figures)

    def demand(self, pool, wanted, since_ns):
        holding = len(self.pools[pool].servers)
        figures = {"wanted": wanted, "holding": holding, "since_ns": since_ns, "sent_ns": self.world.now}
        self.send(protocol.HERD_LEASE_DEMAND, pool, "herd_demand", **figures)
