"""How fast notifications reach many listeners, and what those cost."""

import contextlib
import select
import socket
import statistics
import time
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import BenchError, Case, Figures, Results, Trial, trial_of
from pgherd.bench.pooler import PATIENCE_SECONDS, Pooler
from pgherd.bench.raw_client import log_in, message, query, read_replies
from pgherd.bench.usage import Meter, family, proportional_kb

COMPARED, CROWD = 500, 10000
POOL_SIZE = 5
BURST = 250
PAYLOAD_BYTES = 256
CHANNEL = "pgherd_bench"
OTHER_BACKENDS = """SELECT count(*) FROM pg_stat_activity
    WHERE usename = user AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""


class Audience:
    """Listeners that check every byte, and a sender that is connected straight to the server."""

    def __init__(self, lab: Lab, port: int | None, held: contextlib.ExitStack) -> None:
        url = urlsplit(lab.server.url)
        server = url.hostname or "localhost", url.port or 5432
        address = ("127.0.0.1", port) if port else server
        self._connect = partial(log_in, address, lab.user, lab.database, held)
        self._sender = log_in(server, lab.user, lab.database, held)
        self._sender_id = self._ask("SELECT pg_backend_pid()").to_bytes(4)
        self._poll = held.enter_context(select.epoll())
        self._listeners: dict[int, socket.socket] = {}
        self._sent = 0

    def _ask(self, sql: str) -> int:
        self._sender.sendall(query(f"SELECT '<<' || ({sql}) || '>>'"))
        return int(read_replies(self._sender).partition(b"<<")[2].partition(b">>")[0])

    def backends(self) -> int:
        return self._ask(OTHER_BACKENDS)

    def grow_to(self, count: int) -> None:
        while len(self._listeners) < count:
            listener = self._connect()
            listener.sendall(query(f"LISTEN {CHANNEL}"))
            if not read_replies(listener).startswith(message(b"C", b"LISTEN\0")):
                raise BenchError("a LISTEN failed")
            listener.setblocking(False)
            self._listeners[listener.fileno()] = listener
            self._poll.register(listener, select.EPOLLIN)

    def notify(self, count: int) -> float:
        """Each in a transaction of its own. Returns the seconds until the last listener has them all."""
        payloads = [f"{self._sent + number:0{PAYLOAD_BYTES}}" for number in range(count)]
        self._sent += count
        statements = b"".join(query(f"NOTIFY {CHANNEL}, '{payload}'") for payload in payloads)
        wanted = b"".join(
            message(b"A", self._sender_id + f"{CHANNEL}\0{payload}\0".encode()) for payload in payloads
        )
        heard, left = dict.fromkeys(self._listeners, 0), len(wanted) * len(self._listeners)
        began = time.perf_counter()
        self._sender.sendall(statements)
        while left:
            if not (events := self._poll.poll(PATIENCE_SECONDS)):
                raise BenchError("a notification never arrived")
            for fd, _ in events:
                part = self._listeners[fd].recv(len(wanted))
                if not part or not wanted.startswith(part, heard[fd]):
                    raise BenchError(f"a listener did not hear what was sent, but {part[-200:]!r}")
                heard[fd] += len(part)
                left -= len(part)
        seconds = time.perf_counter() - began
        read_replies(self._sender, count)
        return seconds

    def repeat(self, count: int, seconds: float) -> list[float]:
        deadline = time.monotonic() + seconds
        times = [self.notify(count)]
        while time.monotonic() < deadline:
            times.append(self.notify(count))
        return times

    def measure(self, seconds: int, pooler: Pooler | None = None) -> Figures:
        singles = self.repeat(1, seconds / 2)
        meter = Meter(pooler.pid) if pooler else None
        bursts = self.repeat(BURST, seconds / 2)
        deliveries = len(bursts) * BURST * len(self._listeners)
        return ({"cpu_us": meter.per(deliveries)["cpu_us"]} if meter else {}) | {
            "deliveries_per_s": deliveries / sum(bursts),
            "latency_us": statistics.median(singles) * 1e6,
            "backends": self.backends(),
        }


def _memory_kb(pooler: Pooler, listeners: int) -> int:
    """Once none of them has a server any more."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while pooler.stats()["notifications"]["listeners"] < listeners:
        if time.monotonic() > deadline:
            raise BenchError("the listeners do not share a connection")
        time.sleep(0.05)
    return sum(map(proportional_kb, family(pooler.pid)))


def _pooled(lab: Lab, count: int) -> Figures:
    sections = {"listen": {"max_clients": 0}, "pool": {"size": POOL_SIZE}}
    with lab.pooler(sections) as pooler, contextlib.ExitStack() as held:
        audience = Audience(lab, pooler.port, held)
        few = count // 10 + 1  # whose cost includes starting the notifier
        audience.grow_to(few)
        before_kb = _memory_kb(pooler, few)
        audience.grow_to(count)
        added_kb = _memory_kb(pooler, count) - before_kb
        return audience.measure(lab.seconds, pooler) | {"listener_kb": added_kb / max(count - few, 1)}


def _direct(lab: Lab, count: int) -> Figures:
    with contextlib.ExitStack() as held:
        audience = Audience(lab, None, held)
        audience.grow_to(count)
        return audience.measure(lab.seconds)


def _trials(lab: Lab) -> Iterator[Trial]:
    for count in sorted({lab.size(COMPARED), lab.size(CROWD)}):
        yield trial_of(Case("listeners", "pgherd", count), partial(_pooled, lab, count))
    yield trial_of(Case("listeners", "direct", lab.size(COMPARED)), partial(_direct, lab, lab.size(COMPARED)))


def _findings(results: Results) -> Iterator[str]:
    *pooled, direct = results.samples
    rate, latency = (
        results.ratio(pooled[0], direct, metric) for metric in ("deliveries_per_s", "latency_us")
    )
    yield (
        f"With {direct.size} listeners, pgherd makes {rate:.2f} times as many deliveries a second as direct "
        f"connections, and reaches the last listener in {latency:.2f} times the time."
    )
    backends = max(results.samples[pooled[-1]]["backends"])
    yield f"All {pooled[-1].size} listeners heard every notification, in order, on {backends:.0f} backends."


EXPERIMENT = Experiment(
    summary=f"Listeners of one channel on a pool of {POOL_SIZE}, and on direct connections. Latency is "
    f"from a single NOTIFY to its last delivery; the rate is for bursts of {BURST:,} transactions.",
    trials=_trials,
    findings=_findings,
    metric="deliveries_per_s",
    size_label="number",
    needs_tables=False,
    server_settings={"max_connections": str(COMPARED + 100)},
)
