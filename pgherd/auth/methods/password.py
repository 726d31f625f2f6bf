"""What LDAP and PAM have in common: a password that another service judges."""

from __future__ import annotations

import hmac
import os
from collections.abc import Awaitable, Callable

from pgherd.auth.outcome import Accepted, Outcome
from pgherd.auth.rules.matching import LoginRequest
from pgherd.auth.slow_calls import SlowCalls
from pgherd.component import RunTask
from pgherd.config.auth import AuthSettings

Judge = Callable[[LoginRequest, bytes], Awaitable[Outcome]]


class PasswordMethod:
    """A password that was accepted is good from the same address for `auth.cache_ttl`."""

    def __init__(self, name: str, judge: Judge, settings: AuthSettings, run_task: RunTask) -> None:
        self._judge = judge
        self._keep_seconds = settings.cache_ttl
        self._calls = SlowCalls[Outcome](name, settings.timeout, run_task)
        self._key = os.urandom(32)

    async def check(self, request: LoginRequest, password: bytes) -> Outcome:
        return await self._calls.ask(
            (request.user, request.address, hmac.digest(self._key, password, "sha256")),
            lambda: self._judge(request, password),
            lambda outcome: self._keep_seconds if isinstance(outcome, Accepted) else 0,
        )
