"""Limits on strangers and on clients."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgherd import Herd
from tests.support.fake_server import VICTIM, FakeServer, request
from tests.support.logins import Stranger, attempt, raw
from tests.support.messages import frame, startup
from tests.support.waiting import wait_until


def test_slow_login_is_ended(pooler, role):
    with raw(pooler, role) as established:
        pooler.configure(limits={"login_timeout": "200ms"})
        with Stranger(pooler) as silent, Stranger(pooler) as halfway:
            assert halfway.ask(startup({"user": role})).sqlstate == silent.read().sqlstate == "57014"
        assert established.value("SELECT 1") == "1"


def test_oldest_stranger_makes_room_for_a_new_client(server, role):
    settings = {"workers": {"max": 1}, "limits": {"max_pending_logins": 200}}
    with (
        Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd,
        contextlib.ExitStack() as stack,
    ):
        established = stack.enter_context(raw(herd, role))
        strangers = [stack.enter_context(Stranger(herd)) for _ in range(300)]
        assert {stranger.read().sqlstate for stranger in strangers[:100]} == {"53300"}
        assert herd.stats().clients.total == 201
        assert attempt(herd, role) == role
        assert established.value("SELECT 1") == "1"
        assert strangers[-1].ask(startup({"user": role}), until="RE").kinds == "R"


def test_silent_connections_cannot_keep_a_full_pooler_shut(server, role):
    settings = {"workers": {"max": 1}, "listen": {"max_clients": 2}, "limits": {"login_timeout": "3s"}}
    with (
        Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd,
        Stranger(herd) as first,
        Stranger(herd),
    ):
        assert first.read().sqlstate == "53300"
        assert attempt(herd, role) == role


@pytest.mark.parametrize(("most", "sqlstate"), [(1, "53300"), (2, "57014")])
def test_slow_login_is_hurried_only_if_no_further_worker_may_start(server, most, sqlstate):
    class JustOne:
        def wanted_workers(self, board, limits, now):
            return 1

    settings = {"workers": {"max": most, "clients_per_worker": 1}, "limits": {"login_timeout": "2s"}}
    with Herd(backends=[server.url], spare_strategy=JustOne(), **settings) as herd, Stranger(herd) as slow:
        assert slow.read().sqlstate == sqlstate


@pytest.mark.parametrize("subject", ["role", "database"])
def test_max_clients_holds_when_workers_race(pooler, role, subject):
    limit = {"max_clients": 3}
    pooler.configure(**{"users": {role: limit}} if subject == "role" else {"databases": {"postgres": limit}})
    for _ in range(5):
        wait_until(lambda: pooler.stats().clients.total == 0)
        with ThreadPoolExecutor(8) as threads, contextlib.ExitStack() as stack:
            clients = [stack.enter_context(one) for one in threads.map(lambda _: raw(pooler, role), range(8))]
            errors = [client.greeting.error for client in clients if client.greeting.error]
        assert [error["C"] for error in errors] == ["53300"] * 5
        assert f"too many connections for {subject}" in errors[0]["M"]


def test_idle_client_is_ended(pooler, role):
    pooler.configure(users={role: {"pool": {"client_idle_timeout": "200ms"}}})
    with raw(pooler, role) as client:
        replies = client.read()
    assert (replies.kinds, replies.sqlstate) == ("E.", "57P05")


def test_idle_transaction_is_ended_and_rolled_back(pooler, admin, role):
    pooler.configure(pool={"idle_in_transaction_timeout": "200ms"})
    with raw(pooler, role) as client:
        client.rows("BEGIN; SELECT pg_advisory_xact_lock(7)")
        replies = client.read()
    assert (replies.kinds, replies.sqlstate) == ("E.", "25P03")
    wait_until(lambda: admin.execute("SELECT pg_try_advisory_xact_lock(7)").fetchone()[0])


def test_long_statement_is_cancelled_and_its_client_stays(pooler, role):
    with raw(pooler, role) as client:
        pooler.configure(pool={"query_timeout": "200ms"})
        assert client.sql("SELECT pg_sleep(30)").sqlstate == "57014"
        pooler.configure(pool={"query_timeout": 0})
        assert client.value("SELECT 1") == "1"


def test_pool_past_the_limit_is_refused(server, make_role):
    settings = {"workers": {"max": 1}, "pool": {"max_pools": 2}}
    with (
        Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd,
        contextlib.ExitStack() as stack,
    ):
        first, _, third = (stack.enter_context(raw(herd, make_role())) for _ in range(3))
        assert third.greeting.sqlstate == "53300" and "max_pools" in str(third.greeting.error)
        assert first.value("SELECT 1") == "1"


def test_drain_closes_silent_connections_and_answers_logins(server, role):
    with (
        Herd(backends=[f"{server.url}?sslmode=disable"], workers={"max": 1}) as herd,
        Stranger(herd) as silent,
        Stranger(herd) as halfway,
    ):
        halfway.ask(startup({"user": role}), until="R")
        herd.stop(drain=True)
        assert (silent.read().kinds, halfway.read().sqlstate) == (".", "57P03")


def test_guesses_under_passthrough_take_few_server_connections(pooler, server):
    def guess(stranger):
        stranger.ask(startup({"user": VICTIM}), until="R")
        stranger.send(frame("p", b"guess\0"))

    with contextlib.closing(FakeServer(server, [request(3), b""])) as fake, contextlib.ExitStack() as stack:
        pooler.configure(
            backends=[fake.url("sslmode=disable&connect_timeout=60")], auth={"method": "passthrough"}
        )
        for _ in range(30):
            guess(stack.enter_context(Stranger(pooler)))
        wait_until(lambda: len(fake.heard) >= 4)
        stack.close()
        wait_until(lambda: pooler.stats().clients.total == 0)
        assert len(fake.heard) <= 4 * len(pooler.workers())
