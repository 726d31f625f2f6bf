"""What happens to clients for whom there is no room."""

import contextlib
import os
import resource
import signal
import socket
import subprocess

import psycopg
import pytest

from pgherd._native import lib
from pgherd.listeners.queues import all_overflows
from pgherd.scaling.churn import Churn
from tests.support import messages
from tests.support.raw import RawClient
from tests.support.waiting import wait_until
from tests.support.workers import (
    begin_login,
    context_switches,
    finish_login,
    one_client_workers,
    stopped,
    wait_for_clients,
)


@pytest.mark.parametrize("strategy", ["herd", "serial", "exclusive", "reuseport"])
def test_max_clients_holds_over_all_workers(start_herd, strategy):
    herd = start_herd(workers={"max": 4}, listen={"max_clients": 5}, accept={"strategy": strategy})
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(begin_login(herd)) for _ in range(20)]
        wait_until(lambda: herd.stats().listen.queued == 15)
        wait_for_clients(herd, 5)

        herd.configure(listen={"max_clients": 8})
        wait_until(lambda: herd.stats().listen.queued == 12)
        wait_for_clients(herd, 8)
        for connection in crowd:
            connection.shutdown(socket.SHUT_WR)
        wait_until(lambda: herd.stats().accept.accepted == 20)


@pytest.mark.parametrize("strategy", ["lifo", "reuseport"])
@pytest.mark.parametrize("limit", [{"workers": one_client_workers(2)}, {"listen": {"max_clients": 2}}])
def test_when_full_refuse_says_53300_and_still_serves_cancels(start_herd, connect, limit, strategy):
    herd = start_herd(accept={"strategy": strategy}, **limit)
    herd.configure(listen={"when_full": "refuse"})
    sleeper, other = connect(herd), connect(herd)

    with RawClient(herd.dsn(), requests=[messages.GSS_REQUEST, messages.SSL_REQUEST]) as refused:
        assert (refused.answers, refused.greeting.sqlstate) == (b"NN", "53300")

    sleeper.send(messages.query("SELECT pg_sleep(30) AS in_a_full_pooler"))
    running = (
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%full_pooler'"
    )
    wait_until(lambda: other.value(running) != "0")
    assert sleeper.cancel() == b""
    assert sleeper.read().sqlstate == "57014"

    other.close()
    wait_for_clients(herd, 1)
    assert connect(herd).value("SELECT 1") == "1"


def test_client_is_not_refused_the_last_place_that_is_claimed_for_it(start_herd):
    herd = start_herd(workers={"max": 1}, listen={"max_clients": 1, "when_full": "refuse"})
    (worker,), supervisor = herd.workers(), herd._pooler.supervisor
    with contextlib.ExitStack() as stack:
        with stopped(worker.pid):
            # As if it had been stopped between claiming the place and accept().
            lib.herd_board_accept_shared(supervisor.board.handle).clients[worker.slot] = 1
            last = stack.enter_context(begin_login(herd))
            before = context_switches([supervisor.workers.keeper.pid])
            wait_until(lambda: context_switches([supervisor.workers.keeper.pid]) >= before + 4)
        finish_login(last)


def test_refusal_reaches_a_client_that_requires_tls(start_herd, connect, tmp_path):
    tls = {"cert_file": str(tmp_path / "cert"), "key_file": str(tmp_path / "key")}
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run(
        ["openssl", *request.split()], cwd=tmp_path, check=True, env=os.environ | {"LD_PRELOAD": ""}
    )
    herd = start_herd(workers=one_client_workers(1), listen={"when_full": "refuse"}, tls=tls)
    connect(herd)
    with pytest.raises(psycopg.OperationalError, match="too many clients"):
        psycopg.connect(herd.dsn(), sslmode="require")


def test_refusal_survives_packets_that_make_no_sense(start_herd, connect):
    herd = start_herd(workers=one_client_workers(1), listen={"when_full": "refuse"})
    connect(herd)
    for packet in (b"\0" * 8, b"\xff" * 8, messages.SSL_REQUEST * 5):
        with socket.create_connection(("127.0.0.1", herd.port), 20) as connection:
            connection.sendall(packet)
            assert b"C53300\0" in connection.makefile("rb").read()
    with socket.create_connection(("127.0.0.1", herd.port), 20) as connection:
        connection.sendall(messages.cancel_request(b"k" * 1000))
        assert connection.recv(1) == b""


def test_overflows_are_counted_and_logged_and_backlog_changes_live(start_herd, connect, caplog):
    herd = start_herd(workers=one_client_workers(1), listen={"backlog": 2})
    connect(herd)
    with contextlib.ExitStack() as stack:

        def knock(times):
            for _ in range(times):
                connection = stack.enter_context(socket.socket())
                connection.setblocking(False)
                connection.connect_ex(("127.0.0.1", herd.port))

        knock(8)
        wait_until(lambda: herd.stats().listen.overflows >= 5)
        assert (herd.stats().listen.backlog, herd.stats().listen.queued) == (2, 3)  # Linux allows one more

        herd.configure(listen={"backlog": 64})
        before = herd.stats().listen.overflows
        knock(20)
        wait_until(lambda: herd.stats().listen.queued >= 23)
        assert (herd.stats().listen.backlog, herd.stats().listen.overflows) == (64, before)
        wait_until(lambda: "overflowed" in caplog.text and "raise listen.backlog" in caplog.text)


def test_handshakes_that_are_put_off_are_no_overflows(start_herd, connect, monkeypatch):
    monkeypatch.setattr(Churn, "is_high", lambda *_: True)
    herd = start_herd(workers={"max": 2})
    [listener] = herd._pooler.supervisor.listeners._serving
    wait_until(lambda: listener.shared.getsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT))
    before = all_overflows()
    for _ in range(10):
        connect(herd)
    assert listener.dropped() >= 10
    assert herd.stats().listen.overflows <= all_overflows() - before  # other programs' may count


def test_backlog_beyond_somaxconn_is_warned_of(start_herd, caplog):
    herd = start_herd(listen={"backlog": 2**30})
    assert herd.stats().listen.backlog < 2**30
    assert f"net.core.somaxconn={2**30}" in caplog.text


def test_running_out_of_descriptors_pauses_and_does_not_spin(start_herd, connect, caplog):
    herd = start_herd(workers={"max": 1})
    first = connect(herd)
    pid = herd.workers()[0].pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    in_use = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(set(range(1000)) - in_use), limits[1]))
    with begin_login(herd) as latecomer:
        wait_until(lambda: "ulimit -n" in caplog.text)
        # A worker that spun would never go to sleep.
        before = context_switches([pid])
        wait_until(lambda: context_switches([pid]) >= before + 2)
        assert herd.stats().accept.empty_wakeups < 1000
        assert herd.stats().listen.queued == 1
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        finish_login(latecomer)
    assert first.value("SELECT 1") == "1"


def test_clients_of_a_killed_worker_stop_counting(start_herd, connect):
    herd = start_herd(workers={"max": 2}, listen={"max_clients": 1})
    connect(herd)
    (pid,) = [worker.pid for worker in herd.workers() if worker.clients]
    with begin_login(herd) as latecomer, stopped(pid):
        wait_until(lambda: herd.stats().listen.queued == 1)
        os.kill(pid, signal.SIGKILL)
        finish_login(latecomer)
