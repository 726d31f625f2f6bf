"""A quick application beside a slow one that would fill the pool."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import BenchError, Case, Figures, Results, Trial, trial_of
from pgherd.bench.pgbench import Target

POOL_SIZE = 10
REPORT_CLIENTS = 40
REPORT_SECONDS = 1
CHECKOUT_CLIENTS = 4
CHECKOUTS_A_SECOND = 200
HEAD_START_SECONDS = 1.5  # the reports have the whole pool by then
WORKERS = (1, 4)

TOGETHER, ALONE = "reports and checkout", "reports alone"


class Transaction(NamedTuple):
    ended_at: float
    seconds: float  # from when it was sent


def _run(target: Target, name: str, script: str, seconds: int, *options: str) -> list[Transaction]:
    named = replace(target, url=f"{target.url}{'&' if '?' in target.url else '?'}application_name={name}")
    with tempfile.TemporaryDirectory(prefix="pgherd-bench-") as logs:
        options += ("-n", f"-T{seconds}", "-f", "-", "-l", f"--log-prefix={logs}/log")
        named.run("pgbench", *options, script=script, seconds=seconds)
        lines = [line.split() for log in Path(logs).iterdir() for line in log.read_text().splitlines()]
    return [
        Transaction(int(ended) + int(ended_us) / 1e6, (int(took_us) - sum(map(int, lag_us))) / 1e6)
        for _, _, took_us, _, ended, ended_us, *lag_us in lines
    ]


def _measure(lab: Lab, target: Target, group: str) -> Figures:
    figures = {}
    with ThreadPoolExecutor() as threads:
        report = f"SELECT pg_sleep({REPORT_SECONDS})"
        clients = f"-c{lab.size(REPORT_CLIENTS)}"
        reports = threads.submit(_run, target, "reports", report, lab.seconds + 2, clients)
        time.sleep(HEAD_START_SECONDS)
        began = time.time()
        if group == TOGETHER:
            options = f"-c{lab.size(CHECKOUT_CLIENTS)}", f"-R{CHECKOUTS_A_SECOND}"
            times = [
                one.seconds * 1000 for one in _run(target, "checkout", "SELECT 1", lab.seconds, *options)
            ]
            if len(times) < 2:
                raise BenchError(f"the checkout finished next to nothing in {lab.seconds} seconds")
            p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
            figures = {"tps": len(times) / lab.seconds, "p99_ms": p99, "longest_ms": max(times)}
    busy_seconds = sum(
        max(min(one.ended_at, began + lab.seconds) - max(one.ended_at - REPORT_SECONDS, began), 0)
        for one in reports.result()
    )
    return figures | {"pool_percent": 100 * busy_seconds / (POOL_SIZE * lab.seconds)}


def _measure_pgherd(lab: Lab, workers: int, group: str) -> Figures:
    with lab.pooler({"pool": {"size": POOL_SIZE}, "workers": {"min": workers, "max": workers}}) as pooler:
        return _measure(lab, lab.through(pooler), group)


def _trials(lab: Lab) -> Iterator[Trial]:
    for group in (TOGETHER, ALONE):
        for workers in sorted({lab.size(count) for count in WORKERS}):
            name = f"pgherd, {workers} worker{'s' * (workers > 1)}"
            yield trial_of(Case(group, name), partial(_measure_pgherd, lab, workers, group))
        for name, peer in lab.peers.items():
            yield trial_of(Case(group, name), partial(_measure, lab, peer, group))


def _findings(results: Results) -> Iterator[str]:
    for case in results.groups()[TOGETHER]:
        yield (
            f"{case.name}: 99% of checkouts take at most {results.median(case, 'p99_ms'):,.1f} ms, and the "
            f"reports get {results.median(case, 'pool_percent'):.0f}% of the pool."
        )


EXPERIMENT = Experiment(
    summary=f"{CHECKOUT_CLIENTS} clients of a quick checkout join {REPORT_CLIENTS} of one-second reports, "
    f"in a pool of {POOL_SIZE}.",
    trials=_trials,
    findings=_findings,
    metric="p99_ms",
    seconds=10,
    needs_tables=False,
    takes_peers=True,
)
