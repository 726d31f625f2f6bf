"""`pgherd status`."""

import click
from pydantic_core import to_jsonable_python

from pgherd.api.client import ApiClient
from pgherd.cli.display import Overview, duration, render_overview, terminal
from pgherd.cli.remote import api_arguments, json_option, print_json


@click.command("status")
@api_arguments
@json_option
def command(api: ApiClient, as_json: bool) -> None:
    """Show what a running pooler is doing."""
    about = api.get("/v1/about")
    overview = Overview.fetch(api)
    if as_json:
        lists = to_jsonable_python(overview)
        print_json({"version": about["version"], "pid": about["pid"]} | lists.pop("stats") | lists)
        return
    title = f"pgherd {about['version']}, pid {about['pid']}, up {duration(overview.stats.uptime)}"
    terminal().print(render_overview(title, overview))
