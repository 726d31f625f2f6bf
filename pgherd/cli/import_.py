"""`pgherd import`."""

from collections import Counter
from itertools import groupby
from pathlib import Path

import click

from pgherd.errors import SettingsError
from pgherd.importers import TRANSLATORS, import_file
from pgherd.importers.notes import HEADINGS, Weight


def _say(line: str) -> None:
    click.echo("".join(letter if letter.isprintable() else "?" for letter in line), err=True)


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--format", "kind", type=click.Choice(list(TRANSLATORS)), help="By default, told from the file."
)
def command(file: Path, kind: str | None) -> None:
    """Print pgbouncer.ini or pgpool.conf as pgherd's TOML, passwords included.

    Standard error lists what changes, then what is left out, then every problem. The exit status is 0 only
    if the result has been loaded, with the files that it names.
    """
    translation = import_file(file, kind)
    if translation.is_whole:
        click.echo(translation.toml(), nl=False)
    for heading, notes in groupby(translation.notes, lambda note: HEADINGS[note.weight]):
        _say(f"{heading}:")
        for note in notes:
            _say(f"  {note.text}")
    if translation.problems:
        printed = (
            "the settings are printed, but cannot be used yet"
            if translation.is_whole
            else "nothing is printed"
        )
        _say(f"Not done: {printed}. Mend these:")
        raise SettingsError(translation.problems)
    counts = Counter(note.weight for note in translation.notes)
    changes = counts[Weight.GRAVE] + counts[Weight.CHANGE]
    _say(f"Done: the result loads. Changes of behaviour: {changes}. To do: {counts[Weight.TO_DO]}.")
