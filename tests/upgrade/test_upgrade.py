"""`pgherd upgrade`. PGHERD_TEST_UPGRADES=10 makes the run under load a long one, at full speed."""

import json
import os
import pwd
import signal
import subprocess
import sys
from types import SimpleNamespace

import psycopg
import pytest

from pgherd._native import lib
from pgherd.component import UpgradeState
from pgherd.config import Settings
from pgherd.errors import PgherdError
from pgherd.testing.postgres import Postgres
from pgherd.upgrade import state, takeover
from tests.support.clients import pgbench_running
from tests.support.command import TOKEN, pgherd, running_pgherd
from tests.support.herds import wait_for_sleepers
from tests.support.messages import query
from tests.support.processes import descendants, free_port, is_alive
from tests.support.raw import RawClient
from tests.support.waiting import wait_until
from tests.support.workers import is_refused

UPGRADES = int(os.environ.get("PGHERD_TEST_UPGRADES", "1"))
RATE = [] if "PGHERD_TEST_UPGRADES" in os.environ else ["-R", 200]
SETTINGS = {"pool.mode": "transaction", "workers.max": 2}
# Each transaction fails if it sees more connections than a pool of 4 may have.
WITHIN_THE_LIMIT = """SELECT 1 / (count(*) <= 4)::int FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'"""


def upgrade(pooler):
    return pgherd("upgrade", "--api", pooler.api_port, env={"PGHERD_API_TOKEN": TOKEN})


def wait_for_old_workers(pooler):
    wait_until(lambda: pooler.get("/v1/upgrade")["draining_workers"] == 0)


@pytest.mark.timeout(60 * UPGRADES)
def test_upgrades_under_load_fail_nothing_and_leave_nothing(postgres, database):
    with running_pgherd("--backend", postgres.url, settings=SETTINGS | {"pool.size": 4}) as pooler:
        dsn, pid = pooler.dsn(postgres, database), pooler.process.pid
        seen, descriptors = set(), []
        with (
            pgbench_running(dsn, "-c", 8, *RATE, script=WITHIN_THE_LIMIT),
            pgbench_running(dsn, "-C", "-c", 2, *RATE, script=WITHIN_THE_LIMIT),
        ):
            for _ in range(UPGRADES):
                done = pooler.get("/v1/stats")["transactions"]
                wait_until(lambda done=done: pooler.get("/v1/stats")["transactions"] > done + 100)
                seen |= set(descendants(pid))
                outcome = upgrade(pooler)
                assert outcome.returncode == 0, outcome.stderr
                assert pooler.get("/v1/stats")["transactions"] > done + 100
                wait_for_old_workers(pooler)
                descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))
        wait_until(lambda: not any(map(is_alive, seen)))
        wait_until(lambda: len(descendants(pid)) == 4, "one fork server, one keeper and two workers")
        assert pooler.get("/v1/upgrade")["upgrades"] == UPGRADES and pooler.process.poll() is None
        assert max(descriptors) < descriptors[0] + 8
        assert pooler.get("/v1/stats")["workers"]["crashed"] == 0


def test_listeners_miss_nothing_in_an_upgrade(postgres, database):
    with (
        running_pgherd("--backend", postgres.url, settings=SETTINGS) as pooler,
        RawClient(pooler.dsn(postgres, database)) as listener,
        RawClient(postgres.dsn(database)) as admin,
    ):
        listener.rows("LISTEN jobs")
        admin.rows("CREATE SEQUENCE ids")
        script = "SELECT pg_notify('jobs', nextval('ids')::text)"
        with pgbench_running(postgres.dsn(database), "-R", 500, script=script):
            assert upgrade(pooler).returncode == 0
            wait_for_old_workers(pooler)
        last = int(admin.value("SELECT nextval('ids')"))
        admin.rows(f"NOTIFY jobs, '{last}'")
        heard = [0]
        while heard[-1] != last:
            heard.append(int(listener.read(until="A")[-1].body[9:-1]))
        assert (
            heard[:-1] == list(range(len(heard) - 1)) and len(heard) >= last
        )  # pgbench's last may be cut short
        assert pooler.get("/v1/stats")["clients"]["moved"] == 1


def test_clients_and_changes_of_settings_outlast_an_upgrade(postgres, database):
    with (
        running_pgherd("--backend", postgres.url, settings=SETTINGS) as pooler,
        psycopg.connect(pooler.dsn(postgres, database), autocommit=True) as idle,
        RawClient(pooler.dsn(postgres, database)) as busy,
    ):
        pooler.api.patch("/v1/config", json={"pool": {"size": 7}}).raise_for_status()
        pooler.api.post("/v1/pause?database=resting").raise_for_status()
        idle.execute("SET app.tenant = 'acme'")
        assert idle.execute("SELECT %s::int", [1], prepare=True).fetchone() == (1,)
        busy.send(query("SELECT pg_sleep(50)"))
        sleepers = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = $1"
        wait_until(lambda: postgres.sql(sleepers, database))
        old_workers = {worker["pid"] for worker in pooler.get("/v1/workers")}

        pooler.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: "upgraded from" in pooler.log())

        wait_until(lambda: {client["worker"] for client in pooler.get("/v1/clients")} - old_workers)
        assert idle.execute("SHOW app.tenant").fetchone() == ("acme",)
        assert idle.execute("SELECT %s::int", [2], prepare=True).fetchone() == (2,)
        wait_until(lambda: pooler.get("/v1/upgrade")["draining_workers"] == 1)
        busy.cancel()
        assert busy.read().sqlstate == "57014"
        wait_for_old_workers(pooler)
        assert busy.value("SELECT 3") == "3"
        assert pooler.get("/v1/config")["pool"]["size"] == 7
        assert pooler.get("/v1/stats")["paused"] == ["resting"]


def test_a_connection_that_is_due_to_be_replaced_stays_so():
    settings = {"workers.max": 1, "cluster.check_interval": "20ms"}
    with (
        Postgres() as server,
        running_pgherd("--backend", f"{server.url}?sslmode=disable", settings=settings) as pooler,
    ):

        def is_greeted_read_only():
            with RawClient(pooler.dsn(server)) as newcomer:
                return newcomer.parameters["default_transaction_read_only"] == "on"

        wait_until(lambda: not pooler.get("/v1/upgrade")["in_progress"], "the start to end")
        with RawClient(pooler.dsn(server)) as holder:
            pid = int(holder.value("SELECT pg_backend_pid()"))
            server.sql("ALTER SYSTEM SET default_transaction_read_only = on")
            server.sql("SELECT pg_reload_conf()")
            wait_until(is_greeted_read_only)
            pooler.process.send_signal(signal.SIGUSR2)
            wait_until(lambda: "upgraded from" in pooler.log())
            wait_for_old_workers(pooler)
        wait_until(lambda: not server.sql("SELECT FROM pg_stat_activity WHERE pid = $1", pid))


@pytest.fixture
def shadow(tmp_path):
    """A directory that comes first on the pooler's import path, as a new installation would."""
    return tmp_path, {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}


def test_the_old_release_carries_on_if_the_preflight_check_fails(postgres, shadow):
    directory, environment = shadow
    with (
        running_pgherd("--backend", postgres.url, env=environment) as pooler,
        psycopg.connect(pooler.dsn(postgres), autocommit=True) as client,
    ):
        before = set(descendants(pooler.process.pid))
        (directory / "uvloop.py").write_text("raise ImportError('half installed')")
        outcome = upgrade(pooler)
        assert (
            outcome.returncode == 1 and "half installed" in outcome.stderr and "carries on" in outcome.stderr
        )
        assert client.execute("SELECT 1").fetchone() == (1,)
        assert set(descendants(pooler.process.pid)) == before


def test_a_reload_during_the_check_is_done_by_the_new_release(postgres, shadow):
    directory, environment = shadow
    file = directory / "pgherd.toml"
    file.write_text("workers.max = 1\npool.size = 5\n")
    with running_pgherd(file, "--backend", postgres.url, env=environment) as pooler:
        wait_until(lambda: not pooler.get("/v1/upgrade")["in_progress"], "the start to end")
        file.write_text("workers.max = 1\npool.size = 7\n")
        (directory / "sitecustomize.py").write_text(
            f"import os\nif os.getppid() == {pooler.process.pid}:\n"
            f"    os.unlink(__file__)\n    os.kill(os.getppid(), {signal.SIGHUP})\n"
        )
        pooler.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: "upgraded from" in pooler.log())
        wait_until(lambda: pooler.get("/v1/config")["pool"]["size"] == 7)


def test_a_signal_at_the_very_exec_reaches_the_new_release(postgres, shadow):
    directory, environment = shadow
    (directory / "sitecustomize.py").write_text(
        "import os, sys\n"
        f"sys.addaudithook(lambda event, _: event == 'os.exec' and os.kill(os.getpid(), {signal.SIGTERM}))\n"
    )
    with running_pgherd("--backend", postgres.url, settings={"workers.max": 1}, env=environment) as pooler:
        wait_until(lambda: not pooler.get("/v1/upgrade")["in_progress"], "the start to end")
        pooler.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: pooler.process.poll() is not None)
        assert pooler.process.returncode == 0 and "draining" in pooler.log().partition("upgraded from")[2]


def test_a_file_of_the_api_that_cannot_be_read_fails_the_check(postgres, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("for-looking")
    with running_pgherd("--backend", postgres.url, settings={"api.read_token_file": token_file}) as pooler:
        pooler.get("/readyz")
        token_file.unlink()
        refusal = pooler.api.post("/v1/upgrade")
        assert refusal.status_code == 409 and "api.read_token_file: cannot read" in refusal.text
        assert pooler.get("/v1/upgrade")["upgrades"] == 0


def can_run_pgherd(account):
    identity = (
        {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}
    )
    try:
        command = [sys.executable, "-c", "import pgherd._native"]
        return subprocess.run(command, capture_output=True, **identity).returncode == 0
    except PermissionError:
        return False


def test_a_pooler_that_gave_up_root_is_upgraded_if_its_user_can_run_it(postgres, tmp_path):
    account = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    runtime = tmp_path / "runtime"
    environment = {"PGHERD_RUNTIME_DIR": str(runtime)}
    with (
        running_pgherd("--backend", postgres.url, "--user", account.pw_name, env=environment) as pooler,
        RawClient(pooler.dsn(postgres)) as client,
    ):
        pooler.get("/readyz")
        runtime.chmod(0o500)  # as root's directory is to that user
        try:
            outcome = pgherd("upgrade", env=environment)
            status = pgherd("status", "--json", env=environment)
        finally:
            runtime.chmod(0o700)
        if can_run_pgherd(account):
            assert (outcome.returncode, pooler.get("/v1/upgrade")["upgrades"]) == (0, 1), outcome.stderr
        else:
            assert outcome.returncode == 1 and "carries on" in outcome.stderr
        assert json.loads(status.stdout)["pid"] == pooler.process.pid
        assert client.value("SELECT 1") == "1"
        assert os.stat(f"/proc/{pooler.process.pid}").st_uid == account.pw_uid


def change_format(directory):
    """Whatever release starts next shares no format with the running one."""
    (directory / "sitecustomize.py").write_text(
        "from pgherd.upgrade import takeover\ntakeover.shared_format = lambda: 'another'\n"
    )


def test_clients_whose_state_cannot_be_read_stay_until_they_leave(postgres, database, shadow):
    directory, environment = shadow
    with running_pgherd(
        "--backend", postgres.url, settings=SETTINGS | {"pool.size": 4}, env=environment
    ) as pooler:
        dsn = pooler.dsn(postgres, database)
        with (
            RawClient(dsn) as old,
            pgbench_running(dsn, "-c", 4, "-M", "prepared", *RATE, script=WITHIN_THE_LIMIT),
            pgbench_running(dsn, "-C", "-c", 2, *RATE, script=WITHIN_THE_LIMIT),
        ):
            old.value("SELECT set_config('app.tenant', 'acme', false)")
            wait_until(lambda: len(pooler.get("/v1/clients")) > 5)
            old_workers = [worker["pid"] for worker in pooler.get("/v1/workers")]
            change_format(directory)
            assert upgrade(pooler).returncode == 0
            newcomer = RawClient(dsn, application_name="newcomer")

            done = pooler.get("/v1/stats")["transactions"]
            wait_until(lambda: pooler.get("/v1/stats")["transactions"] > done + 50)
            assert old.value("SHOW app.tenant") == "acme"
            old.send(query("SELECT pg_sleep(50)"))
            wait_for_sleepers(postgres, database, 1)
            old.cancel()
            assert old.read().sqlstate == "57014"
            assert pooler.get("/v1/stats")["clients"]["moved"] == 0
        with newcomer:
            wait_until(lambda: not any(map(is_alive, old_workers)))
            assert newcomer.value("SELECT 1") == "1"
        assert pooler.get("/v1/stats")["workers"]["crashed"] == 0


def test_a_pause_and_a_new_port_hold_for_incompatible_workers_too(postgres, shadow):
    directory, environment = shadow
    with (
        running_pgherd("--backend", postgres.url, settings=SETTINGS, env=environment) as pooler,
        RawClient(pooler.dsn(postgres)) as old,
    ):
        old.value("SELECT 1")
        change_format(directory)
        assert upgrade(pooler).returncode == 0
        pooler.api.patch("/v1/config", json={"listen": {"port": free_port()}}).raise_for_status()
        wait_until(lambda: is_refused(pooler.port))

        old.send(query("BEGIN"))
        old.read()
        refusal = pooler.api.post("/v1/pause?timeout=0.1")
        assert refusal.status_code == 409 and "of an earlier release has a transaction open" in refusal.text
        old.send(query("COMMIT"))
        assert old.read().sqlstate is None and old.read().sqlstate == "57P01"
        pooler.api.post("/v1/pause").raise_for_status()


@pytest.mark.python_only
@pytest.mark.parametrize("number", [state.OLDEST_FORMAT - 1, state.FORMAT + 1])
def test_the_state_of_a_release_too_far_away_is_refused(monkeypatch, number):
    with monkeypatch.context() as other_release:
        other_release.setattr(state, "FORMAT", number)
        monkeypatch.setenv(state.VARIABLE, str(state.pack(UpgradeState(), Settings())))
    with pytest.raises(PgherdError, match="restart pgherd instead"):
        state.take_state()


@pytest.mark.python_only
def test_the_format_follows_the_version_of_opaque_state(monkeypatch):
    before = takeover.shared_format()
    monkeypatch.setattr(takeover, "lib", SimpleNamespace(HERD_STATE_VERSION=lib.HERD_STATE_VERSION + 1))
    assert takeover.shared_format() != before
