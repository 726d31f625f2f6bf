"""Clients that move money, and check that every reply and all their session's state is their own."""

import contextlib
import random
import threading
import time

import psycopg

from tests.soak import errors
from tests.soak.cluster import ACCOUNTS
from tests.soak.journal import PATIENCE_SECONDS, Symptom

_STATE = """
    current_setting('application_name'), session_user::text, current_setting('role'),
    coalesce(current_setting('app.tag', true), ''), current_setting('work_mem'), current_setting('TimeZone'),
    ARRAY(SELECT 'temporary ' || relname FROM pg_class WHERE oid = to_regclass('pg_temp.scratch')
          UNION ALL SELECT 'listen ' || pg_listening_channels()
          UNION ALL SELECT 'cursor ' || name FROM pg_cursors WHERE is_holdable
          UNION ALL SELECT 'prepare ' || name FROM pg_prepared_statements WHERE from_sql
          UNION ALL SELECT 'lock ' || objid FROM pg_locks
                    WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""
_FIRST_SETTINGS = {"role": "none", "tag": "", "work_mem": "5MB", "zone": "UTC"}
_ZONES = ["Europe/Oslo", "Asia/Tokyo", "America/Lima"]

# What makes the state, what reads the teller's mark back from it, what ends it, and how _STATE shows it.
_PINS = [
    (
        "CREATE TEMP TABLE scratch AS SELECT '{mark}'",
        "TABLE scratch",
        "DROP TABLE scratch",
        "temporary scratch",
    ),
    ("LISTEN {name}", "SELECT '{mark}' FROM pg_notify('{name}', '{mark}')", "UNLISTEN *", "listen {name}"),
    ("DECLARE {name} CURSOR WITH HOLD FOR SELECT '{mark}'", "FETCH {name}", "CLOSE {name}", "cursor {name}"),
    ("PREPARE {name} AS SELECT '{mark}'", "EXECUTE {name}", "DEALLOCATE {name}", "prepare {name}"),
    (
        "SELECT pg_advisory_lock_shared({number})",
        "SELECT '{mark}'",
        "SELECT pg_advisory_unlock_all()",
        "lock {number}",
    ),
]


class Teller:
    def __init__(self, site, books, number, user):
        self.name = f"{user}_{number}"
        self._site, self._journal, self._books = site, site.journal, books
        self._number, self._user = number, user
        self._dice = random.Random(f"{site.seed} {self.name}")
        self._serial = 0
        self._connection = None
        self._stopping = False
        self.doing, self.doing_since = None, 0.0
        self.succeeded_from = 0.0  # when its last step that went well began

        self._weights = {self._check: 12, self._set: 5, self._reset: 2, self._pipeline: 4, self._nap: 2}
        self._weights |= {self._cancel: 2, self._echo: 0.5, self._add_up: 1}
        if user != "cat":  # who may be on the standby
            self._weights |= {self._transfer: 15, self._transfer_at_once: 15, self._copy: 2, self._pin: 3}

    def start(self, steps=None):
        self._stopping = False
        return self._journal.start(self.name, self._work, steps)

    def stop(self):
        self._stopping = True

    def _work(self, steps):
        last = self._serial + steps if steps else float("inf")
        while not self._stopping and self._serial < last:
            if self._connect():
                with contextlib.closing(self._connection):
                    leaves_at = min(self._serial + self._dice.choice([3, 20, 150]), last)
                    while not self._stopping and self._serial < leaves_at and self._step():
                        self._journal.sleep(0)
            self._journal.sleep(0)
        self.doing = None

    def _begin(self, doing):
        self._serial += 1
        self._mark = f"{self.name} {self._serial}"
        self.doing_since, self.doing = time.monotonic(), doing

    def _connect(self):
        self._begin("connecting")
        self._settings, self._pins = dict(_FIRST_SETTINGS), []
        self._has_cancelled = self._is_leaving = False
        self._manner = self._dice.choice(["plain", "plain", "tls", "unix"])
        place = {"host": str(self._site.directory)} if self._manner == "unix" else {}
        try:
            self._connection = psycopg.connect(
                **self._site.login(self._user) | place,
                sslmode="require" if self._manner == "tls" else "disable",
                gssencmode="disable",
                application_name=self.name,
                options="-c work_mem=5MB -c TimeZone=UTC",
                autocommit=True,
                prepare_threshold=self._dice.choice([0, 2, None]),
            )
        except psycopg.OperationalError as error:
            self._journal.judge(errors.symptom_of_login(str(error)), self._told(error))
            self._journal.sleep(0.3)
            return False
        self._connection.add_notice_handler(self._on_notice)
        self._connection.add_notify_handler(lambda notice: self._expect(notice.payload, self._mark))
        self._journal.count(f"logins {self._manner}")
        return True

    def _step(self):
        """Returns whether the connection is fit for another."""
        (step,) = self._dice.choices(list(self._weights), list(self._weights.values()))
        self._begin(step.__name__.strip("_"))
        try:
            step()
        except psycopg.Error as error:
            self._judge(error)
            # After these, it is certain what the session holds, and it must go on holding that.
            is_known = step in (self._check, self._nap, self._transfer, self._transfer_at_once)
            return is_known and errors.says_it_did_not_run(error) and self._roll_back()
        self.succeeded_from = self.doing_since
        self._journal.count(f"steps {self.doing}")
        return not self._is_leaving

    def _roll_back(self):
        """psycopg closes a failed statement after the next, which must therefore not be a commit."""
        try:
            self._connection.rollback()
            self._check()
        except psycopg.Error as error:
            self._judge(error)
            return False
        return True

    def _judge(self, error):
        if "cannot exit pipeline mode" in str(error) and isinstance(error.__context__, psycopg.Error):
            error = error.__context__  # psycopg's own cleaning up has hidden it
        symptom = errors.symptom_of(error.sqlstate, str(error))
        if isinstance(error, psycopg.errors.PipelineAborted):
            symptom = errors.symptom_of(getattr(error.__context__, "sqlstate", None))
        if symptom is Symptom.TIMED_OUT and self._has_cancelled and symptom not in self._journal.excuses:
            symptom = Symptom.LATE_CANCEL
        self._journal.judge(symptom, self._told(error))

    def _told(self, error):
        return f"{self._mark} ({self._manner}), {self.doing}: {error.sqlstate} {' '.join(str(error).split())}"

    def _on_notice(self, notice):
        if not notice.sqlstate:  # libpq's, about a message that it did not expect
            self._expect(notice.message_primary, "no such notice")

    def _expect(self, got, wanted):
        if got != wanted:
            text = f"{self._mark} ({self._manner}), {self.doing}: got {got!r:.400}, not {wanted!r:.400}"
            self._journal.violate("crossed reply or state", text)

    def _run(self, statement, *values, **options):
        cursor = self._connection.execute(statement, values or None, **options)
        if self._connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._journal.count("transactions")
        return cursor

    def _ask(self, statement, *values):
        """Of a statement that returns the mark first. Each teller's text differs, under the same names."""
        tagged = statement.replace("SELECT", f"SELECT '{self.name}', %s::text,", 1)
        rows = self._run(tagged, self._mark, *values).fetchall()
        self._expect([row[:2] for row in rows], [(self.name, self._mark)])
        return rows[0][2:]

    def _check(self):
        self._expect(
            self._ask(f"SELECT {_STATE}"), (self.name, self._user, *self._settings.values(), self._pins)
        )
        self._expect(self._connection.info.parameter_status("TimeZone"), self._settings["zone"])

    def _add_up(self):
        self._expect(self._ask("SELECT sum(balance) FROM accounts"), (0,))

    def _nap(self):
        """A target for stray cancels."""
        self._ask("SELECT pg_sleep(0.01)")

    def _echo(self):
        """Larger than any buffer of the pooler's."""
        text = self._mark * self._dice.randint(1000, 50_000)
        self._expect(self._ask("SELECT %s::text", text), (text,))

    def _draw_transfer(self):
        """Accounts are locked in rising order, so no two transfers deadlock."""
        return *sorted(self._dice.sample(range(1, ACCOUNTS + 1), 2)), self._dice.randint(1, 100)

    def _transfer(self):
        payer, payee, amount = self._draw_transfer()
        self._run("BEGIN")
        for change in (-amount, payer), (amount, payee):
            update = "UPDATE accounts SET balance = balance + %s WHERE id = %s RETURNING %s::text"
            self._expect(self._run(update, *change, self._mark).fetchall(), [(self._mark,)])
        self._run("INSERT INTO transfers VALUES (%s, %s, %s, %s)", self._mark, payer, payee, amount)
        if self._dice.random() < 0.2:
            self._check()
        if self._dice.random() < 0.1:
            self._connection.rollback()
            return
        with self._books.committing(self._mark):
            self._expect(self._run("COMMIT").statusmessage, "COMMIT")

    def _transfer_at_once(self):
        """One statement, which a pooler that sent anything twice would apply twice."""
        with self._books.committing(self._mark):
            self._expect(
                self._ask("SELECT transfer(%s, %s, %s, %s)", self._mark, *self._draw_transfer()),
                (self._mark,),
            )

    def _set(self):
        role, zone = self._dice.choice(["none", "clerk"]), self._dice.choice(_ZONES)
        settings = {"role": role, "tag": self._mark, "work_mem": f"{10 + self._number}MB", "zone": zone}
        ending = self._dice.choice([None, None, "COMMIT", "ROLLBACK"])
        if ending:
            self._run("BEGIN")
        self._run("SELECT set_config(%s, %s, false)", "app.tag", self._mark)
        self._run(
            f"SET work_mem = '{settings['work_mem']}'; SET TIME ZONE '{zone}'; SET ROLE {role}", prepare=False
        )
        if ending:
            self._run(ending)
        if ending != "ROLLBACK":
            self._settings = settings

    def _reset(self):
        self._run("RESET ALL")
        self._settings = _FIRST_SETTINGS | {"role": self._settings["role"]}

    def _pipeline(self):
        marks = [f"{self._mark} {number}" for number in range(self._dice.randint(2, 20))]
        cursors = []
        with self._connection.pipeline() as pipeline:
            for mark in marks:
                cursors.append(self._run("SELECT %s::text", mark))
                if self._dice.random() < 0.1:
                    pipeline.sync()
        self._expect([cursor.fetchone()[0] for cursor in cursors], marks)

    def _copy(self):
        lines = f"{self._mark}\n".encode() * self._dice.choice([1, 30, 500])
        self._run("BEGIN")
        with self._connection.cursor() as cursor:
            with cursor.copy("COPY copied FROM STDIN") as copy:
                copy.write(lines)
            with cursor.copy("COPY copied TO STDOUT") as copy:
                self._expect(b"".join(copy), lines)
        self._connection.rollback()

    def _cancel(self):
        """The request races with the end of the statement, after which the server is another client's."""
        self._has_cancelled = True
        canceller = threading.Timer(self._dice.random() / 100, self._send_cancel)
        canceller.start()
        try:
            self._ask("SELECT pg_sleep(%s)", self._dice.random() / 50)
        except psycopg.errors.QueryCanceled:
            self._journal.count("statements cancelled")
        finally:
            canceller.join()
        self._nap()

    def _send_cancel(self):
        try:
            self._connection.cancel_safe(timeout=PATIENCE_SECONDS)
        except psycopg.Error as error:
            self._journal.judge(errors.symptom_of_login(str(error)), self._told(error))

    def _pin(self):
        names = {"mark": self._mark, "name": self.name, "number": self._number}
        make, read, end, shown = (text.format(**names) for text in self._dice.choice(_PINS))
        self._run(make, prepare=False)
        self._pins = [shown]
        self._check()
        self._expect(self._run(read, prepare=False).fetchall(), [(self._mark,)])
        self._is_leaving = self._dice.random() < 0.2  # and the pooler must clean up
        if not self._is_leaving:
            self._run(end, prepare=False)
            self._pins = []
            self._check()
