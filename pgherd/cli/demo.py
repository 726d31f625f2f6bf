"""`pgherd demo`: a throwaway PostgreSQL, the pooler in front of it, and some traffic to look at."""

import asyncio
import contextlib
import math
import random
import secrets
import shlex
import shutil
import signal
import socket
import time
from typing import Any

import asyncpg
import click

from pgherd.cli.throwaway import download_option, version_option
from pgherd.config import parse_assignment
from pgherd.config.patch import merge
from pgherd.herd import AsyncHerd
from pgherd.observe.logs import configure_logging
from pgherd.testing.postgres import Postgres

NAME = "demo"  # of the user and of the database
ACCOUNTS = 1000
TIDE_SECONDS = 40


@click.command("demo")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting.")
@click.option("--clients", default=20, show_default=True, type=click.IntRange(0, 500), help="Simulated ones.")
@version_option
@download_option
def command(assignments: tuple[str, ...], clients: int, postgres_version: int | None, download: bool) -> None:
    """Try pgherd in front of a throwaway PostgreSQL."""
    postgres = Postgres(version=postgres_version, download=download)
    postgres.installation  # noqa: B018 - a download comes first, while Ctrl-C can still end it
    asyncio.run(_demonstrate(postgres, assignments, clients))


async def _demonstrate(postgres: Postgres, assignments: tuple[str, ...], clients: int) -> None:
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)

    password = secrets.token_hex(12)
    sections: dict[str, Any] = {
        "listen": {"port": _port_if_free(6432)},
        "api": {"port": _port_if_free(6480)},
        "pool": {"mode": "transaction", "size": 5},
        "users": {NAME: {"password": password}},
        "log": {"level": "warning"},
    }
    for assignment in assignments:
        sections = merge(sections, parse_assignment(assignment))
    configure_logging(AsyncHerd(**sections).settings.log)  # a bad setting is told before the slow part

    with postgres:
        _create_bank(postgres, password)
        sections["backends"] = [postgres.url]
        async with AsyncHerd(**sections) as herd:
            _introduce(herd, postgres, password, clients)
            dsn = str(herd.dsn(NAME, NAME))
            async with asyncio.TaskGroup() as group:
                tellers = [group.create_task(_teller(dsn, rank / clients)) for rank in range(clients)]
                await interrupted.wait()
                for teller in tellers:
                    teller.cancel()


def _port_if_free(port: int) -> int:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return 0
    return port


def _create_bank(postgres: Postgres, password: str) -> None:
    postgres.sql(f"CREATE ROLE {NAME} LOGIN PASSWORD '{password}'")
    postgres.sql(f"CREATE DATABASE {NAME} OWNER {NAME}")
    for statement in (
        f"CREATE TABLE accounts AS SELECT id, 100 AS balance FROM generate_series(1, {ACCOUNTS}) id",
        "ALTER TABLE accounts ADD PRIMARY KEY (id)",
        f"ALTER TABLE accounts OWNER TO {NAME}",
    ):
        postgres.sql(statement, database=NAME)


def _introduce(herd: AsyncHerd, postgres: Postgres, password: str, clients: int) -> None:
    # A file, because a password in the psql line would show in the process list.
    passfile = postgres.directory / "pgpass"
    passfile.touch(mode=0o600)
    passfile.write_text(f"*:*:*:{NAME}:{password}\n")
    url = str(herd.dsn(NAME, NAME)).replace(f":{password}@", "@")
    psql = "psql" if shutil.which("psql") else postgres.installation.program("psql")
    pool = herd.settings.pool
    click.echo(f"""
pgherd is running in {pool.mode} mode, in front of a throwaway PostgreSQL.
{clients} simulated clients share {pool.size} server connections. Join them:

    {shlex.join([psql, f"{url}{'&' if '?' in url else '?'}passfile={passfile}"])}

Console: {herd.console_url}

Ctrl-C stops it all and removes its files.""")


async def _teller(dsn: str, rank: float) -> None:
    """One client. The higher its rank, from 0 to 1, the less of each tide it is busy for."""
    while True:
        # Whoever is trying the pooler out may well pause it or cut clients off.
        with contextlib.suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            connection = await asyncpg.connect(dsn, server_settings={"application_name": "teller"})
            try:
                for _ in range(random.choice([1, 1, 1, 5, 100])):
                    tide = 0.6 + 0.4 * math.sin(2 * math.pi * time.monotonic() / TIDE_SECONDS)
                    await asyncio.sleep(random.expovariate(10 if rank < tide else 1))
                    await _transfer(connection)
                await connection.close()
            finally:
                connection.terminate()
        await asyncio.sleep(0.5)


async def _transfer(connection: asyncpg.Connection) -> None:
    payer, payee = sorted(random.sample(range(1, ACCOUNTS + 1), 2))  # in order, so that none deadlocks
    amount = random.randint(-10, 10)
    async with connection.transaction():
        await connection.execute("UPDATE accounts SET balance = balance - $2 WHERE id = $1", payer, amount)
        await asyncio.sleep(random.expovariate(100))
        await connection.execute("UPDATE accounts SET balance = balance + $2 WHERE id = $1", payee, amount)
