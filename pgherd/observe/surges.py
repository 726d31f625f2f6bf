"""Notice an application that suddenly sends far more statements than it did, and than all others."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

from pgherd.observe.statements import Key

FACTOR = 5
LEAST_RATE = 200
USUAL_SECONDS = 300
LEARNING_SECONDS = 5  # the load that a pooler finds when it starts is no surge
MAX_SENDERS = 200


class Surge(NamedTuple):
    commonest: Key
    rate: float
    usual_rate: float  # of all senders


class Surges:
    def __init__(self) -> None:
        self._usual: dict[tuple[str, str], float] = {}  # by database and application
        self._watched_seconds = 0.0

    def find(self, calls: Mapping[Key, int], seconds: float) -> Surge | None:
        """Takes the calls of the last `seconds`."""
        seconds = max(seconds, 1)  # the workers report once a second
        rates: dict[tuple[str, str], float] = collections.defaultdict(float)
        for key, count in calls.items():
            rates[key.database, key.application_name] += count / seconds
        usual, has_learnt = self._usual, self._watched_seconds >= LEARNING_SECONDS
        self._learn(rates, seconds)

        total = sum(usual.values())
        for sender in sorted(rates, key=rates.__getitem__, reverse=True):
            if has_learnt and rates[sender] >= max(LEAST_RATE, total, FACTOR * usual.get(sender, 0)):
                theirs = (key for key in calls if key[:2] == sender)
                return Surge(max(theirs, key=calls.__getitem__), rates[sender], total)
        return None

    def _learn(self, rates: Mapping[tuple[str, str], float], seconds: float) -> None:
        self._watched_seconds += seconds
        weight = min(seconds / min(self._watched_seconds, USUAL_SECONDS), 1)
        means = {
            sender: (1 - weight) * self._usual.get(sender, 0) + weight * rates.get(sender, 0)
            for sender in {*self._usual, *rates}
        }
        self._usual = dict(sorted(means.items(), key=lambda each: -each[1])[:MAX_SENDERS])
