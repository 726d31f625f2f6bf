"""The one door to statements, events and history, for the API and the library alike."""

import math
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from pgherd.config.base import parse_duration
from pgherd.errors import SettingsError
from pgherd.journal import Journal
from pgherd.model import Event, Sample, Severity
from pgherd.observe.blockers import Blockers
from pgherd.observe.history import History
from pgherd.observe.statements import Statements

FIRST_UNIX_TIME = 1e9  # no duration is so long

Since = datetime | timedelta | float | str | None


def unix_time(since: Since) -> float:
    """An instant, or how long ago it was. None and 0 are the beginning."""
    if isinstance(since, datetime):
        return since.timestamp()
    if isinstance(since, timedelta):
        return time.time() - since.total_seconds()
    try:
        number = float(since or 0)
    except ValueError:
        number = math.nan
    if math.isfinite(number):
        return number if number == 0 or number >= FIRST_UNIX_TIME else time.time() - abs(number)
    try:
        return time.time() - parse_duration(since)
    except ValueError:
        pass
    try:
        # A "+" that was not escaped in a URL arrives as a space.
        text = str(since).strip().upper()
        return datetime.fromisoformat(text[:11] + text[11:].replace(" ", "+")).timestamp()
    except (ValueError, OverflowError):
        raise SettingsError.at(
            "since",
            'must be a duration such as "10min", a time such as "2026-03-02T09:14:00Z", or a Unix time',
        ) from None


def _seconds(step: timedelta | float | str) -> float:
    try:
        return step.total_seconds() if isinstance(step, timedelta) else parse_duration(step)
    except ValueError as error:
        raise SettingsError.at("step", str(error)) from None


@dataclass(frozen=True)
class Activity:
    statements: Statements
    blockers: Blockers
    _journal: Journal
    _history: History

    async def events(
        self,
        *,
        since: Since = None,
        kind: str | None = None,
        severity: Severity = "info",
        search: str = "",
        sort: str = "",
    ) -> list[Event]:
        start = unix_time(since)
        await self.statements.catch_up()
        words, severities = search.casefold().split(), get_args(Severity)
        found = [
            event
            for event in self._journal.events(since=start, kind=kind)
            if event.severity in severities[severities.index(severity) :]
            and all(word in _searched(event) for word in words)
        ]
        if name := sort.removeprefix("-"):
            found.sort(key=lambda event: getattr(event, name) or "", reverse=name != sort)
        return found

    def history(
        self, *, since: Since = None, step: timedelta | float | str = 0, **pool: str | None
    ) -> list[Sample]:
        return self._history.samples(since=unix_time(since), step=_seconds(step), **pool)


def _searched(event: Event) -> str:
    parts = (event.kind, event.message, event.query, event.by, event.address)
    return " ".join(filter(None, (*parts, event.database, event.user, event.application_name))).casefold()
