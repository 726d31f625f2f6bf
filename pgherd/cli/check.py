"""`pgherd check`."""

import click
import tomlkit

from pgherd.cli.sources import settings_arguments
from pgherd.config import Sources


@click.command("check")
@settings_arguments
@click.option("--connect", is_flag=True, help="Also log in to each backend.")
def command(sources: Sources, connect: bool) -> None:
    """Check the settings, and print them as TOML with secrets masked."""
    settings = sources.load()
    click.echo(tomlkit.dumps(settings.dump()), nl=False)
    if connect:
        from pgherd.cli.trial import try_backends

        try_backends(settings)
