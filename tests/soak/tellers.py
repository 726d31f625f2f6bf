"""Clients that move money, and check that every reply and every setting is their own."""

import random
import threading
import time

import psycopg

from tests.soak.site import ACCOUNTS, PASSWORD, USER

WHOSE = """SELECT %s::text, current_setting('application_name'),
                  coalesce(current_setting('app.tag', true), ''), current_setting('lock_timeout'),
                  to_regclass('pg_temp.scratch') IS NOT NULL"""
# Connections that end, waits that time out, and cancels. Anything else no direct connection would have said.
EXCUSED_STATES = ("08000", "08003", "08006", "53", "55P03", "57", "25P03")


class Teller(threading.Thread):
    def __init__(self, site, name, seed):
        super().__init__(name=name, daemon=True)
        self.site = site
        self.dice = random.Random(f"{seed} {name}")
        self.acknowledged = set()
        self.progressed_at = time.monotonic()
        self.doing = "starting"
        self.serial = 0

    def run(self):
        while not self.site.over.is_set():
            try:
                self._serve_one_connection()
            except psycopg.Error as error:
                excused = error.sqlstate.startswith(EXCUSED_STATES) if error.sqlstate else _is_loss(error)
                if not excused:
                    self.site.violate(f"{self.name}, {self.doing}: unexpected {error.sqlstate} {error!r}")
                self.site.counts["client errors"] += 1
                self.site.over.wait(0.05)
            except Exception as error:
                self.site.violate(f"{self.name}, {self.doing}: {error!r}")
            self.progressed_at = time.monotonic()

    def _serve_one_connection(self):
        self.doing = "connecting"
        self.tag, self.lock_timeout, self.has_scratch = "", "9s", False
        self.connection = psycopg.connect(
            host="127.0.0.1",
            port=self.site.port,
            dbname="postgres",
            user=USER,
            password=PASSWORD,
            sslmode=self.dice.choice(["disable", "disable", "require"]),
            application_name=self.name,
            options="-c lock_timeout=9s",
            autocommit=True,
            prepare_threshold=self.dice.choice([0, 2, None]),
        )
        weights = {
            self._transfer: 30,
            self._check: 20,
            self._set: 8,
            self._reset: 2,
            self._pipeline: 5,
            self._copy: 4,
            self._cancel: 1,
            self._pin: 2,
        }
        try:
            for act in self.dice.choices(list(weights), list(weights.values()), k=self.dice.randint(1, 150)):
                if self.site.over.is_set():
                    break
                self.doing = act.__name__.strip("_")
                self.serial += 1
                act()
                self.site.counts[self.doing] += 1
                self.progressed_at = time.monotonic()
        finally:
            self.connection.close()

    def _expect(self, got, wanted):
        if got != wanted:
            self.site.violate(f"{self.name}, {self.doing}: crossed reply or state: {got} is not {wanted}")

    def _check(self):
        mark = f"{self.name} {self.serial}"
        row = self.connection.execute(WHOSE, [mark]).fetchone()
        self._expect(row, (mark, self.name, self.tag, self.lock_timeout, self.has_scratch))

    def _transfer(self):
        payer, payee = sorted(self.dice.sample(range(1, ACCOUNTS + 1), 2))
        amount = self.dice.randint(1, 100)
        with self.connection.transaction():
            for change in ((-amount, payer), (amount, payee)):
                self.connection.execute("UPDATE accounts SET balance = balance + %s WHERE id = %s", change)
            self._check()
            self.connection.execute("INSERT INTO transfers VALUES (%s, %s)", [self.name, self.serial])
        self.acknowledged.add(self.serial)

    def _set(self):
        tag, lock_timeout = f"{self.name} {self.serial}", f"{self.dice.randint(10, 14)}s"
        kept = self.dice.random() < 0.8
        with self.connection.transaction(force_rollback=not kept):
            self.connection.execute("SELECT set_config(%s, %s, false)", ["app.tag", tag])
            self.connection.execute(f"SET lock_timeout = '{lock_timeout}'")
        if kept:
            self.tag, self.lock_timeout = tag, lock_timeout

    def _reset(self):
        self.connection.execute("RESET ALL")
        self.tag, self.lock_timeout = "", "9s"

    def _pipeline(self):
        marks = [f"{self.name} {self.serial} {number}" for number in range(self.dice.randint(2, 20))]
        with self.connection.pipeline():
            cursors = [self.connection.execute("SELECT %s::text", [mark]) for mark in marks]
        self._expect([cursor.fetchone()[0] for cursor in cursors], marks)

    def _copy(self):
        count = self.dice.randint(1, 2000)
        with self.connection.transaction(force_rollback=True), self.connection.cursor() as cursor:
            with cursor.copy("COPY copied FROM STDIN") as copy:
                copy.write(f"{self.name}\n" * count)
            with cursor.copy("COPY copied TO STDOUT") as copy:
                self._expect(b"".join(copy) == f"{self.name}\n".encode() * count, True)

    def _cancel(self):
        canceller = threading.Timer(self.dice.random() / 20, self._send_cancel)
        canceller.start()
        try:
            self.connection.execute("SELECT pg_sleep(0.1)")
        except psycopg.errors.QueryCanceled:
            self.site.counts["cancelled"] += 1
        finally:
            canceller.join()

    def _send_cancel(self):
        try:
            self.connection.cancel_safe()
        except psycopg.Error:
            self.site.counts["cancels lost"] += 1

    def _pin(self):
        self.connection.execute("CREATE TEMP TABLE scratch AS SELECT current_setting('application_name')")
        self.has_scratch = True
        self._check()
        self._expect(self.connection.execute("TABLE scratch", prepare=False).fetchall(), [(self.name,)])
        self.connection.execute("DROP TABLE scratch")
        self.has_scratch = False


def _is_loss(error):
    """libpq's own errors have no SQLSTATE. Those about what the server sent are never excused."""
    garbled = (
        "synchronization",
        "unexpected message",
        "unexpected response",
        "arrived from server while idle",
    )
    return isinstance(error, psycopg.OperationalError) and not any(text in str(error) for text in garbled)
