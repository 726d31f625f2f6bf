"""`pgherd clients`."""

from typing import Any, get_args

import click

from pgherd.api.client import ApiClient, ApiError
from pgherd.cli.display import render_clients, terminal
from pgherd.cli.remote import api_arguments, complete_database, json_option, print_json
from pgherd.model import Client, ClientState


@click.command("clients")
@click.argument("action", type=click.Choice(["list", "cancel", "disconnect"]), default="list")
@click.argument("ids", metavar="[ID]...", type=click.IntRange(1), nargs=-1)
@click.option("--database", shell_complete=complete_database, help="Only clients of this database.")
@click.option("--user", help="Only clients of this user.")
@click.option("--application", "application_name", help="Only clients with this application_name.")
@click.option("--state", type=click.Choice(get_args(ClientState)), help="Only clients in this state.")
@click.option("--pinned", flag_value=True, default=None, help="Only pinned clients.")
@click.option("--server-pid", type=click.IntRange(1), help="The client behind this PostgreSQL process.")
@click.option("--search", help="Only clients whose statement, names or address have these words.")
@api_arguments
@json_option
def command(api: ApiClient, action: str, ids: tuple[int, ...], as_json: bool, **filters: Any) -> None:
    """List clients, cancel their queries, or disconnect them.

    Choose them by ID or by the options. To cancel or disconnect, some must be chosen.
    """
    has_filters = any(value is not None for value in filters.values())
    if filters["search"] is not None and not filters["search"].strip():
        raise click.UsageError("--search needs a word")
    if ids and has_filters:
        raise click.UsageError("choose clients by ID or by options, not both")
    if action != "list" and not (ids or has_filters):
        raise click.UsageError(f"say which clients to {action}, by ID or by options")
    clients = [api.get(f"/v1/clients/{id}") for id in ids] or api.get_all("/v1/clients", **filters)

    if action != "list":
        clients = [client for client in clients if _act(api, action, client["id"])]
    if as_json:
        print_json(clients)
    elif action == "list":
        terminal().print(render_clients(map(Client.model_validate, clients)))
    else:
        done = "Cancelled any query of" if action == "cancel" else "Disconnected"
        click.echo(f"{done} {len(clients)} client{'' if len(clients) == 1 else 's'}.")


def _act(api: ApiClient, action: str, id: int) -> bool:
    """Whether the client was still there."""
    try:
        api.post(f"/v1/clients/{id}/{action}")
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True
