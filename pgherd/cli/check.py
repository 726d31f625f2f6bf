"""`pgherd check`."""

import click
import tomlkit

from pgherd.cli.files import check_named_files
from pgherd.cli.sources import settings_arguments
from pgherd.config import Sources
from pgherd.config.backend_url import overruled_parameters


@click.command("check")
@settings_arguments
@click.option("--connect", is_flag=True, help="Also log in to each backend.")
def command(sources: Sources, connect: bool) -> None:
    """Check the settings and the files that they name, and print them as TOML with secrets masked."""
    settings = sources.load()
    check_named_files(settings)
    click.echo(tomlkit.dumps(settings.dump()), nl=False)
    for sentence in overruled_parameters(settings.all_urls()).values():
        click.echo(f"Warning: {sentence}", err=True)
    if connect:
        from pgherd.cli.check_connect import try_backends

        try_backends(settings)
