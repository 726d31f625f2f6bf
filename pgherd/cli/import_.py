"""`pgherd import`."""

from pathlib import Path

import click
import tomlkit

from pgherd.importers import TRANSLATORS, import_file


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--format", "kind", type=click.Choice(list(TRANSLATORS)), help="By default, told from the file."
)
def command(file: Path, kind: str | None) -> None:
    """Print pgbouncer.ini or pgpool.conf as pgherd's TOML, passwords included.

    Each setting that has no equivalent is listed on standard error.
    """
    translation = import_file(file, kind)
    click.echo(tomlkit.dumps(translation.data), nl=False)
    for note in translation.notes:
        click.echo("".join(letter if letter.isprintable() else "?" for letter in note), err=True)
