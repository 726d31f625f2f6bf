"""`pgherd top`."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import click
from pydantic_core import to_json
from rich.console import Group, RenderableType
from rich.live import Live

from pgherd.api.client import ApiClient
from pgherd.cli.display import Overview, render_overview, render_running, render_statements, terminal
from pgherd.cli.remote import api_arguments
from pgherd.model import Client, Statement

MOST_CLIENTS = 8
MOST_STATEMENTS = 8
STATEMENTS_COMPARED = 5000


@dataclass(frozen=True)
class _Screen:
    overview: Overview
    running: list[Client]
    statements: list[Statement]

    @classmethod
    def fetch(cls, api: ApiClient) -> Self:
        clients = map(Client.model_validate, api.get("/v1/clients", sort="-state", limit=MOST_CLIENTS))
        return cls(
            Overview.fetch(api),
            [client for client in clients if client.state != "idle"],
            [*map(Statement.model_validate, api.get("/v1/statements", limit=STATEMENTS_COMPARED))],
        )

    def since(self, earlier: Self) -> Self:
        before = {(each.id, each.database, each.application_name): each for each in earlier.statements}
        busiest = []
        for each in self.statements:
            old = before.get((each.id, each.database, each.application_name))
            busiest.append(each - old if old and old.calls <= each.calls else each)  # or it has been reset
        busiest = sorted((each for each in busiest if each.calls), key=lambda each: -each.total_seconds)
        return type(self)(self.overview.since(earlier.overview), self.running, busiest[:MOST_STATEMENTS])

    def render(self, title: str) -> RenderableType:
        seconds = self.overview.stats.uptime
        parts = [render_overview(title, self.overview, seconds)]
        if self.running:
            parts += ["", render_running(self.running)]
        if self.statements:
            parts += ["", render_statements(self.statements, seconds)]
        return Group(*parts)


def _intervals(api: ApiClient, seconds: float) -> Iterator[_Screen]:
    earlier = _Screen.fetch(api)
    while True:
        time.sleep(seconds)
        later = _Screen.fetch(api)
        if later.overview.stats.uptime > earlier.overview.stats.uptime:  # otherwise it has restarted
            yield later.since(earlier)
        earlier = later


@click.command("top")
@api_arguments
@click.option("--interval", type=click.FloatRange(0.05, 3600), default=1.0, help="Seconds between readings.")
@click.option("-n", "--count", type=click.IntRange(1), help="Stop after this many.")
@click.option("--json", "as_json", is_flag=True, help="Print each interval's counters as a line of JSON.")
def command(api: ApiClient, interval: float, count: int | None, as_json: bool) -> None:
    """Watch a running pooler's rates, running clients and busiest statements, until Ctrl-C."""
    console = terminal()
    fills_screen = console.is_terminal and not as_json and count is None
    screen = Live(console=console, screen=True, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), screen if fills_screen else contextlib.nullcontext():
        for shown in itertools.islice(_intervals(api, interval), count):
            view = shown.render(f"{api.endpoint.url} at {time.strftime('%X')}")
            if as_json:
                click.echo(
                    to_json(vars(shown.overview) | {"running": shown.running, "statements": shown.statements})
                )
            elif fills_screen:
                screen.update(view, refresh=True)
            else:
                console.print(view, "")
