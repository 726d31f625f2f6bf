"""Wrong passwords slow their own source and user, and no one else."""

import time

import pytest

from pgherd import Herd
from tests.support.logins import PASSWORD, Stranger, attempt, md5_secret
from tests.support.messages import frame, startup, terminated
from tests.support.raw import scram_answer
from tests.support.waiting import wait_until

FREE_FAILURES = 5
WRONG = "password authentication failed"


def send_proof(client, user, password, source):
    client.send(b"PROXY TCP4 %b 127.0.0.1 1 2\r\n" % source.encode())
    first = frame("p", terminated("SCRAM-SHA-256"), (9).to_bytes(4), b"n,,n=,r=a")
    challenge = client.ask(startup({"user": user, "database": "postgres"}), first, until="R", count=2)[1]
    client.send(frame("p", scram_answer(password, "n=,r=a", challenge.body[4:].decode())))


@pytest.mark.parametrize("method", ["scram-sha-256", "md5", "passthrough"])
def test_after_five_failures_even_the_right_password_waits_for_its_turn(pooler, make_role, method):
    role = f"guessed_{method}"
    make_role("IN ROLE by_md5", name=role, secret=md5_secret(role) if method == "md5" else None)
    pooler.configure(auth={"method": method})
    began = time.monotonic()
    assert all(WRONG in attempt(pooler, role, "wrong") for _ in range(FREE_FAILURES))
    assert attempt(pooler, role) == role
    assert time.monotonic() - began > 0.9


def test_guesses_over_many_connections_share_one_rate_and_spare_all_others(pooler, role, make_role):
    other = make_role()
    pooler.configure(auth={"proxy_from": ["127.0.0.0/8"]})
    before, began = pooler.stats(), time.monotonic()
    guessers = [Stranger(pooler) for _ in range(30)]
    try:
        for guesser in guessers:
            send_proof(guesser, role, "wrong", "198.51.100.1")
        for user, source in ((role, "198.51.100.2"), (other, "198.51.100.1")):
            with Stranger(pooler) as client:
                send_proof(client, user, PASSWORD, source)
                assert client.read().kinds.endswith("Z")
        wait_until(lambda: (pooler.stats() - before).clients.login_failures > FREE_FAILURES)
        verdicts = (pooler.stats() - before).clients.login_failures
        assert verdicts <= FREE_FAILURES + len(pooler.workers()) + time.monotonic() - began
    finally:
        for guesser in guessers:
            guesser.close()
    wait_until(lambda: pooler.stats().clients.total == 0)


def test_unknown_user_is_slowed_alike(pooler):
    began = time.monotonic()
    assert all(WRONG in attempt(pooler, "nobody_at_all") for _ in range(FREE_FAILURES + 1))
    assert time.monotonic() - began > 0.9


def test_a_worker_for_one_client_is_not_kept_waiting(server, role):
    with Herd(
        backends=[f"{server.url}?sslmode=disable"], workers={"max": 2, "clients_per_worker": 1}
    ) as herd:
        wait_until(lambda: "too many failed logins" in attempt(herd, role, "wrong"))
        wait_until(lambda: attempt(herd, role) == role)
