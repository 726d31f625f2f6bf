"""Running an experiment's trials in interleaved rounds, so that a slow spell touches them all."""

from collections.abc import Sequence

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from pgherd.bench.model import BenchError, Results, Trial


def run_rounds(trials: Sequence[Trial], rounds: int, console: Console) -> Results:
    results = Results()
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}"))
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("", total=rounds * len(trials))
        for number in range(1, rounds + 1):
            for trial in trials:
                title = escape(f"round {number} of {rounds}: {trial.title}")
                progress.update(task, description=title, refresh=True)
                if not console.is_terminal:
                    console.print(title)
                try:
                    measured = trial.run()
                except BenchError as error:
                    raise BenchError(f"{trial.title}: {error}") from None
                for case, figures in measured.items():
                    results.add(case, figures)
                progress.advance(task)
    return results
