"""`pgherd resume`."""

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, database_argument, json_option, print_json
from pgherd.observe.logs import printable


@click.command("resume")
@database_argument
@api_arguments
@json_option
def command(api: ApiClient, database: str | None, as_json: bool) -> None:
    """End a pause of DATABASE, or every pause."""
    reply = api.post("/v1/resume", database=database)
    if as_json:
        print_json(reply)
        return
    still = ", ".join("all databases" if name == "*" else printable(name) for name in reply["paused"])
    click.echo(f"Still paused: {still}." if still else "Resumed.")
