"""What is done to the pooler and its servers while the tellers work. Each takes the site and the dice."""

import contextlib
import os
import resource
import signal
from urllib.parse import quote

import httpx

from tests.soak.site import PASSWORD, POOL_SIZE, USER
from tests.support.command import TOKEN, pgherd
from tests.support.messages import SYNC, extended, query
from tests.support.processes import is_alive
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

CHANGES = {
    "accept": {
        "strategy": ["herd", "serial", "lifo", "exclusive", "reuseport", "auto"],
        "wake": ["one", "all"],
    },
    "pool": {
        "size": range(3, POOL_SIZE + 1),
        "wake": ["one", "all"],
        "shuffle": [False, False, True],
        "reuse_unnamed": [False, True],
        "hold_after_write": [False, False, True],
        "server_statements": [1, 4, 256],
        "server_lifetime": ["1s", "1h"],
        "server_idle_timeout": ["50ms", "10min"],
        "min_size": [0, 2],
    },
    "workers": {"max": range(1, 6), "retire_after_clients": [0, 0, 20]},
    "listen": {"backlog": [64, 4096]},
}


def _send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _pick(site, dice):
    """Mostly a worker; otherwise the keeper or the fork server."""
    candidates = site.processes(dice.choice(["worker", "worker", "keeper", "fork"]))
    return dice.sample(candidates, min(len(candidates), 1))


def kill_a_child(site, dice):
    for pid in _pick(site, dice):
        _send(pid, signal.SIGKILL)


def stop_a_process(site, dice):
    for pid in _pick(site, dice) if dice.random() < 0.8 else [site.pooler.process.pid]:
        _send(pid, signal.SIGSTOP)
        site.over.wait(dice.random() * 2)
        _send(pid, signal.SIGCONT)


def kill_the_supervisor(site, dice):
    children = site.processes()
    site.pooler.process.kill()
    wait_until(lambda: not any(map(is_alive, children)), "a dead supervisor's children to exit", timeout=30)
    site.stop_pooler()
    site.await_no_server_connections()
    site.start_pooler()


def restart_postgres(site, dice):
    site.primary.restart()


def fail_over(site, dice):
    """A clean shutdown hands the standby every commit, so one that is missing is the pooler's fault."""
    written = site.primary.sql("SELECT pg_current_wal_lsn()::text")[0][0]
    caught_up = "SELECT FROM pg_stat_replication WHERE state = 'streaming' AND flush_lsn >= $1::text::pg_lsn"
    wait_until(lambda: site.primary.sql(caught_up, written), "the standby to catch up", timeout=60)
    old = site.primary
    old.shut_down()
    site.standby.promote()
    site.primary = site.standby
    old.stop()
    site.add_standby()
    _call(site, "POST", "/v1/reload")


def _call(site, method, path, **options):
    reply = site.pooler.api.request(method, path, **options)
    if reply.status_code == httpx.codes.INTERNAL_SERVER_ERROR:
        site.violate(f"{method} {path} failed: {reply.text}")


def change_a_setting(site, dice):
    section = dice.choice(list(CHANGES))
    key = dice.choice(list(CHANGES[section]))
    _call(site, "PATCH", "/v1/config", json={section: {key: dice.choice(CHANGES[section][key])}})


def reconnect(site, dice):
    _call(site, "POST", "/v1/reconnect")


def upgrade(site, dice):
    outcome = pgherd("upgrade", "--api", site.pooler.api_port, env={"PGHERD_API_TOKEN": TOKEN})
    if outcome.returncode != 0:
        site.violate(f"an upgrade failed: {outcome.stderr}")


@contextlib.contextmanager
def _nuisance(site):
    dsn = f"postgresql://{USER}:{quote(PASSWORD)}@127.0.0.1:{site.port}/postgres"
    with contextlib.ExitStack() as stack:
        client = None
        with contextlib.suppress(OSError):
            client = RawClient(dsn)
            stack.callback(client.vanish)
        stack.enter_context(contextlib.suppress(OSError))
        yield client


def cut_in_mid_message(site, dice):
    """It sets what the tellers check, and takes money that it never commits."""
    padding = " " * dice.choice([0, 1_000_000])
    data = query(f"SET app.tag = 'nuisance'; BEGIN{padding}")
    data += extended("UPDATE accounts SET balance = balance - $1 WHERE id = 1", f"1{padding}") + SYNC
    with _nuisance(site) as client:
        if client:
            client.send(
                data[
                    : dice.randint(len(data) - 60, len(data))
                    if dice.random() < 0.5
                    else dice.randint(1, len(data))
                ]
            )
            site.over.wait(dice.random() / 10)


def stall_a_reader(site, dice):
    with _nuisance(site) as client:
        if client:
            client.send(query("SELECT repeat('x', 10000) FROM generate_series(1, 1000000)"))
            site.over.wait(dice.random() * 2)


def run_out_of_descriptors(site, dice):
    for pid in site.processes(dice.choice(["worker", "worker", "keeper"]))[:1]:
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) - 2, limits[1]))
            site.over.wait(dice.random())
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


WEIGHTS = {
    change_a_setting: 30,
    kill_a_child: 15,
    cut_in_mid_message: 15,
    stop_a_process: 6,
    stall_a_reader: 5,
    run_out_of_descriptors: 5,
    reconnect: 3,
    upgrade: 3,
    restart_postgres: 2,
    kill_the_supervisor: 2,
    fail_over: 1,
}
