"""The `pgherd` command. Each subcommand is a module here that defines `command`, loaded only when used."""

from __future__ import annotations

import importlib
import keyword
from typing import Any

import click

from pgherd.errors import PgherdError, SettingsError

EXIT_FAILURE = 1
EXIT_BAD_SETTINGS = 2

COMMANDS = [
    *("run", "check", "demo", "exec", "cache", "import", "upgrade", "bench"),
    *("status", "top", "console", "clients", "set", "reload", "pause", "resume", "reconnect"),
    *("statements", "events"),
    *("applications", "disable", "enable"),
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PgherdError as error:
            for line in str(error).splitlines():
                click.echo(f"pgherd: {line}", err=True)
            ctx.exit(EXIT_BAD_SETTINGS if isinstance(error, SettingsError) else EXIT_FAILURE)


@click.group("pgherd", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pgherd", message="pgherd %(version)s")
def main() -> None:
    """A PostgreSQL connection pooler."""
