"""What a transaction costs beside many idle clients, and beside many pools."""

import contextlib
import socket
import struct
from collections.abc import Iterator, Sequence
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import BenchError, Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Load
from pgherd.bench.pooler import PATIENCE_SECONDS, Sections

IDLE_CLIENTS = (100, 1000, 10000)
POOLS = (1, 50, 500)
SERVER_CONNECTIONS = 60  # for all pools together, within PostgreSQL's default max_connections
PROTOCOL_3_0 = 3 << 16
READY_FOR_QUERY = b"Z\0\0\0\5I"


def _log_in(port: int, user: str, database: str, held: contextlib.ExitStack) -> None:
    names = f"user\0{user}\0database\0{database}\0\0".encode()
    received = b""
    try:
        client = held.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS))
        client.sendall(struct.pack("!II", len(names) + 8, PROTOCOL_3_0) + names)
        while not received.endswith(READY_FOR_QUERY) and (part := client.recv(4096)):
            received += part
    except OSError as error:
        raise BenchError(f"an idle client could not connect ({error}): try --max-size") from None
    if not received.endswith(READY_FOR_QUERY):
        raise BenchError("an idle client was refused: try --max-size")


def _measure(lab: Lab, idle_in: Sequence[str]) -> Figures:
    """`idle_in` has the database of each idle client."""
    sections: Sections = {
        "listen": {"max_clients": 0},
        "pool": {"backend_limit": SERVER_CONNECTIONS},
        "databases": {name: {"dbname": lab.database} for name in idle_in if name != lab.database},
    }
    load = Load(lab.size(16))
    with lab.pooler(sections) as pooler, contextlib.ExitStack() as held:
        for database in idle_in:
            _log_in(pooler.port, lab.user, database, held)
        load.run(lab.through(pooler), 1)  # so that the logins' work is over, and the busy clients' begun
        return lab.measure(pooler, load)


def _trials(lab: Lab) -> Iterator[Trial]:
    for count in sorted({lab.size(count) for count in IDLE_CLIENTS}):
        yield trial_of(Case("idle clients", "pgherd", count), partial(_measure, lab, [lab.database] * count))
    for count in sorted({lab.size(count) for count in POOLS}):
        names = [lab.database, *(f"pool_{number}" for number in range(1, count))]
        yield trial_of(Case("pools", "pgherd", count), partial(_measure, lab, names))


def _findings(results: Results) -> Iterator[str]:
    for group, cases in results.groups().items():
        fewest, most = cases[0], cases[-1]
        cost = results.ratio(most, fewest, "cpu_us")
        yield f"With {most.size} {group}, a transaction costs {cost:.2f} times as much as with {fewest.size}."


EXPERIMENT = Experiment(
    summary="pgbench -n -S -c 16, beside idle clients of its own pool, or pools of one idle client each.",
    trials=_trials,
    findings=_findings,
    metric="cpu_us",
    size_label="number",
)
