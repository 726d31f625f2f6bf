"""What the tellers were told of their transfers, against what the database holds."""

import contextlib
from collections import Counter

import psycopg

from tests.soak import errors

_UNBALANCED = """
    SELECT id FROM accounts
    WHERE balance <> (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payee = id)
                   - (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payer = id)"""


class Books:
    def __init__(self, journal):
        self._journal = journal
        self._acknowledged = set()
        self._in_doubt = set()  # any other transfer must not have been applied
        self._refusals = {}

    @contextlib.contextmanager
    def committing(self, mark):
        try:
            yield
        except psycopg.Error as error:
            if errors.says_it_did_not_run(error):
                self._refusals[mark] = f"{error.sqlstate} {error}"
                self._journal.count("commits refused")
            else:
                self._in_doubt.add(mark)
                self._journal.count("commits in doubt")
            raise
        self._acknowledged.add(mark)
        self._journal.count("commits acknowledged")

    def audit(self, cluster):
        """Call while nothing runs. The books then start afresh, so that they take no more room with time."""
        applied = Counter(mark for (mark,) in cluster.sql("SELECT mark FROM transfers"))
        findings = {
            "commit missing": self._acknowledged - applied.keys(),
            "applied twice": [mark for mark, count in applied.items() if count > 1],
            "applied though reported as not run": [
                f"{mark}, after {self._refusals.get(mark, 'no COMMIT')}"
                for mark in applied.keys() - self._acknowledged - self._in_doubt
            ],
            "applied in part": [f"account {number}" for (number,) in cluster.sql(_UNBALANCED)],
        }
        for check, marks in findings.items():
            if marks:
                self._journal.violate(check, f"{len(marks)} in all: {sorted(marks)[:10]}")
        self._acknowledged.clear()
        self._in_doubt.clear()
        self._refusals.clear()
        cluster.sql(
            "DELETE FROM transfers; UPDATE accounts SET balance = 0", "VACUUM accounts, transfers, copied"
        )
