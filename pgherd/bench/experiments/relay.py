"""A direct connection, pgherd and any other pooler, on the same server."""

from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import BenchError, Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Load, Target

OWN_NAMES = ("direct", "pgherd")


def _workloads(lab: Lab) -> dict[str, Load]:
    clients = lab.size(16)
    return {
        "one client": Load(1),
        "simple queries": Load(clients),
        "extended queries": Load(clients, ("-S", "-Mextended")),
        "prepared statements": Load(clients, ("-S", "-Mprepared")),
        "new connections": Load(clients, ("-S", "-C")),
        "large results": Load(lab.size(4), (), "SELECT * FROM pgbench_accounts LIMIT 10000"),
    }


def _measure_pgherd(lab: Lab, load: Load) -> Figures:
    with lab.pooler({}) as pooler:
        return lab.measure(pooler, load)


def _measure_other(lab: Lab, target: Target, load: Load) -> Figures:
    lab.warm_up(target, load.clients)
    try:
        return load.run(target, lab.seconds)[1]
    except BenchError:
        # Many poolers cannot keep prepared statements in transaction mode.
        if "-Mprepared" in load.options and target != lab.server:
            return {"tps": 0, "failed": load.clients}
        raise


def _trials(lab: Lab) -> Iterator[Trial]:
    for group, load in _workloads(lab).items():
        yield trial_of(Case(group, "direct"), partial(_measure_other, lab, lab.server, load))
        yield trial_of(Case(group, "pgherd"), partial(_measure_pgherd, lab, load))
        for name, peer in lab.peers.items():
            yield trial_of(Case(group, name), partial(_measure_other, lab, peer, load))


def _findings(results: Results) -> Iterator[str]:
    for group, cases in results.groups().items():
        pgherd = Case(group, "pgherd")
        others = [case for case in cases if case != pgherd and results.median(case, "tps") > 0]
        ratios = ", ".join(f"{results.ratio(pgherd, case, 'tps'):.2f} times {case.name}" for case in others)
        yield f"{group}: pgherd gives {ratios}."


EXPERIMENT = Experiment(
    summary="Read-only pgbench workloads, directly and through each pooler.",
    trials=_trials,
    findings=_findings,
    takes_peers=True,
)
