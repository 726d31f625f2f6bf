"""A primary with streaming standbys, each of which tells its name in the custom setting `app.node`."""

import contextlib

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.waiting import wait_until

NODE = "current_setting('app.node')"
SETTINGS = {"synchronous_commit": "off", "wal_writer_delay": "2ms", "wal_keep_size": "256MB"}


@contextlib.contextmanager
def replicated(schema, **standbys):
    """Yields the servers by name. Each keyword is a standby's name, with its settings."""
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(Postgres(settings=SETTINGS | {"app.node": "primary"}))
        for statement in schema:
            primary.sql(statement)
        servers = {"primary": primary}
        for name, own in standbys.items():
            own = SETTINGS | {"app.node": name, "wal_retrieve_retry_interval": "20ms"} | own
            servers[name] = stack.enter_context(Postgres(standby_of=primary, settings=own))
        yield servers


def name_of(server):
    return f"{server.host}:{server.port}"


@contextlib.contextmanager
def pooler(servers, workers, **pool):
    with Herd(
        backends=[server.url for server in servers.values()],
        listen={"port": 0},
        pool={"mode": "transaction", "reads": "auto"} | pool,
        workers={"max": workers},
        accept={"strategy": "reuseport"},
        cluster={"check_interval": "50ms", "check_timeout": "20s"},
    ) as herd:
        wait_until(lambda: all(backend.state == "up" for backend in herd.backends()))
        yield herd
