"""A fixed number of workers against one that follows the load."""

from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Load
from pgherd.bench.pooler import Sections
from pgherd.bench.usage import family, proportional_kb


def _measure(lab: Lab, accept: str, spare: str) -> Figures:
    sections: Sections = {
        "workers": {"max": lab.size(900), "clients_per_worker": 1},
        "accept": {"strategy": accept},
        "spare": {"strategy": spare},
    }
    with lab.pooler(sections) as pooler:
        return lab.measure(pooler, Load(lab.size(10), ("-S", "-C"))) | {
            "workers": pooler.stats()["workers"]["total"],
            "memory_mb": sum(map(proportional_kb, family(pooler.pid))) / 1024,
        }


def _trials(lab: Lab) -> Iterator[Trial]:
    for accept in ("herd", "auto"):
        for spare in ("static", "gentle"):
            yield trial_of(Case(f"accept by {accept}", spare), partial(_measure, lab, accept, spare))


def _findings(results: Results) -> Iterator[str]:
    for group, (static, dynamic) in results.groups().items():
        yield (
            f"{group}: {dynamic.name} gives {results.ratio(dynamic, static, 'tps'):.2f} times the "
            f"throughput of static, in {results.ratio(dynamic, static, 'memory_mb'):.0%} of the memory."
        )


EXPERIMENT = Experiment(
    summary="Static against dynamic spares, with up to 900 one-client workers: pgbench -n -S -C -c 10.",
    published="dynamic process management gave nearly 5 times the throughput (Pgpool-II 4.4).",
    trials=_trials,
    findings=_findings,
)
