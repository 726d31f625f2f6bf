"""`pgherd reload`."""

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, json_option, print_change


@click.command("reload")
@api_arguments
@json_option
def command(api: ApiClient, as_json: bool) -> None:
    """Have a running pooler read its settings file again.

    This undoes the changes that were not saved to the file.
    """
    print_change(api.post("/v1/reload"), as_json)
