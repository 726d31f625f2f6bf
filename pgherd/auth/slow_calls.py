"""Calls to one outside service, limited so that its outage holds up only those who need it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from pgherd.auth.outcome import UnavailableError
from pgherd.base.bounded_dict import BoundedDict
from pgherd.base.signals import hold_signals
from pgherd.base.waiting import call_on_own_thread
from pgherd.component import RunTask

MAX_RUNNING = 8  # one that has had its time counts until it returns
MAX_WAITING = 2048  # logins, each of which holds its client's message

Result = TypeVar("Result")


async def on_thread(function: Callable[[], Result]) -> Result:
    def run() -> Result:
        hold_signals()
        return function()

    return await asyncio.wrap_future(call_on_own_thread("pgherd-login", run))


class SlowCalls(Generic[Result]):
    """Those who ask the same thing at once share one call."""

    def __init__(self, name: str, timeout: float, run_task: RunTask) -> None:
        self.timeout = timeout
        self._name = name
        self._run_task = run_task
        self._places = asyncio.Semaphore(MAX_RUNNING)
        self._waiting = 0
        self._calls: dict[Hashable, asyncio.Task[Result | UnavailableError]] = {}
        self._remembered: BoundedDict[Hashable, tuple[float, Result]] = BoundedDict()

    async def ask(
        self,
        key: Hashable,
        call: Callable[[], Awaitable[Result]],
        keep_seconds: Callable[[Result], float] = lambda _: 0,
    ) -> Result:
        """Raises UnavailableError, which `call` may too."""
        if (known := self._remembered.get(key)) and known[0] > time.monotonic():
            return known[1]
        if self._waiting >= MAX_WAITING:
            raise UnavailableError(f"{MAX_WAITING} logins are waiting for {self._name}")
        if key not in self._calls:
            self._calls[key] = self._run_task(self._run(key, call, keep_seconds))
            self._calls[key].add_done_callback(lambda _: self._calls.pop(key))
        task = self._calls[key]
        self._waiting += 1
        try:
            await asyncio.wait([task], timeout=self.timeout)
        finally:
            self._waiting -= 1
        result = task.result() if task.done() else self._late()
        if isinstance(result, UnavailableError):
            raise UnavailableError(*result.args)
        return result

    def _late(self) -> UnavailableError:
        return UnavailableError(f"{self._name} did not answer within auth.timeout ({self.timeout:g} s)")

    async def _run(
        self, key: Hashable, call: Callable[[], Awaitable[Result]], keep_seconds: Callable[[Result], float]
    ) -> Result | UnavailableError:
        try:
            async with asyncio.timeout(self.timeout):
                await self._places.acquire()
        except TimeoutError:
            return self._late()
        began = time.monotonic()
        try:
            result = await call()
        except UnavailableError as error:
            return error
        finally:
            self._places.release()
        if seconds := keep_seconds(result):
            self._remembered[key] = began + seconds, result
        return result
