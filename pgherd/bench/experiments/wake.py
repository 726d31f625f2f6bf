"""Giving a free server connection or accept token to the next waiter, against offering it to all of them."""

from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Figures, Results, Trial, ratio, trial_of
from pgherd.bench.pgbench import Load
from pgherd.bench.pooler import Sections

WORKERS = 1000
POOL_SIZE = 4
# Clients start together; a think time that varies keeps them from arriving in step for the whole run.
THINKING_CLIENT = r"""\set aid random(1, 100000)
\set think random(100, 300)
\sleep :think ms
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
"""


def _measure(lab: Lab, section: str, wake: str) -> Figures:
    workers = lab.size(WORKERS)
    sections: Sections = {
        "workers": {"max": workers, "clients_per_worker": 1},
        "pool": {"size": POOL_SIZE, "wake": wake if section == "pool" else "one"},
        "accept": {"strategy": "serial", "wake": wake if section == "accept" else "one"},
    }
    load = Load(workers, ("-C",) if section == "accept" else (), THINKING_CLIENT)
    with lab.pooler(sections) as pooler:
        figures = lab.measure(pooler, load)
        stats = pooler.stats()
    counters = stats["accept" if section == "accept" else "servers"]
    return figures | {
        name: ratio(counters[name], stats["transactions"]) for name in ("wakeups", "empty_wakeups")
    }


def _trials(lab: Lab) -> Iterator[Trial]:
    for section in ("pool", "accept"):
        for wake in ("one", "all"):
            yield trial_of(Case(f"{section}.wake", wake), partial(_measure, lab, section, wake))


def _findings(results: Results) -> Iterator[str]:
    for group, (one, every) in results.groups().items():
        yield (
            f"{group}: all gives {results.ratio(every, one, 'tps'):.2f} times the throughput of one, "
            f"for {results.ratio(every, one, 'cpu_us'):.2f} times the CPU a transaction."
        )


EXPERIMENT = Experiment(
    summary="Waking one waiter or all: 1,000 one-client workers, 200 ms of think time, a pool of 4. "
    "For accept.wake, clients reconnect each time, under serial.",
    published="waking all of a lock's waiters gave 1.89 times the throughput on 64 hardware threads "
    "(Jignesh Shah, 2009).",
    trials=_trials,
    findings=_findings,
)
