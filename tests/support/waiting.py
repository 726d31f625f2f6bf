"""Waiting for a condition, with a deadline."""

import asyncio
import inspect
import time

PATIENCE_SECONDS = 20
POLL_SECONDS = 0.01


def wait_until(condition, what="", *, timeout=PATIENCE_SECONDS):
    """Call `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _check(deadline, condition, what)
        time.sleep(POLL_SECONDS)
    return result


def wait_for_checks(herd):
    """Until a check of the first backend that began after this call has had all its effects."""
    for _ in range(3):
        last = herd.backends()[0].checked_at
        wait_until(lambda last=last: herd.backends()[0].checked_at != last, "a check")


async def eventually(condition, what="", *, timeout=PATIENCE_SECONDS):
    """`wait_until` for coroutines; `condition` may be one too."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        _check(deadline, condition, what)
        await asyncio.sleep(POLL_SECONDS)


def _check(deadline, condition, what):
    if time.monotonic() > deadline:
        raise AssertionError(f"timed out waiting for {what or inspect.getsource(condition).strip()}")
