"""`pgherd pause`."""

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, database_argument, json_option, print_json


@click.command("pause")
@database_argument
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), help="Seconds; by default pool.pause_timeout."
)
@api_arguments
@json_option
def command(api: ApiClient, database: str | None, timeout: float | None, as_json: bool) -> None:
    """Let transactions finish, hold new ones, and close the server connections.

    Returns when all is quiet. Without DATABASE, pauses every database.
    """
    reply = api.post("/v1/pause", database=database, timeout=timeout)
    if as_json:
        print_json(reply)
    else:
        click.echo(f"Paused {database or 'all databases'}. Clients wait until `pgherd resume`.")
