"""`pgherd statements`."""

from typing import Any

import click

from pgherd.api.client import ApiClient
from pgherd.cli.display import render_statements, terminal
from pgherd.cli.remote import api_arguments, complete_database, json_option, print_json
from pgherd.model import Statement

_ORDERS = {
    "time": "total_seconds",
    "wait": "wait_seconds",
    "mean": "mean_seconds",
    "p99": "p99_seconds",
    **{name: name for name in ("calls", "errors", "rows")},
}


@click.command("statements")
@click.option("--database", shell_complete=complete_database, help="Only those of this database.")
@click.option("--application", "application_name", help="Only those of this application_name.")
@click.option("--search", help="Only those that have these words.")
@click.option(
    "--sort", type=click.Choice(list(_ORDERS), case_sensitive=False), default="time", help="Greatest first."
)
@click.option("-n", "--limit", type=click.IntRange(1, 5000), default=25, help="Show this many.")
@click.option("--reset", is_flag=True, help="Forget the statistics of all statements.")
@api_arguments
@json_option
def command(api: ApiClient, sort: str, limit: int, reset: bool, as_json: bool, **filters: Any) -> None:
    """Show the statements that have taken the most time."""
    if reset and any(value is not None for value in filters.values()):
        raise click.UsageError("--reset is for all statements, and takes no filter")
    reply = (
        api.delete("/v1/statements")
        if reset
        else api.get("/v1/statements", sort=f"-{_ORDERS[sort]}", limit=limit, **filters)
    )
    if as_json:
        print_json(reply)
    elif reset:
        click.echo("The statistics of statements are reset.")
    else:
        terminal().print(render_statements(map(Statement.model_validate, reply)))
