"""`pgherd check --connect`: log in to each backend, as the pooler's own checks would."""

import asyncio

import click

from pgherd.auth.login_data import check_files
from pgherd.auth.server_passwords import ServerPasswords
from pgherd.cluster.connect import Login
from pgherd.cluster.node import Hooks, Node
from pgherd.config import Backend, Settings
from pgherd.errors import PgherdError
from pgherd.observe.logs import printable


async def _check(settings: Settings) -> list[Node]:
    data = check_files(settings)
    passwords = ServerPasswords(lambda: settings, None, lambda _: None, asyncio.create_task)
    logins = {one: await passwords.fill_in(one, data.own_logins(one)) for one in settings.all_backends()}

    async def find_logins(backend: Backend) -> list[Login]:
        return logins[backend]

    nodes = [Node(backend, settings.cluster, Hooks(find_logins)) for backend in settings.all_backends()]
    await asyncio.gather(*(node.check(stay_connected=False) for node in nodes))
    for node in nodes:
        node.close()
    return nodes


def try_backends(settings: Settings) -> None:
    """Report on standard error, so that the settings alone reach standard output. Raises PgherdError."""
    failures = []
    for node in asyncio.run(_check(settings)):
        name, facts = node.backend.name, node.health.facts
        if node.health.state == "up" and facts is not None:
            role = "standby" if facts.in_recovery else "primary"
            click.echo(printable(f"{name}: up, {role}, PostgreSQL {facts.version}"), err=True)
        else:
            failures.append(printable(f"cannot log in to {name} as {node.user}: {node.trouble}"))
    if failures:
        raise PgherdError("\n".join(failures))
