"""The options by which a command chooses its throwaway PostgreSQL."""

import click

from pgherd.testing.programs import OLDEST_MAJOR

version_option = click.option(
    "--postgres-version",
    type=click.IntRange(OLDEST_MAJOR, 99),
    metavar="MAJOR",
    help="PostgreSQL's major version.  [default: whichever is installed]",
)
download_option = click.option(
    "--download", is_flag=True, help="Download PostgreSQL from conda-forge if it is not installed."
)
