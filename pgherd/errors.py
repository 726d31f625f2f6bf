"""The exceptions that pgherd raises on purpose. Their text is fit to show as it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


class PgherdError(Exception):
    """Something that the operator can mend: a port in use, an unreachable backend."""


@dataclass(frozen=True)
class Problem:
    """What is wrong with one setting."""

    key: str  # dotted; empty if no one key is at fault
    message: str
    origin: str = ""  # the file, variable or flag that gave the value

    def __str__(self) -> str:
        return ": ".join(part for part in (self.origin, self.key, self.message) if part)


class SettingsError(PgherdError, ValueError):
    """The settings cannot be used. Nothing has been changed."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    @classmethod
    def at(cls, key: str, message: str, origin: str = "") -> SettingsError:
        return cls([Problem(key, message, origin)])


class SettingsConflictError(PgherdError):
    """The settings have changed since the caller read them."""


class NotFoundError(PgherdError, LookupError):
    """There is no such client, worker or database."""


class NotRunningError(PgherdError):
    """The pooler has not started, or is on its way down."""


class PauseError(PgherdError):
    """A pause did not become quiet, and has been undone."""

    def __init__(self, message: str, blockers: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.blockers = tuple(blockers)
