"""What the commands that talk to a running pooler share: finding it, and showing its replies."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pgherd.api.client import ApiClient, ApiError
from pgherd.errors import PgherdError, SettingsError
from pgherd.observe.logs import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print the reply as JSON.")


def api_arguments(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command --api and --token-file. It gets a client as `api`."""

    @click.option("--api", "address", metavar="URL", help="The API's URL or port, if it is not found.")
    @click.option(
        "--token-file", type=click.Path(dir_okay=False, path_type=Path), help="A file that holds the token."
    )
    @functools.wraps(function)
    def with_api(address: str | None, token_file: Path | None, **options: Any) -> None:
        try:
            with ApiClient.discover(address, token_file) as api:
                function(api=api, **options)
        except ApiError as error:
            message = "\n".join(map(printable, str(error).split("\n")))
            raise (SettingsError.at("", message) if error.status == 422 else PgherdError(message)) from None

    return with_api


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_change(outcome: dict[str, Any], as_json: bool) -> None:
    """Show what a change of settings did."""
    if as_json:
        print_json(outcome)
        return
    for difference in outcome["differences"]:
        old, new = (
            "unset" if difference[side] is None else json.dumps(difference[side]) for side in ("old", "new")
        )
        click.echo(f"{difference['key']}: {old} -> {new}")
    if outcome["dry_run"]:
        click.echo("This was a dry run: nothing has changed.")
    elif outcome["persisted"]:
        click.echo("Saved to the settings file.")
    elif not outcome["differences"]:
        click.echo("No setting differs.")
    for warning in outcome["warnings"]:
        click.echo(f"pgherd: {printable(warning)}", err=True)


def complete_database(context: click.Context, _parameter: click.Parameter, prefix: str) -> list[str]:
    try:
        with ApiClient.discover(context.params.get("address"), context.params.get("token_file")) as api:
            names = {pool["database"] for pool in api.get("/v1/pools")} | set(
                api.get("/v1/config")["databases"]
            )
    except ApiError:
        return []
    return sorted(name for name in names if name.startswith(prefix) and name.isprintable())


database_argument = click.argument("database", required=False, shell_complete=complete_database)
