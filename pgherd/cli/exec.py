"""`pgherd exec`: run a command with a fresh database behind a pooler."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import click

from pgherd.cli.throwaway import download_option, version_option
from pgherd.testing.command.migrations import Migrations
from pgherd.testing.command.runner import Interrupted, Runner
from pgherd.testing.environment import leads_elsewhere
from pgherd.testing.kept_on_disk import new_server, start_from_cache

if TYPE_CHECKING:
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
    chosen = {"mode": mode, "shuffle": shuffle}
    assignments = [
        *assignments,
        *(f"pool.{key}={value}" for key, value in chosen.items() if value is not None),
    ]
    if download:
        os.environ["PGHERD_POSTGRES_DOWNLOAD"] = "1"  # for psql too, and for a pytest that the command runs
    migrations = Migrations(sql, setup, key_patterns)
    key = None if no_cache else migrations.cache_key(is_throwaway=backend is None)
    digest = key.digest() if key else None
    server = new_server(postgres_version) if backend is None else None

    runner = Runner()
    try:
        with contextlib.ExitStack() as undo:
            if server is not None:
                undo.callback(server.stop)
                for name in list(filter(leads_elsewhere, os.environ)):
                    del os.environ[name]
            with runner.interruptible():
                with _starting_meanwhile(server, digest, no_cache):
                    from pgherd.config import Sources
                    from pgherd.testing.command.session import patches_from, run_command
                    from pgherd.testing.template import Template

                if Sources(backends=[backend or ""], assignments=assignments).has_secret_in_flags():
                    click.echo(
                        "pgherd: a password in an option shows in the process list: use PGPASSWORD", err=True
                    )
                patches = patches_from(assignments)
                template = undo.enter_context(contextlib.closing(Template(backend or "", server, key)))
            status = run_command(words, template, migrations, patches, runner)
    except Interrupted as interruption:
        status = interruption.status

    if status == 128 + signal.SIGINT and signal.SIGINT in runner.received:
        # A shell goes on with its script or loop unless the command has died of the signal itself.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(status)


@contextlib.contextmanager
def _starting_meanwhile(server: Postgres | None, digest: str | None, no_cache: bool) -> Iterator[None]:
    """Loading the pooler takes longer than starting PostgreSQL, so the one is done during the other."""
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0001)  # or the thread would wait 5 ms after each of its system calls
    gc.disable()
    try:
        with ThreadPoolExecutor(1) as thread:
            if server is None:
                yield
                return
            server.installation  # noqa: B018 - a download belongs on this thread, where Ctrl-C ends it
            started = (
                thread.submit(server.start) if no_cache else thread.submit(start_from_cache, server, digest)
            )
            yield
            started.result()
    finally:
        sys.setswitchinterval(switch_interval)
        gc.freeze()  # which also spares the exit a last look at all that was loaded
        gc.enable()
