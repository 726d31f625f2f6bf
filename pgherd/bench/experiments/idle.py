"""What waiting workers add to a connection that carries nothing."""

import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import BenchError, Case, Figures, Results, Trial
from pgherd.bench.usage import Meter

WORKER_COUNTS = (1, 4, 16, 64, 256)
BASELINE = "blocking accept()"
IDLE_PAUSE_SECONDS = 0.002  # long enough for a whole herd to go back to sleep
SATURATING_CLIENTS_PER_CPU = 4
PATIENCE_SECONDS = 60


@contextlib.contextmanager
def _helper(module: str, *arguments: object) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """The process, and the first line that it prints."""
    command = [sys.executable, "-m", f"pgherd.bench.{module}", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        if not (line := process.stdout.readline()):
            raise BenchError(f"{module} did not start")
        yield process, line


def _knock(server_pid: int, port: int, seconds: int, clients: int, pause: float) -> Figures:
    with contextlib.ExitStack() as stack:
        knockers = [stack.enter_context(_helper("knock", port, seconds, pause))[0] for _ in range(clients)]
        for knocker in knockers:
            stack.callback(knocker.kill)
        meter = Meter(server_pid)
        for knocker in knockers:
            assert knocker.stdin is not None
            knocker.stdin.close()
        reports = []
        for knocker in knockers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                knocker.wait(seconds + PATIENCE_SECONDS)
            if knocker.returncode != 0 or knocker.stdout is None:
                raise BenchError("a connection failed, or was not closed")
            reports.append(knocker.stdout.read().split())
    connections = sum(int(count) for count, _ in reports)
    latency = {"latency_us": statistics.median(float(median) for _, median in reports)}
    return latency | meter.per(connections) | ({} if pause else {"connections_per_s": connections / seconds})


@contextlib.contextmanager
def _server(lab: Lab, name: str, workers: int) -> Iterator[tuple[int, int]]:
    """Its process id and its port."""
    if name == BASELINE:
        with _helper("blocking_server", workers) as (process, port):
            yield process.pid, int(port)
        return
    with lab.pooler(
        {"workers": {"max": workers, "clients_per_worker": 1}, "accept": {"strategy": name}}
    ) as pooler:
        yield pooler.pid, pooler.port


def _measure(lab: Lab, name: str, workers: int) -> dict[Case, Figures]:
    crowd = lab.size(SATURATING_CLIENTS_PER_CPU * len(os.sched_getaffinity(0)))
    with _server(lab, name, workers) as (pid, port):
        return {
            Case("idle", name, workers): _knock(pid, port, lab.seconds, 1, IDLE_PAUSE_SECONDS),
            Case("saturated", name, workers): _knock(pid, port, lab.seconds, crowd, 0),
        }


def _trials(lab: Lab) -> Iterator[Trial]:
    for workers in dict.fromkeys(map(lab.size, WORKER_COUNTS)):
        for name in (BASELINE, "herd", "auto"):
            yield Trial(f"{name}, {workers} workers", partial(_measure, lab, name, workers))


def _findings(results: Results) -> Iterator[str]:
    for group, cases in results.groups().items():
        for name in dict.fromkeys(case.name for case in cases):
            curve = [case for case in cases if case.name == name]
            costs = [results.median(case, "cpu_us") for case in curve]
            added_us = results.median(curve[-1], "latency_us") - results.median(curve[0], "latency_us")
            yield (
                f"{group}, {name}: from {curve[0].size} to {curve[-1].size} workers, latency moves by "
                f"{added_us:+.0f} µs, and CPU a connection varies by {max(costs) / min(costs) - 1:.0%}."
            )


EXPERIMENT = Experiment(
    summary="Accept and close, with 1 to 256 one-client workers waiting: one connection every 2 ms (idle), "
    "and as many as the machine can make (saturated).",
    published="256 blocked waiters added 26 µs, and a herd formed only when the system was idle (2009).",
    trials=_trials,
    findings=_findings,
    metric="cpu_us",
    size_label="workers",
    seconds=1,
    needs_tables=False,
)
