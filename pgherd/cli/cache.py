"""`pgherd cache`: show or clear what test runs have kept."""

import asyncio
import time

import click

from pgherd.errors import PgherdError
from pgherd.testing import cache, downloads


@click.command("cache")
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
@click.option("--downloads", "with_downloads", is_flag=True, help="Clear the downloaded PostgreSQL too.")
@click.option("--backend", metavar="URL", help="Also the templates that are kept on this server.")
def command(action: str, with_downloads: bool, backend: str | None) -> None:
    """List or clear the templates that test runs have kept."""
    try:
        if action == "clear":
            in_use = sum(not entry.remove_if_unused() for entry in cache.entries())
            if with_downloads:
                downloads.remove_all()
            click.echo(
                f"Cleared {cache.templates_directory()}" + (f", but for {in_use} in use" if in_use else "")
            )
        else:
            _list()
    except OSError as error:
        raise PgherdError(f"cannot {action} the cache: {error}") from None
    if backend is not None:
        asyncio.run(_visit_server(backend, clear=action == "clear"))


def _list() -> None:
    entries = [entry for entry in cache.entries() if entry.used_at]
    click.echo(f"Templates in {cache.templates_directory()}: {len(entries) or 'none'}")
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used_at))
        click.echo(f"  {entry.directory.name}  {entry.size / 10**6:5.0f} MB  last used {used}")
    for programs in downloads.downloaded():
        click.echo(f"Downloaded: PostgreSQL {programs.parent.name}, in {programs}")


async def _visit_server(url: str, *, clear: bool) -> None:
    from pgherd.testing.administration import FAILURES, Administrator
    from pgherd.testing.kept_on_server import kept_templates, trim
    from pgherd.testing.template import address_on, backend_at

    backend = backend_at(url)
    administrator = Administrator(address_on(backend, None).url(), "pgherd cache")
    try:
        if clear:
            await trim(administrator, most=0)
        names = await kept_templates(administrator)
    except FAILURES as error:
        raise PgherdError(f"cannot use {backend.name}: {error}") from None
    finally:
        administrator.disconnect()
    click.echo("\n  ".join([f"Templates on {backend.name}: {len(names) or 'none'}", *names]))
