"""Waits that can be given up."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> bool:
    """False at the time limit. Python 3.11's `wait_for` would lose a cancellation that meets the event."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    return event.is_set()


def call_on_own_thread(name: str, function: Callable[[], T]) -> Future[T]:
    """For what may hang. On an executor it would hold up other work, a stop and the program's exit."""
    call: Future[T] = Future()
    call.set_running_or_notify_cancel()

    def run() -> None:
        try:
            call.set_result(function())
        except Exception as error:
            call.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return call
