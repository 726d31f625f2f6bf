"""Try the installed release on the present settings, in a process of its own, before anything is at stake.

The check runs the very command line that the exec will, so it finds the same interpreter and packages."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import sys
import tempfile

from pgherd.component import UpgradeState
from pgherd.config import Settings
from pgherd.errors import PgherdError
from pgherd.upgrade.state import VARIABLE, pack

TIMEOUT_SECONDS = 60.0
MAX_OUTPUT_BYTES = 4096
# Every release must know these two as they are.
PASSED = "trial passed by pgherd "
_MARK = "trial"
_SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")


class UpgradeError(PgherdError):
    """The upgrade did not happen, and the running release carries on."""


def command_line() -> list[str]:
    return [sys.executable, *sys.orig_argv[1:]]


async def check_installed_release(settings: Settings) -> str:
    """Returns the installed version. Raises UpgradeError."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith(_SYSTEMD_VARIABLES)}
    fd = pack(UpgradeState({_MARK: True}), settings)
    with tempfile.TemporaryFile() as output:
        try:
            process = await asyncio.create_subprocess_exec(
                *command_line(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[fd],
                env=environment | {VARIABLE: str(fd)},
                start_new_session=True,
            )
        except OSError as error:
            raise UpgradeError(f"{sys.executable} cannot be run: {error.strerror}") from None
        finally:
            os.close(fd)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                status = await process.wait()
        except TimeoutError:
            raise UpgradeError(f"the preflight check did not end within {TIMEOUT_SECONDS:g} s") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.send_signal(signal.SIGKILL)
                await process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
        lines = output.read().decode(errors="replace").strip().splitlines()

    verdict = next((line for line in lines if line.startswith(PASSED)), None)
    if status != 0 or verdict is None:
        reason = lines[-1].removeprefix("pgherd: ") if lines else f"it ended with status {status}"
        raise UpgradeError(f"the installed release failed its preflight check: {reason}")
    return verdict.removeprefix(PASSED)


def is_preflight(state: UpgradeState) -> bool:
    return bool(state.parts.get(_MARK))
