"""Log a client in by its Kerberos ticket."""

from __future__ import annotations

import functools

from pgherd.auth.methods.gssapi import Acceptor, GssError
from pgherd.auth.outcome import Accepted, Continued, Outcome, Refused
from pgherd.auth.rules.matching import LoginRequest
from pgherd.auth.rules.options import KerberosOptions
from pgherd.auth.slow_calls import SlowCalls, on_thread
from pgherd.component import RunTask
from pgherd.config.auth import AuthSettings


class KerberosMethod:
    def __init__(self, options: KerberosOptions, settings: AuthSettings, run_task: RunTask) -> None:
        self._options = options
        self._keytab = settings.keytab_file
        self._calls = SlowCalls[Outcome]("the Kerberos library", settings.timeout, run_task)

    async def check(self, _: LoginRequest, token: bytes) -> Outcome:
        return await self._take_token(None, token)

    async def _take_token(self, acceptor: Acceptor | None, token: bytes) -> Outcome:
        # No call is shared: a token that comes twice is a replay.
        return await self._calls.ask(object(), lambda: on_thread(lambda: self._step(acceptor, token)))

    def _step(self, acceptor: Acceptor | None, token: bytes) -> Outcome:
        acceptor = acceptor or Acceptor(self._keytab)
        try:
            reply, principal = acceptor.step(token)
        except GssError as error:
            return Refused(str(error))
        if principal is None:
            return Continued(reply, functools.partial(self._take_token, acceptor))
        # The library puts a backslash before an @ that is part of the name.
        name, at, realm = principal.rpartition("@")
        if not at or self._options.realm not in (None, realm):
            return Refused(f"{principal} is not of the rule's krb_realm")
        return Accepted(principal if self._options.includes_realm else name, reply)
