"""`pgherd enable`."""

from typing import get_args

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, json_option, print_json
from pgherd.model import ShutoutKind


@click.command("enable")
@click.argument("kind", type=click.Choice(get_args(ShutoutKind)))
@click.argument("name")
@api_arguments
@json_option
def command(api: ApiClient, kind: str, name: str, as_json: bool) -> None:
    """Let a disabled application, user or database in again."""
    reply = api.post("/v1/enable", **{kind: name})
    if as_json:
        print_json(reply)
    else:
        click.echo(f"Enabled {kind} {name}.")
