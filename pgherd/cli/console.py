"""`pgherd console`."""

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, json_option, print_json


@click.command("console")
@api_arguments
@json_option
def command(api: ApiClient, as_json: bool) -> None:
    """Print a link that signs in to the console. It holds the token."""
    api.get("/v1/about")
    if as_json:
        print_json({"url": api.endpoint.url, "token": api.endpoint.token})
    else:
        click.echo(api.endpoint.console_url)
