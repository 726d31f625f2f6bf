"""How soon a few spare workers become enough for a crowd."""

import contextlib
import socket
import statistics
import struct
import time
from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import BenchError, Case, Figures, Results, Trial, trial_of
from pgherd.bench.pooler import PATIENCE_SECONDS, Sections
from pgherd.bench.usage import proportional_kb

CLIENTS = 500
SPARE_WORKERS = 5
PROTOCOL_3_0 = 3 << 16
QUERY = b"Q\0\0\0\x0dSELECT 1\0"
ANSWERED = b"SELECT 1\0Z\0\0\0\x05I"


def _await_answer(client: socket.socket) -> None:
    received = b""
    while not received.endswith(ANSWERED):
        if not (part := client.recv(4096)):
            raise ConnectionError("it was closed")
        received += part


def _measure(lab: Lab, clients: int) -> Figures:
    """pgbench would wait for each login before it began the next."""
    sections: Sections = {
        "workers": {"max": 2 * clients, "clients_per_worker": 1},
        "spare": {"strategy": "gentle", "min": SPARE_WORKERS - 1, "max": SPARE_WORKERS},
    }
    names = f"user\0{lab.user}\0database\0{lab.database}\0\0".encode()
    request = struct.pack("!II", 8 + len(names), PROTOCOL_3_0) + names + QUERY
    with lab.pooler(sections) as pooler, contextlib.ExitStack() as stack:
        start = time.monotonic()
        crowd = []
        try:
            for _ in range(clients):
                crowd.append(
                    stack.enter_context(
                        socket.create_connection(("127.0.0.1", pooler.port), PATIENCE_SECONDS)
                    )
                )
                crowd[-1].sendall(request)
            for client in crowd:
                _await_answer(client)
        except OSError as error:
            raise BenchError(f"a client was not served: {error}") from None
        seconds = time.monotonic() - start
        workers = pooler.api.get("/v1/workers").raise_for_status().json()
        return {
            "seconds": seconds,
            "workers": pooler.stats()["workers"]["total"],
            "worker_kb": statistics.mean(
                proportional_kb(worker["pid"]) for worker in workers if worker["clients"]
            ),
        }


def _trials(lab: Lab) -> Iterator[Trial]:
    clients = lab.size(CLIENTS)
    yield trial_of(Case("burst", f"{clients} clients"), partial(_measure, lab, clients))


def _findings(results: Results) -> Iterator[str]:
    for case in results.samples:
        yield f"{case.name} are all served in {results.median(case, 'seconds'):.2f} s."


EXPERIMENT = Experiment(
    summary="500 connections at once, each with a query, onto 5 spare one-client workers.",
    trials=_trials,
    findings=_findings,
    metric="seconds",
    needs_tables=False,
)
