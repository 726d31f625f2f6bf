"""A stranger cannot tell from the exchange whether a user exists."""

import pytest

from pgherd import Herd
from pgherd.auth.mock_scram import ScramSample, Shape, choose_shape
from pgherd.testing.postgres import Postgres
from tests.support.logins import PASSWORD, Stranger, attempt, scram_secret
from tests.support.messages import frame, startup, terminated


def challenge(target, user):
    """What is the same for all users, and the salt."""
    with Stranger(target) as stranger:
        offer = stranger.ask(startup({"user": user}), until="R")[0].body
        if offer[:4] == (5).to_bytes(4):
            return "md5", None
        first = frame("p", terminated("SCRAM-SHA-256"), (9).to_bytes(4), b"n,,n=,r=a")
        _, salt, iterations = stranger.ask(first, until="R")[0].body.split(b",")
    return (offer, len(salt), iterations), salt


@pytest.mark.parametrize("method", ["scram-sha-256", "md5"])
def test_unknown_user_looks_like_a_wrong_password(pooler, method):
    pooler.configure(auth={"method": method}, users={"known": {"password": PASSWORD}})
    assert challenge(pooler, "ghost")[0] == challenge(pooler, "known")[0]
    assert challenge(pooler, "ghost") == challenge(pooler, "ghost")
    assert method == "md5" or challenge(pooler, "ghost") != challenge(pooler, "phantom")
    assert attempt(pooler, "known", "wrong").replace("known", "ghost") == attempt(pooler, "ghost", "wrong")


def test_unknown_users_are_shown_the_iterations_of_the_servers_roles():
    with Postgres() as server:
        server.sql(f"CREATE ROLE found LOGIN PASSWORD '{scram_secret(iterations=5000)}'")
        with Herd(backends=[server.url], users={"plain": {"password": "x"}}, workers={"max": 1}) as herd:
            shown = {challenge(herd, user)[0] for user in ("ghost", "found", "plain", server.user)}
            assert shown == {challenge(server, "found")[0]}
            assert attempt(herd, server.user, server.password) == server.user


def test_unknown_users_are_shown_the_iterations_of_listed_secrets(server):
    users = {"known": {"password": scram_secret(iterations=77)}}
    with Herd(backends=[server.url], users=users, auth={"lookup": False}, workers={"max": 1}) as herd:
        assert challenge(herd, "ghost")[0] == challenge(herd, "known")[0]


@pytest.mark.python_only
def test_a_changed_scram_iterations_decides_and_otherwise_the_commonest():
    sample = ["9:c2FsdA==", "9:c2FsdA==", "4096:c2FsdA==", "broken"]
    assert choose_shape([], [ScramSample.of("10000", sample)]) == Shape(10000, 16)
    assert (
        choose_shape([], [ScramSample.of("4096", sample)])
        == choose_shape([], [ScramSample.of(None, sample)])
        == (9, 4)
    )
    assert choose_shape([Shape(0, 0)], []) == Shape(4096, 16)
