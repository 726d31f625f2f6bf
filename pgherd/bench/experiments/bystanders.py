"""What a transaction costs beside many idle clients, and beside many pools."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Load
from pgherd.bench.pooler import Sections
from pgherd.bench.raw_client import log_in

IDLE_CLIENTS = (100, 1000, 10000)
POOLS = (1, 50, 500)
SERVER_CONNECTIONS = 60  # for all pools together, within PostgreSQL's default max_connections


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
            log_in(("127.0.0.1", pooler.port), lab.user, database, held)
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
