"""Throughput by the number of CPUs."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Load

GROUP = "select only"
CLIENTS_PER_CPU = 8
MAX_CLIENTS = 64


@contextlib.contextmanager
def _confined(pids: list[int], cpus: int) -> Iterator[None]:
    """What these processes start from now on inherits the limit."""
    allowed = os.sched_getaffinity(0)
    try:
        for pid in pids:
            os.sched_setaffinity(pid, sorted(allowed)[:cpus])
        yield
    finally:
        for pid in pids:
            os.sched_setaffinity(pid, allowed)


def _measure(lab: Lab, name: str, cpus: int) -> Figures:
    load = Load(lab.size(min(CLIENTS_PER_CPU * len(os.sched_getaffinity(0)), MAX_CLIENTS)))
    with _confined([0] if lab.server_pid is None else [0, lab.server_pid], cpus):
        if name == "direct":
            return load.run(lab.server, lab.seconds)[1]
        with lab.pooler({"pool": {"size": load.clients}}) as pooler:
            return lab.measure(pooler, load)


def _trials(lab: Lab) -> Iterator[Trial]:
    available = len(os.sched_getaffinity(0))
    for cpus in sorted({*(2**power for power in range(available.bit_length())), available}):
        for name in ("direct", "pgherd"):
            yield trial_of(Case(GROUP, name, cpus), partial(_measure, lab, name, cpus))


def _findings(results: Results) -> Iterator[str]:
    most = max(case.size or 1 for case in results.samples)
    for name in ("direct", "pgherd"):
        gain = results.ratio(Case(GROUP, name, most), Case(GROUP, name, 1), "tps")
        yield f"{name}: {gain:.2f} times the throughput on {most} CPUs as on one."


EXPERIMENT = Experiment(
    summary="pgbench -n -S, with pgbench, pgherd and (unless --backend is given) PostgreSQL "
    "sharing 1 to all CPUs.",
    published="6.5 times on 8 cores, for PostgreSQL itself.",
    trials=_trials,
    findings=_findings,
    size_label="CPUs",
)
