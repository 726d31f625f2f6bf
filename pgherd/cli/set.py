"""`pgherd set`."""

import sys
from typing import Any, Literal, get_args, get_origin

import click

from pgherd.api.client import ApiClient
from pgherd.cli.remote import api_arguments, json_option, print_change
from pgherd.config.base import alternatives
from pgherd.config.keys import (
    KeyPath,
    changes_over_rest,
    follow,
    format_key,
    holds_urls,
    is_secret,
    known_keys,
    nest,
    parse_key,
)
from pgherd.config.sources import holds_secret, parse_value
from pgherd.errors import SettingsError


def _complete_key(_context: click.Context, _parameter: click.Parameter, prefix: str) -> list[str]:
    keys = (format_key(path) for path in known_keys() if changes_over_rest(path))
    return [key for key in keys if key.startswith(prefix)]


def _complete_assignment(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    key, equals, start = prefix.partition("=")
    if not equals:
        return [f"{key}=" for key in _complete_key(context, parameter, prefix)]
    kinds = alternatives(follow(key.split("."))[1])
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    return [f"{key}={choice}" for choice in choices if choice.startswith(start)]


def _path(key: str) -> KeyPath:
    try:
        return parse_key(key)
    except ValueError as error:
        raise SettingsError.at(key, str(error)) from None


def _parse(assignment: str) -> tuple[KeyPath, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise SettingsError.at("", "expects KEY=VALUE, such as pool.size=10")
    path = _path(key)
    if text == "-" and (is_secret(path) or holds_urls(path)):
        text = (
            click.prompt(key, hide_input=True) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
        )
    elif holds_secret(path, parse_value(path, text)):
        click.echo(
            f"pgherd: a command line shows in the process list; {key}=- reads standard input", err=True
        )
    return path, parse_value(path, text)


def _combine(first: Any, second: Any) -> Any:
    """Unlike a merge patch, this keeps None, which is for the pooler to act on."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {name: _combine(first.get(name), value) for name, value in second.items()}


@click.command("set")
@click.argument("assignments", metavar="KEY=VALUE...", nargs=-1, shell_complete=_complete_assignment)
@click.option(
    "--unset", metavar="KEY", multiple=True, shell_complete=_complete_key, help="Return to the default."
)
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("--persist", is_flag=True, help="Also save to the settings file; a reload undoes all else.")
@api_arguments
@json_option
def command(
    api: ApiClient,
    assignments: tuple[str, ...],
    unset: tuple[str, ...],
    dry_run: bool,
    persist: bool,
    as_json: bool,
) -> None:
    """Change settings of a running pooler: all of them, or none."""
    if not assignments and not unset:
        raise click.UsageError("expects KEY=VALUE, such as pool.size=10")
    patch: dict[str, Any] = {}
    for path, value in [*((_path(key), None) for key in unset), *map(_parse, assignments)]:
        patch = _combine(patch, nest(path, value))
    print_change(api.patch("/v1/config", patch, dry_run=dry_run, persist=persist), as_json)
