"""`pgherd bench`."""

import contextlib
import json
import os
import resource
import signal
import sys
from pathlib import Path

import click
from rich.console import Console

from pgherd.bench import chart, report
from pgherd.bench.experiments import EXPERIMENTS, relay
from pgherd.bench.lab import open_lab
from pgherd.bench.model import BenchError
from pgherd.bench.pgbench import Target
from pgherd.bench.runner import run_rounds
from pgherd.config.validation import validate
from pgherd.testing.programs import PostgresError

URL_SCHEMES = ("postgresql://", "postgres://")
STANDARD_OUTPUT = Path("-")


def _check_output(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Before the run, which takes minutes."""
    if path is None or (path == STANDARD_OUTPUT and option.name == "json_file"):
        return path
    if option.name == "plot" and path.suffix.lower() != ".svg":
        raise click.BadParameter("charts are SVG: give a name that ends in .svg")
    if not (path.parent.is_dir() and (path.exists() or os.access(path.parent, os.W_OK))):
        raise click.BadParameter(f"cannot write in {path.parent}")
    return path


def _parse_peers(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, Target]:
    peers: dict[str, Target] = {}
    for text in given:
        name, url = (
            (f"peer {len(peers) + 1}", text) if text.startswith(URL_SCHEMES) else text.partition("=")[::2]
        )
        if not name or not url.startswith(URL_SCHEMES):
            raise click.BadParameter("must be NAME=postgresql://USER@HOST:PORT/DATABASE")
        if name in peers or name in relay.OWN_NAMES:
            raise click.BadParameter(f"the name {name} is taken")
        peers[name] = Target.of(url)
    return peers


_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path)
_EPILOG = "Experiments:\n\n" + "\n\n".join(f"{name}: {each.summary}" for name, each in EXPERIMENTS.items())


@click.command("bench", epilog=_EPILOG)
@click.argument("name", metavar="NAME", type=click.Choice(list(EXPERIMENTS), case_sensitive=False))
@click.option(
    "--backend",
    metavar="URL",
    help="Use this server and database, not a throwaway one. pgbench's tables are only read if they exist; "
    "otherwise they are made, and dropped again.",
)
@click.option(
    "--seconds",
    type=click.IntRange(1, 3600),
    help="The length of each run.  [default: 3; idle: 1; fairness: 10]",
)
@click.option(
    "--rounds", type=click.IntRange(1, 1000), default=3, show_default=True, help="Runs of each case."
)
@click.option("--max-size", type=click.IntRange(2), help="Use no more workers or clients than this.")
@click.option(
    "--peer",
    "peers",
    metavar="NAME=URL",
    multiple=True,
    callback=_parse_peers,
    help="For relay and fairness: another pooler in front of --backend. May be repeated.",
)
@click.option(
    "--json",
    "json_file",
    metavar="[FILE]",
    type=_OUTPUT_FILE,
    is_flag=False,
    flag_value="-",
    callback=_check_output,
    help="Save every sample as JSON; with no FILE, print that in place of the tables.",
)
@click.option(
    "--plot", metavar="FILE", type=_OUTPUT_FILE, callback=_check_output, help="Save a chart, as SVG."
)
def command(
    name: str,
    backend: str | None,
    seconds: int | None,
    rounds: int,
    max_size: int | None,
    peers: dict[str, Target],
    json_file: Path | None,
    plot: Path | None,
) -> None:
    """Run an experiment on this machine, which should be otherwise idle."""
    if peers and (not EXPERIMENTS[name].takes_peers or backend is None):
        raise click.UsageError(
            "--peer is for relay and fairness, and needs --backend: the server that the peer is in front of"
        )
    if backend is not None:
        validate({"backends": [backend]})
    experiment = EXPERIMENTS[name]
    seconds = seconds or experiment.seconds
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that all is cleaned up
    with contextlib.suppress(ValueError, OSError):  # for pgbench's thousand clients
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    try:
        with open_lab(
            backend,
            tables=experiment.needs_tables,
            seconds=seconds,
            max_size=max_size,
            peers=peers,
            server_settings=experiment.server_settings,
        ) as lab:
            machine = report.describe_machine(lab)
            results = run_rounds(list(experiment.trials(lab)), rounds, Console(stderr=True, highlight=False))
    except PostgresError as error:
        raise BenchError(str(error)) from None

    document = json.dumps(report.as_json(name, results, machine, seconds, rounds), indent=1)
    click.echo(
        document if json_file == STANDARD_OUTPUT else report.as_text(experiment, results, machine, rounds)
    )
    try:
        if json_file not in (None, STANDARD_OUTPUT):
            json_file.write_text(f"{document}\n", encoding="utf-8")
        if plot is not None:
            plot.write_text(chart.as_svg(experiment, results), encoding="utf-8")
    except OSError as error:
        raise BenchError(f"cannot write {error.filename}: {error.strerror}") from None
