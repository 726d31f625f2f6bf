"""What it costs to watch a large herd."""

import socket
import statistics
import time
from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Load
from pgherd.bench.pooler import Pooler, Sections
from pgherd.bench.usage import Meter


def _pass_a_second(pooler: Pooler) -> None:
    """With a connection in it, since under `herd` the next reply must then count the wake-ups afresh."""
    socket.create_connection(("127.0.0.1", pooler.port)).close()
    time.sleep(1)


def _poll_each_second(lab: Lab, workers: int, strategy: str) -> Figures:
    sections: Sections = {
        "workers": {"max": workers, "clients_per_worker": 1},
        "accept": {"strategy": strategy},
    }
    with lab.pooler(sections) as pooler:
        # A client for every worker, so that each has a pool's counters to be summed.
        # Under `herd`, connecting them all takes seconds.
        Load(workers, ("-S",)).run(lab.through(pooler), 1 + workers // 200 * (strategy == "herd"))
        pooler.stats()
        meter = Meter(pooler.pid)
        for _ in range(lab.seconds):
            _pass_a_second(pooler)
        unwatched_us = meter.per(lab.seconds)["cpu_us"]

        meter, latencies = Meter(pooler.pid), []
        for _ in range(lab.seconds):
            _pass_a_second(pooler)
            started = time.perf_counter()
            pooler.stats()
            latencies.append(time.perf_counter() - started)
        watched_us = meter.per(lab.seconds)["cpu_us"]
        return {"latency_us": statistics.median(latencies) * 1e6, "cpu_us": max(watched_us - unwatched_us, 0)}


def _trials(lab: Lab) -> Iterator[Trial]:
    for workers, strategy in dict.fromkeys([(2, "auto"), (lab.size(1000), "auto"), (lab.size(1000), "herd")]):
        case = Case("GET /v1/stats", f"{workers} workers, {strategy}")
        yield trial_of(case, partial(_poll_each_second, lab, workers, strategy))


def _findings(results: Results) -> Iterator[str]:
    for case in results.samples:
        yield (
            f"{case.name}: a reply takes {results.median(case, 'latency_us') / 1000:.1f} ms; polling adds "
            f"{results.median(case, 'cpu_us') / 1e6:.2%} of a CPU to what the pooler uses unwatched."
        )


EXPERIMENT = Experiment(
    summary="Polling /v1/stats once a second, with up to 1,000 one-client workers.",
    trials=_trials,
    findings=_findings,
    metric="latency_us",
)
