"""`pgherd top`."""

import contextlib
import itertools
import time
from collections.abc import Iterator

import click
from pydantic_core import to_json
from rich.live import Live

from pgherd.api.client import ApiClient
from pgherd.cli.display import Overview, render_overview, terminal
from pgherd.cli.remote import api_arguments


def _intervals(api: ApiClient, seconds: float) -> Iterator[Overview]:
    earlier = Overview.fetch(api)
    while True:
        time.sleep(seconds)
        later = Overview.fetch(api)
        if later.stats.uptime > earlier.stats.uptime:  # otherwise it has restarted
            yield later.since(earlier)
        earlier = later


@click.command("top")
@api_arguments
@click.option("--interval", type=click.FloatRange(0.05, 3600), default=1.0, help="Seconds between readings.")
@click.option("-n", "--count", type=click.IntRange(1), help="Stop after this many.")
@click.option("--json", "as_json", is_flag=True, help="Print each interval's counters as a line of JSON.")
def command(api: ApiClient, interval: float, count: int | None, as_json: bool) -> None:
    """Watch a running pooler's rates, until Ctrl-C."""
    console = terminal()
    fills_screen = console.is_terminal and not as_json and count is None
    screen = Live(console=console, screen=True, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), screen if fills_screen else contextlib.nullcontext():
        for overview in itertools.islice(_intervals(api, interval), count):
            view = render_overview(
                f"{api.endpoint.url} at {time.strftime('%X')}", overview, overview.stats.uptime
            )
            if as_json:
                click.echo(to_json(overview))
            elif fills_screen:
                screen.update(view, refresh=True)
            else:
                console.print(view, "")
