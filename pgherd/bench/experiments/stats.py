"""What it costs to watch a large herd."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Experiment, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Load
from pgherd.bench.pooler import Sections
from pgherd.bench.usage import Meter


def _poll_each_second(lab: Lab, workers: int, strategy: str) -> Figures:
    sections: Sections = {
        "workers": {"max": workers, "clients_per_worker": 1},
        "accept": {"strategy": strategy},
    }
    with lab.pooler(sections) as pooler:
        # A client for every worker, so that each has a pool's counters to be summed.
        Load(workers, ("-S",)).run(lab.through(pooler), 1)
        meter, latencies = Meter(pooler.pid), []
        for _ in range(lab.seconds):
            time.sleep(1)
            started = time.perf_counter()
            pooler.stats()
            latencies.append(time.perf_counter() - started)
        return {"latency_us": statistics.median(latencies) * 1e6} | meter.per(len(latencies))


def _trials(lab: Lab) -> Iterator[Trial]:
    for workers, strategy in dict.fromkeys([(2, "auto"), (lab.size(1000), "auto"), (lab.size(1000), "herd")]):
        case = Case("GET /v1/stats", f"{workers} workers, {strategy}")
        yield trial_of(case, partial(_poll_each_second, lab, workers, strategy))


def _findings(results: Results) -> Iterator[str]:
    for case in results.samples:
        yield (
            f"{case.name}: a reply takes {results.median(case, 'latency_us') / 1000:.1f} ms, and all of the "
            f"pooler's processes use {results.median(case, 'cpu_us') / 1e6:.2%} of a CPU."
        )


EXPERIMENT = Experiment(
    summary="Polling /v1/stats once a second, with up to 1,000 one-client workers.",
    trials=_trials,
    findings=_findings,
    metric="latency_us",
)
