"""What the tests of processes share."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from pgherd import Herd
from tests.support.processes import descendants, is_alive
from tests.support.waiting import wait_until

TRANSACTION_MODE = {"mode": "transaction", "size": 4}


def named(role, root=None):
    """The live processes under `root` that are a "worker", the "keeper" or the "fork" server."""
    found = []
    for pid in descendants(root or os.getpid()):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == f"pgherd-{role}" and is_alive(pid):
                found.append(pid)
    return found


def pid_of(herd, role):
    """That of an embedded pooler's "keeper" or "fork" server, or 0 between two."""
    supervisor = herd._pooler.supervisor
    process = supervisor.workers.keeper if role == "keeper" else supervisor.children.fork_server
    return process.pid if process else 0


def advice_of(herd):
    async def ask():
        return herd._pooler.supervisor.observer.advice()

    return herd._pooler.submit(ask()).result()


def mark_incompatible(herd, *pids):
    """Have the supervisor take these workers for those of a release with other formats."""
    for pid in pids:
        herd._pooler.supervisor.workers.with_pid(pid).formats_behind = 1


def worker_pids(herd):
    return {worker.pid for worker in herd.workers() if worker.state in ("spare", "full")}


def worker_of(herd, application_name):
    return next(client.worker for client in herd.clients() if client.application_name == application_name)


def connect(dsn, **options):
    return psycopg.connect(dsn, autocommit=True, connect_timeout=20, **options)


def value(connection, sql):
    return connection.execute(sql).fetchone()[0]


def server_pids(postgres, database):
    sql = "SELECT pid FROM pg_stat_activity WHERE datname = $1 AND backend_type = 'client backend'"
    return {pid for (pid,) in postgres.sql(sql, database)}


def wait_for_sleepers(postgres, database, count):
    sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = $1 AND wait_event = 'PgSleep'"
    wait_until(lambda: postgres.sql(sql, database) == [(count,)], f"{count} sleeping statements")


@pytest.fixture
def background():
    executor = ThreadPoolExecutor(8)
    yield executor.submit
    executor.shutdown(wait=False, cancel_futures=True)


@pytest.fixture
def start(postgres, database):
    """Starts a pooler of the test's own, in transaction mode, with two workers unless told otherwise."""
    with contextlib.ExitStack() as herds:

        def start(pool=None, workers=None, **sections):
            sections |= {"pool": TRANSACTION_MODE | (pool or {}), "workers": {"max": 2} | (workers or {})}
            return herds.enter_context(Herd(backends=[postgres.url], **sections))

        yield start
