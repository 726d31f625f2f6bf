"""`pgherd check`."""

import click
import tomlkit

from pgherd.api.certificate import load_certificate
from pgherd.api.tokens import load_tokens
from pgherd.cli.sources import settings_arguments
from pgherd.config import Sources
from pgherd.supervisor.listeners.strategy import check_plugin
from pgherd.supervisor.secrets import check_files


@click.command("check")
@settings_arguments
@click.option("--connect", is_flag=True, help="Also log in to each backend.")
def command(sources: Sources, connect: bool) -> None:
    """Check the settings and the files that they name, and print them as TOML with secrets masked."""
    settings = sources.load()
    check_files(settings)
    load_tokens(settings.api, generated="")
    load_certificate(settings.api)
    for name, path in settings.accept.plugins.items():
        check_plugin(name, path)
    click.echo(tomlkit.dumps(settings.dump()), nl=False)
    if connect:
        from pgherd.cli.check_connect import try_backends

        try_backends(settings)
