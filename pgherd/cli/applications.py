"""`pgherd applications`."""

import click

from pgherd.api.client import ApiClient
from pgherd.cli.display import render_applications, terminal
from pgherd.cli.remote import api_arguments, json_option, print_json
from pgherd.model import Application
from pgherd.observe.logs import printable


@click.command("applications")
@api_arguments
@json_option
def command(api: ApiClient, as_json: bool) -> None:
    """Show which applications use the server connections, and which wait."""
    applications = api.get_all("/v1/applications")
    if as_json:
        print_json(applications)
        return
    terminal().print(render_applications(map(Application.model_validate, applications)))
    for shutout in api.get("/v1/disabled"):
        click.echo(printable(f"Disabled: {shutout['kind']} {shutout['name']}"))
