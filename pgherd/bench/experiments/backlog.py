"""A crowd of clients at a listen queue that is too short for it, and at one that is long enough."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Target
from pgherd.testing.programs import program

CLIENTS = 128
# A dropped client doubles its wait each time, so a few take minutes. They are cut off and counted as failed.
DEADLINE_IN_RUNS = 10


def _release_crowd(target: Target, clients: int, limit_seconds: float) -> Figures:
    """All are started first, and wait at a pipe, so that they come together."""
    command = [
        "sh",
        "-c",
        'read line; exec "$@"',
        "sh",
        program("pgbench"),
        "-n",
        "-S",
        "-C",
        "-c1",
        target.url,
    ]
    with contextlib.ExitStack() as stack:
        waiting_end, release_end = os.pipe()
        stack.callback(os.close, waiting_end)
        crowd = []
        with open(release_end, "wb"):
            for _ in range(clients):
                client = subprocess.Popen(
                    command,
                    env=target.environment(),
                    stdin=waiting_end,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                crowd.append(stack.enter_context(client))
                stack.callback(client.kill)
            start = time.monotonic()
        for client in crowd:
            with contextlib.suppress(subprocess.TimeoutExpired):
                client.wait(max(start + limit_seconds - time.monotonic(), 0))
        return {
            "seconds": time.monotonic() - start,
            "failed": sum(client.returncode != 0 for client in crowd),
        }


def _measure(lab: Lab, backlog: int) -> Figures:
    with lab.pooler(
        {"workers": {"max": 2, "clients_per_worker": 1}, "listen": {"backlog": backlog}}
    ) as pooler:
        lab.warm_up(lab.through(pooler), 2)
        figures = _release_crowd(lab.through(pooler), lab.size(CLIENTS), lab.seconds * DEADLINE_IN_RUNS)
        return figures | {"overflows": pooler.stats()["listen"]["overflows"]}


def _trials(lab: Lab) -> Iterator[Trial]:
    for backlog in (4, CLIENTS):
        yield trial_of(Case("listen.backlog", str(backlog)), partial(_measure, lab, backlog))


def _findings(results: Results) -> Iterator[str]:
    short, long = results.samples
    bound = "at least " if results.median(short, "failed") else ""
    overflows = [results.median(case, "overflows") for case in (short, long)]
    yield (
        f"A backlog of {short.name} takes {bound}{results.ratio(short, long, 'seconds'):.1f} times as long, "
        f"with {overflows[0]:,.0f} overflows against {overflows[1]:,.0f}."
    )


EXPERIMENT = Experiment(
    summary="128 separate runs of pgbench -n -S -C -c 1 at once, on 2 one-client workers.",
    published="535 overflows against none, and a quarter of the time.",
    trials=_trials,
    findings=_findings,
    metric="seconds",
)
