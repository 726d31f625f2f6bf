"""`pgherd reconnect`."""

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, database_argument, json_option, print_json


@click.command("reconnect")
@database_argument
@api_arguments
@json_option
def command(api: ApiClient, database: str | None, as_json: bool) -> None:
    """Replace the server connections of DATABASE, or all, each as soon as no client holds it."""
    reply = api.post("/v1/reconnect", database=database)
    if as_json:
        print_json(reply)
    else:
        click.echo(f"The server connections of {database or 'all databases'} are being replaced.")
