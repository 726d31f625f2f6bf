"""`pgherd check`."""

import click
import tomlkit

from pgherd.cli.sources import settings_arguments
from pgherd.config import Sources


@click.command("check")
@settings_arguments
def command(sources: Sources) -> None:
    """Check the settings, and print them as TOML with secrets masked."""
    click.echo(tomlkit.dumps(sources.load().dump()), nl=False)
