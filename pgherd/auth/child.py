"""Run a program that deals with a secret, within limits of time and output."""

from __future__ import annotations

import contextlib
import os
import pwd
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pgherd.auth.slow_calls import on_thread

MAX_OUTPUT_BYTES = 65536  # of each stream; the rest is dropped


class Finished(NamedTuple):
    status: int
    output: bytes
    complaint: str  # the last line of its standard error


def variables_of(account: pwd.struct_passwd) -> dict[str, str]:
    return {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}


async def run_child(
    command: Sequence[str],
    timeout: float,
    *,
    given: bytes = b"",
    variables: Mapping[str, str] | None = None,
    account: pwd.struct_passwd | None = None,
) -> Finished:
    """Raises OSError or subprocess.TimeoutExpired. A child that is given up is killed, with its own."""
    pipe = subprocess.PIPE
    environment = {**os.environ, **(variables or {})}
    identity: dict[str, Any] = {}
    if account is not None and account.pw_uid != os.geteuid():
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
        environment |= variables_of(account)
    child = subprocess.Popen(
        command,
        bufsize=0,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environment,
        start_new_session=True,
        **identity,
    )
    try:
        return await on_thread(lambda: _attend(child, given, timeout))
    finally:
        _kill(child)


def _kill(child: subprocess.Popen[bytes]) -> None:
    if child.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


def _attend(child: subprocess.Popen[bytes], given: bytes, timeout: float) -> Finished:
    """Unlike communicate(), it limits the output, and waits for no daemon that has kept standard error."""
    assert child.stdin and child.stdout and child.stderr
    deadline, output, errors = time.monotonic() + timeout, bytearray(), bytearray()
    with child, selectors.PollSelector() as selector:
        try:
            with contextlib.suppress(BrokenPipeError), child.stdin:
                child.stdin.write(given)
            selector.register(child.stdout, selectors.EVENT_READ, output)
            selector.register(child.stderr, selectors.EVENT_READ, errors)
            while child.stdout in selector.get_map():
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired("", timeout)
                _read_ready(selector, deadline - time.monotonic())
            status = child.wait(deadline - time.monotonic())
            _read_ready(selector, 0)
        finally:
            _kill(child)
    return Finished(status, bytes(output), errors.decode(errors="replace").strip().rpartition("\n")[2])


def _read_ready(selector: selectors.BaseSelector, timeout: float) -> None:
    for key, _ in selector.select(timeout):
        if chunk := os.read(key.fd, MAX_OUTPUT_BYTES):
            key.data.extend(chunk[: MAX_OUTPUT_BYTES - len(key.data)])
        else:
            selector.unregister(key.fileobj)
