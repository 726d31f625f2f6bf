"""Plays a script straight against PostgreSQL and again through the pooler, and compares the replies."""

import contextlib
import itertools
import secrets

import pytest

from pgherd import Herd
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

POOL_SIZE = 6
ROUTES = {
    "shuffled": {"mode": "transaction", "shuffle": True},  # state must follow its client
    "reused": {"mode": "transaction"},  # and must not stay for the next
    "session": {"mode": "session"},
}
TRANSACTION_ROUTES = ("shuffled", "reused")
USER = "playwright"
GATE = "pg_advisory_xact_lock(4242)"  # a statement that calls this waits while the gate is shut

FRESH_SCHEMA = """
    SET client_min_messages = warning;
    DROP SCHEMA IF EXISTS public, "Other, one" CASCADE;
    CREATE SCHEMA public;
    CREATE SCHEMA "Other, one";
    GRANT ALL ON SCHEMA public TO public;
    CREATE VIEW place AS SELECT 'public' AS name;
    CREATE VIEW "Other, one".place AS SELECT 'other' AS name;
    CREATE TABLE items (id int);
"""
END_SESSIONS = """
    SELECT pg_terminate_backend(pid, 2000) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
"""
BUSY_SESSIONS = """
    SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
"""


def ready_count(step):
    """How many ReadyForQuery messages answer these bytes, outside COPY."""
    count = 0
    while step:
        count += step[:1] in b"QSF"
        step = step[1 + int.from_bytes(step[1:5]) :]
    return count


def lines_of(replies):
    """Changes of parameters come last and sorted: the protocol gives them no place."""
    changes = sorted(repr(reply) for reply in replies if reply.kind == "S")
    return [repr(reply) for reply in replies if reply.kind != "S"] + changes


class Actor(RawClient):
    """A client whose traffic is written to a transcript."""

    transcript = None

    def send(self, *parts):
        if self.transcript is not None:
            self.transcript.append(f"> {b''.join(parts)[:200]}")
        super().send(*parts)

    def read(self, until="Z", count=1):
        replies = super().read(until, count)
        self.transcript += lines_of(replies)
        senders = [int.from_bytes(reply.body[:4]) for reply in replies if reply.kind == "A"]
        self.transcript += [f"notified by itself: {sender == self.pid}" for sender in senders]
        return replies

    def say(self, *steps):
        """Each step is SQL, or messages that are sent at once; all its replies are read before the next."""
        for step in steps:
            data = query(step) if isinstance(step, str) else step
            replies = self.ask(data, count=ready_count(data))
        return replies


class Play:
    """What a script works with. `admin` is always a direct connection, and is not recorded."""

    def __init__(self, dsn, admin, *, is_pooled, herd=None):
        self.dsn, self.admin, self.is_pooled, self.herd = dsn, admin, is_pooled, herd
        self.transcript = []
        self._actors = []

    def client(self, **startup):
        actor = Actor(self.dsn, **startup)
        actor.transcript = self.transcript
        self._actors.append(actor)
        return actor

    def note(self, *facts):
        self.transcript += map(repr, facts)

    def others_see(self, sql, pinned=None):
        """Record what new clients get, on all server connections but those of the `pinned` clients."""
        if pinned is None:
            pinned = sum(not actor.stream.closed for actor in self._actors)
        count = POOL_SIZE - pinned if self.is_pooled else 1
        seen = set()
        for _ in range(2 if self.is_pooled else 1):
            with contextlib.ExitStack() as stack:
                others = [stack.enter_context(RawClient(self.dsn)) for _ in range(count)]
                seen |= {tuple(lines_of(other.sql(f"BEGIN; {sql}"))) for other in others}
                for other in others:
                    other.sql("ROLLBACK")
        self.note(sorted(seen))

    def wait_for(self, sql, value):
        wait_until(lambda: self.admin.value(sql) == value, f"{sql} to give {value}")

    def wait_for_quiet(self):
        self.wait_for(BUSY_SESSIONS, "0")

    def close(self):
        for actor in self._actors:
            actor.close()


@contextlib.contextmanager
def shut_gate(admin):
    """Yields a function that returns once a statement waits at the gate."""
    admin.rows("SELECT pg_advisory_lock(4242)")
    waiters = """SELECT FROM pg_locks JOIN pg_database ON oid = database
                 WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()"""
    try:
        yield lambda: wait_until(lambda: admin.rows(waiters), "a statement to reach the gate")
    finally:
        admin.rows("SELECT pg_advisory_unlock(4242)")


class Stage:
    """One database, reached directly or by any of the pooler's routes."""

    def __init__(self, herd, direct_dsn, admin):
        self.herd, self.direct_dsn, self.admin = herd, direct_dsn, admin
        self._direct_transcripts = {}

    def dsn(self, route):
        return self.herd.dsn(database=route, user=USER)

    @contextlib.contextmanager
    def playing(self, route=None):
        """A Play on a fresh schema; with no route, a direct one."""
        dsn = self.dsn(route) if route else self.direct_dsn
        with contextlib.closing(Play(dsn, self.admin, is_pooled=route is not None, herd=self.herd)) as play:
            play.wait_for_quiet()
            self.admin.rows(FRESH_SCHEMA)
            try:
                yield play
            except BaseException:
                self.admin.rows(END_SESSIONS)  # so that what leaked fails no other test
                raise

    def compare(self, route, script, *arguments):
        key = script, repr(arguments)
        if key not in self._direct_transcripts:
            with self.playing() as direct:
                script(direct, *arguments)
            assert direct.transcript, "the script recorded nothing"
            self._direct_transcripts[key] = direct.transcript
        with self.playing(route) as pooled:
            script(pooled, *arguments)
            require_same(self._direct_transcripts[key], pooled.transcript)


def require_same(direct, pooled):
    for at, (wanted, got) in enumerate(itertools.zip_longest(direct, pooled)):
        if wanted != got:
            parts = {
                "after": direct[max(at - 6, 0) : at],
                "direct": direct[at:][:4],
                "pooled": pooled[at:][:4],
            }
            report = [f"{title}:\n  " + "\n  ".join(lines) for title, lines in parts.items()]
            pytest.fail("\n".join(["the replies differ", *report]), pytrace=False)


@contextlib.contextmanager
def staged(postgres, routes=ROUTES, **settings):
    name = f"stage_{secrets.token_hex(4)}"
    with RawClient(postgres.dsn()) as superuser:
        if not superuser.rows(f"SELECT FROM pg_roles WHERE rolname = '{USER}'"):
            superuser.rows(f"CREATE ROLE {USER} SUPERUSER LOGIN IN ROLE trust_logins")
            superuser.rows('CREATE ROLE understudy; CREATE ROLE "Extra" IN ROLE understudy')
        superuser.rows(f"CREATE DATABASE {name}")
        direct_dsn = postgres.dsn(name, USER)
        herd = Herd(
            backends=[postgres.url],
            listen={"port": 0},
            auth={"method": "trust"},
            users={USER: {"password": "unused"}},
            pool={"size": POOL_SIZE},
            databases={route: {"dbname": name, "pool": pool} for route, pool in routes.items()},
            **settings,
        )
        with herd, RawClient(direct_dsn) as admin:
            yield Stage(herd, direct_dsn, admin)
        superuser.rows(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="module")
def stage(postgres):
    with staged(postgres, workers={"max": 2}) as running:
        yield running


def as_direct(cases=None, routes=tuple(ROUTES)):
    """Make a test of `script(play)`, or one of `script(play, case)` for each of the named `cases`."""

    def make_test(script):
        @pytest.mark.parametrize("route", routes)
        @pytest.mark.parametrize(
            "arguments", [[case] for case in cases.values()] if cases else [[]], ids=cases or [""]
        )
        def test(stage, route, arguments):
            stage.compare(route, script, *arguments)

        return test

    return make_test
