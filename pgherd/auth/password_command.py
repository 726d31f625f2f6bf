"""A short-lived server password that a shell command prints, renewed before it expires."""

from __future__ import annotations

import asyncio
import logging
import math
import pwd
import subprocess
import time
from dataclasses import dataclass, field

from pgherd.auth.child import Finished, run_child
from pgherd.auth.secrets import check_password
from pgherd.base.names import from_bytes
from pgherd.base.waiting import wait_for_event
from pgherd.component import RunTask
from pgherd.config import Backend

log = logging.getLogger(__name__)

COMMAND_TIMEOUT_SECONDS = 30.0
PAUSE_SECONDS = 1.0  # between two runs, however often a server refuses
RETRY_SECONDS = 10.0  # after a failure, unless a login needs it sooner
UNUSED_SECONDS = 7200.0  # renewal ends for a password that has not been needed for so long
MAX_COMPLAINT_LENGTH = 200
MAX_COMMANDS_AT_ONCE = 8


@dataclass
class Shell:
    """What all the commands share."""

    run_task: RunTask
    account: pwd.struct_passwd | None = None  # the first checks come before root is given up
    places: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_COMMANDS_AT_ONCE))

    async def run(self, command: str, variables: dict[str, str]) -> Finished:
        """The command may hold a secret, and anyone can read a process's arguments."""
        shell = ["/bin/sh", "-c", 'eval "unset PGHERD_COMMAND; $PGHERD_COMMAND"']
        variables = variables | {"PGHERD_COMMAND": command}
        return await run_child(shell, COMMAND_TIMEOUT_SECONDS, variables=variables, account=self.account)


class CommandPassword:
    """For one user on one backend."""

    def __init__(self, command: str, ttl: float, backend: Backend, user: str, shell: Shell) -> None:
        self.terms = command, ttl
        self._backend = backend
        self._user = user
        self._shell = shell
        self._password: str | None = None
        self._expires_at = -math.inf
        self._needed_at = 0.0
        self._is_wanted = asyncio.Event()
        self._next_result = asyncio.Event()
        self._renewal: asyncio.Task[None] | None = None

    async def get(self, timeout: float, *, afresh: bool) -> str | None:
        """A command that outlasts `timeout` runs on, for the next login."""
        self._needed_at = time.monotonic()
        if self._renewal is None or self._renewal.done():
            self._renewal = self._shell.run_task(self._keep_renewing())
        if afresh or self._expires_at < self._needed_at:
            self._is_wanted.set()
            await wait_for_event(self._next_result, timeout)
        return self._password if self._expires_at > time.monotonic() else None

    def stop(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()

    async def _keep_renewing(self) -> None:
        _, ttl = self.terms
        while time.monotonic() < self._needed_at + UNUSED_SECONDS:
            async with self._shell.places:
                began = time.monotonic()
                try:
                    self._password = await self._run()
                    self._expires_at = began + ttl
                    due_at = began + ttl / 2
                except ValueError as error:
                    log.error("server_password_command failed for user %r: %s", self._user, error)
                    due_at = time.monotonic() + min(RETRY_SECONDS, ttl / 4)
            self._is_wanted.clear()
            self._next_result.set()
            self._next_result = asyncio.Event()
            await asyncio.sleep(PAUSE_SECONDS)
            await wait_for_event(self._is_wanted, max(0, due_at - time.monotonic()))

    async def _run(self) -> str | None:
        """Raises ValueError, with a text that does not quote the password."""
        command, _ = self.terms
        # As variables, since a client chooses the user's name.
        variables = {"PGUSER": self._user, "PGHOST": self._backend.host, "PGPORT": str(self._backend.port)}
        try:
            child = await self._shell.run(command, variables)
        except subprocess.TimeoutExpired:
            raise ValueError(f"it took over {COMMAND_TIMEOUT_SECONDS:g} s, and was killed") from None
        except OSError as error:
            raise ValueError(f"it could not be started: {error.strerror}") from None
        password = from_bytes(child.output).strip("\r\n")
        if child.status != 0:
            complaint = child.complaint
            for secret in filter(None, (*password.splitlines(), self._password)):
                complaint = complaint.replace(secret, "...")
            raise ValueError(f"exit status {child.status}: {complaint[:MAX_COMPLAINT_LENGTH]!r}")
        if "\n" in password:
            raise ValueError("it must print one line, the password")
        try:
            return check_password(password) or None
        except ValueError as error:
            raise ValueError(f"the password {error}") from None
