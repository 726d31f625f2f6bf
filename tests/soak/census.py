"""The pool limit, checked at every login that PostgreSQL logs. Sampling would miss a brief excess."""

import re
import threading

from tests.soak.cluster import DATABASE_OF
from tests.soak.journal import Symptom

_ENTRY = re.compile(r"\[(\d+)\] (\S*) (?:LOG:  (connection authorized|disconnection|database system)|FATAL)")
_OUTSIDE_THE_POOLS = "application_name=pgherd notifier"


class Census:
    def __init__(self, journal, logs, settings):
        self._journal = journal
        self._users_by_pid = {log: {} for log in logs}
        self._lock = threading.RLock()
        self.limits = _pool_sizes(settings)

    def allow(self, settings):
        """A lower size takes hold as connections come free, so it counts only from the next `restart`."""
        self.limits = {user: max(size, self.limits[user]) for user, size in _pool_sizes(settings).items()}

    def restart(self, settings):
        """Call while the pooler has no server connection."""
        self.limits = _pool_sizes(settings)

    def update(self):
        with self._lock:
            for log, users in self._users_by_pid.items():
                for entry in filter(None, map(_ENTRY.search, log.new_lines())):
                    pid, user, event = entry.groups()
                    if event == "database system":  # starting or stopping; after a crash no end is logged
                        if "shut down" in entry.string or "interrupted" in entry.string:
                            users.clear()
                    elif event != "connection authorized":
                        users.pop(pid, None)
                    elif user in self.limits and _OUTSIDE_THE_POOLS not in entry.string:
                        users[pid] = user
                        if complaint := self._complaint(users, user, self.limits[user]):
                            self._journal.judge(Symptom.EXCESS, f"{complaint}, at {entry.string[11:23]}")

    def excess(self, limit=None):
        """Names the connections that are now past their pool's size, or past `limit`."""
        with self._lock:
            self.update()
            complaints = (
                self._complaint(users, user, size if limit is None else limit)
                for users in self._users_by_pid.values()
                for user, size in self.limits.items()
            )
            return next(filter(None, complaints), None)

    @staticmethod
    def _complaint(users, user, limit):
        pids = [pid for pid, owner in users.items() if owner == user]
        return len(pids) > limit and f"PostgreSQL has {len(pids)} connections of {user}, not {limit}: {pids}"


def _pool_sizes(settings):
    # A listed user is kept warm in every database, and the log does not tell its pools apart.
    warmed = len(DATABASE_OF) * (settings.get("pool.min_size") or 0)
    sizes = {}
    for user, database in DATABASE_OF.items():
        keys = f"users.{user}.pool.size", f"databases.{database}.pool.size", "pool.size"
        sizes[user] = next(filter(None, map(settings.get, keys))) + warmed
    return sizes
