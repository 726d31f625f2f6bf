"""`pgherd exec`: run a command with a fresh database behind a pooler."""

import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence

import click

from pgherd.cli.throwaway import download_option, version_option
from pgherd.testing.command.migrations import Migrations
from pgherd.testing.command.runner import Interrupted, Runner
from pgherd.testing.environment import leads_elsewhere
from pgherd.testing.kept_on_disk import new_server, starting
from pgherd.testing.postgres import Postgres


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--sql", multiple=True, metavar="PATH", help="Run a file, a directory or a pattern of SQL first."
)
@click.option(
    "--setup", multiple=True, metavar="COMMAND", help="Then run this in a shell, as the migrations."
)
@click.option(
    "--cache-key",
    "key_patterns",
    multiple=True,
    metavar="PATH",
    help="Keep the migrated database between runs, for as long as these files stay the same.",
)
@click.option("--no-cache", is_flag=True, help="Use nothing from earlier runs, and keep nothing.")
@click.option(
    "--mode",
    type=click.Choice(["session", "transaction", "statement"], case_sensitive=False),
    help="The pool's mode.  [default: transaction]",
)
@click.option(
    "--shuffle/--no-shuffle",
    default=None,
    help="Give each transaction another server connection.  [default: on, except in session mode]",
)
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any setting of the pooler.")
@click.option("--backend", metavar="URL", help="Create the databases on this server, not a throwaway one.")
@version_option
@download_option
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...", type=click.UNPROCESSED)
def command(
    sql: Sequence[str],
    setup: Sequence[str],
    key_patterns: Sequence[str],
    no_cache: bool,
    mode: str | None,
    shuffle: bool | None,
    assignments: Sequence[str],
    backend: str | None,
    postgres_version: int | None,
    download: bool,
    words: Sequence[str],
) -> None:
    """Run a command with a fresh database behind a pooler.

    DATABASE_URL and the PG variables lead to it. PGHERD_API_URL and PGHERD_API_TOKEN lead to an API that
    gives more databases, injects faults and captures queries. The exit status is the command's.
    """
    if backend is not None and not backend.strip():
        raise click.UsageError("--backend is empty: give it a URL")
    if backend and postgres_version:
        raise click.UsageError("--postgres-version is for a throwaway server, so it excludes --backend")
    warnings.formatwarning = lambda message, *_: f"{message}\n"
    if download:
        os.environ["PGHERD_POSTGRES_DOWNLOAD"] = "1"  # for psql too, and for a pytest that the command runs
    pool = {"mode": mode, "shuffle": shuffle}
    chosen = [f"pool.{key}={value}" for key, value in pool.items() if value is not None]
    migrations = Migrations(sql, setup, key_patterns)
    server = backend or new_server(postgres_version)

    runner = Runner()
    try:
        status = _execute(words, server, migrations, [*assignments, *chosen], runner, uses_cache=not no_cache)
    except Interrupted as interruption:
        status = interruption.status
    if status == 128 + signal.SIGINT and signal.SIGINT in runner.received:
        # A shell goes on with its script or loop unless the command has died of the signal itself.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(status)


def _execute(
    words: Sequence[str],
    server: Postgres | str,
    migrations: Migrations,
    assignments: Sequence[str],
    runner: Runner,
    *,
    uses_cache: bool,
) -> int:
    """`server` is a throwaway one that has not started, or a URL."""
    throwaway, url = (None, server) if isinstance(server, str) else (server, "")
    with contextlib.ExitStack() as undo:
        with runner.interruptible():
            key = migrations.cache_key(is_throwaway=throwaway is not None) if uses_cache else None
            with contextlib.ExitStack() as meanwhile:
                if throwaway:
                    for name in list(filter(leads_elsewhere, os.environ)):
                        del os.environ[name]
                    undo.callback(throwaway.stop)
                    meanwhile.enter_context(starting(throwaway, key, uses_cache=uses_cache))
                from pgherd.config import Sources
                from pgherd.testing.command.session import patches_from, run_command
                from pgherd.testing.template import Template

                gc.freeze()  # spares the collector, and the exit, a look at all that was loaded
            if Sources(backends=[url], assignments=assignments).has_secret_in_flags():
                click.echo("pgherd: the process list shows this password: use PGPASSWORD", err=True)
            patches = patches_from(assignments)
            template = undo.enter_context(contextlib.closing(Template(url, throwaway, key)))
        return run_command(words, template, migrations, patches, runner)
