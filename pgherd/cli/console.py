"""`pgherd console`."""

from urllib.parse import quote

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, json_option, print_json


@click.command("console")
@api_arguments
@json_option
def command(api: ApiClient, as_json: bool) -> None:
    """Print a link that signs in to the console. It holds the token."""
    api.get("/v1/about")
    url, token = api.endpoint.url, api.endpoint.token
    if as_json:
        print_json({"url": url, "token": token})
    else:
        click.echo(f"{url}/#token={quote(token, safe='')}")
