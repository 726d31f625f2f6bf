"""Passwords for servers that change while pgherd runs: from a file, or from the host program's callable."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from pgherd.auth.login_data import read_password_file
from pgherd.auth.secrets import check_password
from pgherd.base.bounded_dict import BoundedDict
from pgherd.base.waiting import call_on_own_thread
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
        self.source = source
        self._settings = settings
        self._last_read = last_read
        self._run_task = run_task
        self._calls: BoundedDict[tuple[int, str], tuple[float, asyncio.Task[str | None]]] = BoundedDict()
        self._threads: set[Future[object]] = set()

    async def find(self, backend: Backend, user: str, *, afresh: bool = False) -> str | None:
        if not backend.stored_secrets:
            return None
        listed = self._settings().users.get(user)
        if listed is not None and listed.server_password_file:
            try:
                return await asyncio.to_thread(read_password_file, user, listed.server_password_file)
            except SettingsError:
                return self._last_read(user)  # whoever loads or watches the file reports its trouble
        if self.source is None:
            return None
        began, call = self._calls.get((backend.id, user), (0.0, None))
        if call is None or (call.done() and (afresh or time.monotonic() - began > KEEP_SECONDS)):
            call = self._run_task(self._call(backend, user))
            self._calls[backend.id, user] = time.monotonic(), call
        return await asyncio.shield(call)

    def _begin_call(self, backend: Backend, user: str) -> Future[object]:
        self._threads = {thread for thread in self._threads if not thread.done()}
        if len(self._threads) >= MAX_CALLS_AT_ONCE:
            raise TimeoutError(f"{MAX_CALLS_AT_ONCE} earlier calls have not returned")
        thread: Future[object] = call_on_own_thread(
            "pgherd-password", lambda: self.source(user, backend.host, backend.port)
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
