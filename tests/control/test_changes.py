"""Live changes of settings, warm pools, and orders about one worker or client."""

import contextlib
import os
import signal

import psycopg
import pytest

from pgherd.component import Component
from pgherd.config import validate
from pgherd.errors import NotFoundError, NotRunningError, PgherdError, SettingsConflictError, SettingsError
from pgherd.processes import publisher
from pgherd.supervisor.wiring import Supervisor
from tests.support.herds import connect, server_pids, value, wait_for_sleepers, worker_of, worker_pids
from tests.support.processes import free_port
from tests.support.waiting import wait_until
from tests.support.workers import is_refused


def ask(herd, method, *arguments, **options):
    return herd._pooler.run(getattr(herd._pooler.supervisor.actions, method)(*arguments, **options))


class Witness(Component):
    """Notes each phase, and refuses a pool of 13."""

    def __init__(self):
        self.seen = []

    async def prepare(self, old, new, change):
        for phase in ("commit", "rollback", "applied"):
            getattr(change, f"on_{phase}")(lambda phase=phase: self.seen.append(phase))
        if new.pool.size == 13:
            raise PgherdError("unlucky")


@pytest.fixture
async def supervisor(postgres):
    supervisor = Supervisor(validate({"backends": [postgres.url], "listen": {"port": 0}}))
    supervisor.witness = supervisor.add(Witness())
    await supervisor.lifecycle.start()
    supervisor.witness.seen.clear()
    yield supervisor
    await supervisor.lifecycle.stop()


async def test_change_returns_once_every_process_runs_it(supervisor):
    generation = supervisor.publisher.generation
    applied = await supervisor.reconfiguration.configure({"pool": {"wait_timeout": "1s"}}, source="test")
    assert all(supervisor.board.slot(child.slot).generation > generation for child in supervisor.children)
    assert supervisor.witness.seen == ["commit", "applied"]
    assert [(item.key, item.old, item.new) for item in applied.differences] == [("pool.wait_timeout", 120, 1)]
    assert (applied.source, applied.revision, applied.lagging) == ("test", 2, ())
    assert list(supervisor.reconfiguration.history) == [applied]


def refuse(_settings):
    raise PgherdError("unlucky")


@pytest.mark.parametrize(("size", "options"), [(13, {}), (1, {"before_commit": refuse})])
async def test_late_failure_undoes_what_was_prepared(supervisor, size, options):
    before, port = supervisor.settings, free_port()
    with pytest.raises(PgherdError, match="unlucky"):
        await supervisor.reconfiguration.configure(
            {"listen": {"port": port}, "pool": {"size": size}}, **options
        )
    assert (supervisor.settings, list(supervisor.reconfiguration.history), supervisor.witness.seen) == (
        before,
        [],
        ["rollback"],
    )
    assert is_refused(port)


async def test_dry_run_and_refused_changes_leave_all_as_it_was(supervisor):
    before = supervisor.settings
    planned = await supervisor.reconfiguration.configure({"pool": {"shuffle": True}}, dry_run=True)
    assert [item.key for item in planned.differences] == ["pool.shuffle"]
    with pytest.raises(SettingsConflictError):
        await supervisor.reconfiguration.configure(
            {"pool": {"size": 1}}, if_revision=supervisor.reconfiguration.revision + 1
        )
    with pytest.raises(SettingsError, match=r"api\.port: cannot change while pgherd runs"):
        await supervisor.reconfiguration.configure({"pool": {"size": 1}, "api": {"port": 1}})
    assert (supervisor.settings, supervisor.reconfiguration.revision, supervisor.witness.seen) == (
        before,
        1,
        ["rollback"],
    )
    await supervisor.lifecycle.stop()
    with pytest.raises(NotRunningError):
        await supervisor.reconfiguration.configure({})


async def test_change_names_the_worker_that_does_not_run_it(supervisor, monkeypatch):
    monkeypatch.setattr(publisher, "APPLY_SECONDS", 0.5)
    worker = supervisor.workers.active[0]
    os.kill(worker.pid, signal.SIGSTOP)
    applied = await supervisor.reconfiguration.configure({"pool": {"size": 1}})
    assert applied.lagging == (worker.pid,)
    os.kill(worker.pid, signal.SIGCONT)
    assert await worker.ping()
    assert worker.generation == supervisor.publisher.generation


def test_sizes_follow_the_user_then_the_database(start, postgres, database):
    herd = start(pool={"size": 1})

    def assert_size(size):
        wait_until(lambda: len(server_pids(postgres, database)) == size, f"{size} server connections")
        with contextlib.ExitStack() as stack:
            *holders, latecomer = (stack.enter_context(connect(herd.dsn(database))) for _ in range(size + 1))
            for holder in holders:
                holder.execute("BEGIN")
            herd.configure(pool={"wait_timeout": "50ms"})
            with pytest.raises(psycopg.errors.TooManyConnections):
                latecomer.execute("BEGIN")
            herd.configure(pool={"wait_timeout": None})

    herd.configure(databases={database: {"pool": {"size": 2, "min_size": 9}}})
    assert_size(2)
    herd.configure(users={postgres.user: {"password": postgres.password, "pool": {"size": 3}}})
    assert_size(3)


def test_pool_is_warmed_by_its_first_client_and_refilled(start, postgres, database):
    herd = start(pool={"min_size": 3})
    with connect(herd.dsn(database)):
        first = wait_until(lambda: len(pids := server_pids(postgres, database)) == 3 and pids, "a warm pool")
        postgres.sql("SELECT pg_terminate_backend(pid) FROM unnest($1::int[]) AS pid", list(first))
        wait_until(lambda: len(server_pids(postgres, database) - first) == 3, "the pool to refill")


@pytest.mark.parametrize("clients_per_worker", [0, 1])
def test_retired_worker_hands_its_client_on(clients_per_worker, start, database):
    herd = start(workers={"max": 1, "clients_per_worker": clients_per_worker})
    with connect(herd.dsn(database), application_name="mover") as client:
        client.execute("SET search_path = kept")
        client.execute("BEGIN")
        old = worker_of(herd, "mover")
        ask(herd, "retire_worker", old)
        client.execute("COMMIT")
        wait_until(lambda: herd.stats().workers.retired == 1)
        assert value(client, "SHOW search_path") == "kept"
        assert worker_pids(herd) == {worker_of(herd, "mover")} != {old}
        with pytest.raises(NotFoundError):
            ask(herd, "retire_worker", old)
    assert herd.stats().workers.crashed == 0


def test_operator_cancels_then_disconnects_a_client(start, postgres, database, background):
    herd = start()
    with connect(herd.dsn(database)) as client:
        sleep = background(client.execute, "SELECT pg_sleep(60)")
        wait_for_sleepers(postgres, database, 1)
        (listed,) = herd.clients()
        ask(herd, "cancel_client", listed.id)
        assert sleep.exception(20).sqlstate == "57014"
        ask(herd, "disconnect_client", listed.id)
        with pytest.raises(psycopg.OperationalError):
            client.execute("SELECT 1")
        for absent in (listed.id, 0, -1, 2**70):
            with pytest.raises(NotFoundError):
                ask(herd, "cancel_client", absent)
