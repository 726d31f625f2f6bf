"""Results as tables, and as JSON."""

import contextlib
import os
import platform
from pathlib import Path
from typing import Any

from pgherd.base.version import __version__
from pgherd.bench.experiment import Experiment
from pgherd.bench.lab import Lab
from pgherd.bench.model import METRICS, Case, Results

FORMAT_VERSION = 1


def format_number(value: float) -> str:
    if value >= 100 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def describe_machine(lab: Lab) -> dict[str, Any]:
    model = platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        model = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return {
        "cpu": model,
        "cpus": len(os.sched_getaffinity(0)),
        "linux": platform.release(),
        "postgresql": lab.version.split()[0],
        "pgherd": __version__,
    }


def _cell(results: Results, case: Case, metric: str, experiment: Experiment) -> str:
    if metric not in results.samples[case]:
        return "-"
    text = format_number(results.median(case, metric))
    if metric == experiment.metric and len(results.samples[case][metric]) > 1:
        text += f" ±{results.spread(case, metric):.0%}"
    return text


def _table(results: Results, cases: list[Case], experiment: Experiment) -> str:
    metrics = [metric for metric in METRICS if any(metric in results.samples[case] for case in cases)]
    sizes = [experiment.size_label] if experiment.size_label else []
    rows = [[cases[0].group, *sizes, *(METRICS[metric] for metric in metrics)]]
    names = [case.name for case in cases]
    for case in sorted(cases, key=lambda case: names.index(case.name)):
        cells = (_cell(results, case, metric, experiment) for metric in metrics)
        rows.append([case.name, *(str(case.size) for _ in sizes), *cells])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |" for name, *cells in rows
    )


def as_text(experiment: Experiment, results: Results, machine: dict[str, Any], rounds: int) -> str:
    """The tables are Markdown, to be pasted anywhere."""
    method = (
        "{cpus} CPUs ({cpu}), Linux {linux}, PostgreSQL {postgresql}, pgherd {pgherd}. ".format(**machine)
        + f"Medians of {rounds} interleaved round{'s' * (rounds != 1)}; ± is half their range."
    )
    tables = [_table(results, cases, experiment) for cases in results.groups().values()]
    findings = list(experiment.findings(results))
    if experiment.published:
        findings.append(f"Published: {experiment.published}")
    return "\n\n".join([f"{experiment.summary}\n{method}", *tables, "\n".join(findings)])


def as_json(
    name: str, results: Results, machine: dict[str, Any], seconds: int, rounds: int
) -> dict[str, Any]:
    cases = [
        case._asdict()
        | {"medians": {metric: results.median(case, metric) for metric in samples}, "samples": samples}
        for case, samples in results.samples.items()
    ]
    return {
        "format": FORMAT_VERSION,
        "experiment": name,
        "machine": machine,
        "seconds": seconds,
        "rounds": rounds,
        "cases": cases,
    }
