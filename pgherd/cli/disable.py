"""`pgherd disable`."""

from typing import get_args

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, json_option, print_json
from pgherd.model import ShutoutKind


@click.command("disable")
@click.argument("kind", type=click.Choice(get_args(ShutoutKind)))
@click.argument("name")
@click.option("--disconnect", is_flag=True, help="Also end the clients that it has.")
@api_arguments
@json_option
def command(api: ApiClient, kind: str, name: str, disconnect: bool, as_json: bool) -> None:
    """Refuse new clients of one application, user or database.

    In the name of an application, * stands for any text.
    """
    reply = api.post("/v1/disable", **{kind: name}, disconnect=disconnect)
    if as_json:
        print_json(reply)
    else:
        click.echo(f"Disabled {kind} {name}. Its clients are refused until `pgherd enable`.")
