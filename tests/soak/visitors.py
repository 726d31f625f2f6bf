"""Faults that are clients: ones that misbehave, in the pools that the tellers use."""

import contextlib
import random
import time
from urllib.parse import quote

from tests.soak import errors
from tests.soak.journal import PATIENCE_SECONDS, Symptom
from tests.support.messages import CLOSED, COPY_DONE, SYNC, copy_data, extended, parse, query
from tests.support.raw import RawClient

_FOR_EVER = query("SELECT pg_sleep(1000)")


def _visit(site, dice, work):
    """Log in, leave state that a teller would notice, do `work`, and vanish."""
    login = site.login(dice.choice(["ann", "bob"]))
    dsn = f"postgresql://{login['user']}:{quote(login['password'])}@127.0.0.1:{site.port}/{login['dbname']}"
    symptom = Symptom.NO_LOGIN
    try:
        client = RawClient(dsn, timeout=PATIENCE_SECONDS, application_name="visitor")
        with contextlib.closing(client.socket), client.stream:
            if client.greeting[-1] is CLOSED:
                symptom = errors.symptom_of_login(client.greeting.error.get("M", "connection is closed"))
                raise ConnectionError(client.greeting)
            symptom = Symptom.LOST
            if _is_answered(site, client.sql("SET app.tag = 'visitor'"), None):
                work(client)
    except TimeoutError as error:
        site.journal.violate("hang", f"a visitor, in {work.__name__}: {error}")
    except AssertionError as error:
        if "authentication request 3 " not in str(error):  # RawClient cannot log in under passthrough
            raise
    except ConnectionError as error:
        site.journal.judge(symptom, f"a visitor, in {work.__name__}: {error!r}")


def _is_answered(site, replies, sqlstate):
    if replies.sqlstate == sqlstate and (sqlstate or replies[-1] is not CLOSED):
        return True
    symptom = errors.symptom_of(replies.sqlstate, "connection is closed" if replies[-1] is CLOSED else "")
    site.journal.judge(symptom, f"a visitor got {replies[-3:]}, not {sqlstate or 'success'}")
    return False


def cut_a_client(site, dice):
    """In mid-message, having taken money that it never commits."""
    padding = " " * dice.choice([0, 0, 400_000])
    parts = [
        query(f"BEGIN; SET work_mem = '99MB'{padding}"),
        extended("UPDATE accounts SET balance = balance - $1 WHERE id = 1", f"1{padding}") + SYNC,
        parse("SELECT 'visitor'", "_pg3_0") + SYNC,
        query("COPY copied FROM STDIN") + copy_data(f"visitor{padding}\n") + COPY_DONE,
    ]
    *whole, last = parts[: dice.randint(1, len(parts))]

    def break_off(client):
        if all(_is_answered(site, client.ask(part), None) for part in whole):
            client.send(last[: dice.randint(1, len(last) - 1)])
            site.journal.sleep(dice.random() / 20)

    _visit(site, dice, break_off)


def stall_a_reader(site, dice):
    """It stops reading, and then either goes on to find every row in order, or vanishes."""
    rows = 600

    def stall(client):
        client.send(query(f"SELECT n, repeat('visitor', 3000) FROM generate_series(1, {rows}) AS n"))
        site.journal.sleep(dice.random())
        wanted = [(str(number + 1), "visitor" * 3000) for number in range(rows)]
        if dice.random() < 0.5 and _is_answered(site, got := client.read(), None) and got.rows != wanted:
            site.journal.violate("crossed reply or state", "a reader that had stalled got wrong rows")

    _visit(site, dice, stall)


def cancel_wildly(site, dice):
    """With the keys of a client that is idle and of one that has gone, and with a wrong key."""

    def cancel(client):
        try:
            for key in [client.key, client.key[:4] + dice.randbytes(4)] * 5:
                client.cancel(key=key)
            client.send(_FOR_EVER)
            site.journal.sleep(dice.random() / 20)
            client.vanish()
            for _ in range(10):
                client.cancel()
        except ConnectionError as error:
            site.journal.judge(Symptom.NO_LOGIN, f"a visitor's cancel request: {error!r}")

    _visit(site, dice, cancel)


def surge(site, dice):
    """Enough queries a second for `auto` to gather the busy clients on one worker."""

    def rush(client):
        ends_at = time.monotonic() + 2.5
        while time.monotonic() < ends_at:
            marks = [f"visitor {client.pid} {time.monotonic()} {number}" for number in range(100)]
            replies = client.ask(*(extended("SELECT $1::text", mark) for mark in marks), SYNC)
            if not _is_answered(site, replies, None):
                return
            if replies.rows != [(mark,) for mark in marks]:
                site.journal.violate("crossed reply or state", f"{marks[0]} got {replies.rows[:5]}")

    with site.changed({"accept.strategy": "auto"}):
        seeds = [dice.random() for _ in range(3)]
        site.journal.join(
            [site.journal.start("surge", _visit, site, random.Random(seed), rush) for seed in seeds]
        )


def outstay_the_limits(site, dice):
    """Each of these would wait for ever, but for the limit that it tries."""
    site.journal.excuse(Symptom.TIMED_OUT, Symptom.LOST, Symptom.GAVE_UP, Symptom.NO_LOGIN)

    def run_too_long(client):
        with site.changed({"pool.query_timeout": "100ms"}):
            _is_answered(site, client.ask(_FOR_EVER), "57014")

    def idle_too_long(client):
        if _is_answered(site, client.sql("BEGIN"), None):
            with site.changed({"pool.idle_in_transaction_timeout": "100ms"}):
                _is_answered(site, client.read(), "25P03")

    def wait_too_long(client):
        with site.changed({"pool.wait_timeout": "100ms"}), site.paused():
            _is_answered(site, client.sql("SELECT"), "57P03")

    for work in run_too_long, idle_too_long, wait_too_long:
        _visit(site, dice, work)
