"""What comes of a question about one login."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field


class UnavailableError(Exception):
    """Something that the decision needs cannot be asked. The client is refused, and may try again."""


@dataclass(frozen=True)
class Accepted:
    identity: str | None = None  # who it has shown that it is, if that is yet to be compared with the user
    reply: bytes = b""


@dataclass(frozen=True)
class Refused:
    cause: str  # for the log alone


@dataclass(frozen=True)
class Continued:
    """The client gets `reply`, and its next message goes to `take_next`."""

    reply: bytes
    take_next: Callable[[bytes], Awaitable[Outcome]] = field(repr=False)


Outcome = Accepted | Refused | Continued
