"""Every accept strategy, with far more workers than clients, and with as many."""

from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Figures, Results, Trial, ratio, trial_of
from pgherd.bench.pgbench import Load
from pgherd.bench.pooler import Sections
from pgherd.config.accept import ACCEPT_STRATEGIES

STRATEGIES = sorted(ACCEPT_STRATEGIES, key=lambda name: name == "auto")
CLIENTS = 32
POOL_SIZE = 40


def _measure(lab: Lab, workers: int, strategy: str) -> Figures:
    sections: Sections = {
        "workers": {"max": workers, "clients_per_worker": 1},
        "accept": {"strategy": strategy},
        "pool": {"size": POOL_SIZE},
    }
    with lab.pooler(sections) as pooler:
        figures = lab.measure(pooler, Load(lab.size(CLIENTS), ("-S", "-C")))
        accept = pooler.stats()["accept"]
    return figures | {"wakeups": ratio(accept["wakeups"], accept["accepted"])}


def _trials(lab: Lab) -> Iterator[Trial]:
    for workers in dict.fromkeys((lab.size(400), lab.size(CLIENTS))):
        for strategy in STRATEGIES:
            yield trial_of(Case(f"{workers} workers", strategy), partial(_measure, lab, workers, strategy))


def _findings(results: Results) -> Iterator[str]:
    for group, cases in results.groups().items():
        auto = Case(group, "auto")
        best = max((case for case in cases if case != auto), key=lambda case: results.median(case, "tps"))
        yield (
            f"{group}: auto gives {results.ratio(auto, Case(group, 'herd'), 'tps'):.2f} times herd, "
            f"and {results.ratio(auto, best, 'tps'):.2f} times the best of the others ({best.name})."
        )


EXPERIMENT = Experiment(
    summary="Each accept strategy, on one-client workers: pgbench -n -S -C -c 32.",
    published="serialising accept gave 2.8 times the throughput at 400 workers, and nothing at 32 "
    "(Tatsuo Ishii, 2015).",
    trials=_trials,
    findings=_findings,
)
