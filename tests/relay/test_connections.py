"""The time limits of the connections themselves: to servers, and from clients."""

from concurrent.futures import ThreadPoolExecutor

from pgherd import Herd
from tests.support.differential import GATE, shut_gate
from tests.support.messages import query
from tests.support.native import load_library
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

HOUR = 3600 * 10**9


def test_connections_opened_together_expire_over_the_last_tenth_of_their_lifetime(tmp_path):
    sources = ["tests/relay/lifetime_harness.c", "libworker/base/random.c", "libworker/base/log.c"]
    _, lib = load_library(tmp_path, "uint64_t expiry_at(uint64_t, uint64_t);", *sources)
    lives = [(lib.expiry_at(5 * HOUR, HOUR) - 5 * HOUR) / HOUR for _ in range(1000)]
    assert 0.9 <= min(lives) < 0.91 and 0.99 < max(lives) <= 1
    assert lib.expiry_at(5 * HOUR, 0) == 0


# Keepalive is silent while data waits to be sent, so only TCP_USER_TIMEOUT can end these two connections.


def test_a_server_that_takes_no_more_data_is_given_up(postgres, database):
    with (
        Herd(backends=[f"{postgres.url}?tcp_user_timeout=300"], workers={"max": 1}) as herd,
        RawClient(herd.dsn(database)) as client,
        RawClient(postgres.dsn(database)) as admin,
        shut_gate(admin),
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(client.send, query(f"SELECT {GATE}"), query(f"-- {'x' * 200_000}") * 100)
        assert client.read(until="E").sqlstate == "08006"


def test_a_client_that_takes_no_more_data_is_given_up(postgres):
    with (
        Herd(backends=[postgres.url], workers={"max": 1}, listen={"tcp_user_timeout": "300ms"}) as herd,
        RawClient(herd.dsn()) as client,
    ):
        client.send(query("SELECT repeat('x', 10000) FROM generate_series(1, 10000)"))
        wait_until(lambda: herd.stats().clients.total == 0)
