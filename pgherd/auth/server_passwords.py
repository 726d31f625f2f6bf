"""Passwords for servers that change while pgherd runs: from a file, a command or the host's callable."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from pgherd.auth.login_data import read_password_file
from pgherd.auth.password_command import CommandPassword, Shell
from pgherd.auth.secrets import check_password
from pgherd.base.bounded_dict import MAX_ENTRIES, BoundedDict
from pgherd.base.waiting import call_on_own_thread
from pgherd.cluster.connect import Login
from pgherd.component import CurrentSettings, RunTask
from pgherd.config import Backend
from pgherd.errors import SettingsError

log = logging.getLogger(__name__)

KEEP_SECONDS = 60.0  # cloud tokens last from 15 minutes up
CALL_TIMEOUT_SECONDS = 4.0
MAX_CALLS_AT_ONCE = 256  # one that has had its time counts until it returns


class ServerPasswords:
    def __init__(
        self,
        settings: CurrentSettings,
        source: Any,
        last_read: Callable[[str], str | None],
        run_task: RunTask,
    ) -> None:
        self._source = source
        self._settings = settings
        self._last_read = last_read
        self._run_task = run_task
        self._calls: BoundedDict[tuple[int, str], tuple[float, asyncio.Task[str | None]]] = BoundedDict()
        self._threads: set[Future[object]] = set()
        self._commands: dict[tuple[int, str], CommandPassword] = {}
        self.shell = Shell(run_task)

    @property
    def has_source(self) -> bool:
        """Whether a worker must ask before it logs in. It has the files' passwords already."""
        settings = self._settings()
        has_command = any(user.server_password_command for user in settings.users.values())
        return bool(self._source is not None or settings.auth.server_password_command or has_command)

    def stop_outdated_commands(self) -> None:
        backends = {backend.id for backend in self._settings().all_backends()}
        for (backend_id, user), running in list(self._commands.items()):
            if backend_id not in backends or running.terms != self._command_terms(user):
                self._commands.pop((backend_id, user)).stop()

    def _command_terms(self, user: str) -> tuple[str, float] | None:
        auth, listed = self._settings().auth, self._settings().users.get(user)
        command = (listed.server_password_command if listed else None) or auth.server_password_command
        return (command.get_secret_value(), auth.server_password_ttl) if command else None

    async def _ask_command(self, backend: Backend, user: str, *, afresh: bool) -> str | None:
        if (terms := self._command_terms(user)) is None:
            return None
        if (backend.id, user) not in self._commands:
            if len(self._commands) >= MAX_ENTRIES:
                self._commands.pop(next(iter(self._commands))).stop()
            self._commands[backend.id, user] = CommandPassword(*terms, backend, user, self.shell)
        return await self._commands[backend.id, user].get(CALL_TIMEOUT_SECONDS, afresh=afresh)

    async def find(self, backend: Backend, user: str, *, afresh: bool = False) -> str | None:
        if not backend.stored_secrets:
            return None
        listed = self._settings().users.get(user)
        if listed is not None and listed.server_password_file:
            try:
                return await asyncio.to_thread(read_password_file, user, listed.server_password_file)
            except SettingsError:
                return self._last_read(user)  # whoever loads or watches the file reports its trouble
        if (password := await self._ask_command(backend, user, afresh=afresh)) or self._source is None:
            return password
        began, call = self._calls.get((backend.id, user), (0.0, None))
        if call is None or (call.done() and (afresh or time.monotonic() - began > KEEP_SECONDS)):
            call = self._run_task(self._call(backend, user))
            self._calls[backend.id, user] = time.monotonic(), call
        return await asyncio.shield(call)

    async def fill_in(self, backend: Backend, logins: list[Login]) -> list[Login]:
        passwords = [await self.find(backend, login.user) for login in logins]
        return [
            Login(login.user, new) if new else login for login, new in zip(logins, passwords, strict=True)
        ]

    def _begin_call(self, backend: Backend, user: str) -> Future[object]:
        self._threads = {thread for thread in self._threads if not thread.done()}
        if len(self._threads) >= MAX_CALLS_AT_ONCE:
            raise TimeoutError(f"{MAX_CALLS_AT_ONCE} earlier calls have not returned")
        thread: Future[object] = call_on_own_thread(
            "pgherd-password", lambda: self._source(user, backend.host, backend.port)
        )
        self._threads.add(thread)
        return thread

    async def _call(self, backend: Backend, user: str) -> str | None:
        try:
            async with asyncio.timeout(CALL_TIMEOUT_SECONDS):
                password = await asyncio.wrap_future(self._begin_call(backend, user))
                if inspect.isawaitable(password):
                    password = await password
            if password is not None and not isinstance(password, str):
                raise TypeError(f"it must return a string or None, not {type(password).__name__}")
            return check_password(password) if password else None
        except Exception as error:
            log.error("server_password failed for user %r: %s: %s", user, type(error).__name__, error)
            self._calls.pop((backend.id, user), None)
            return None
