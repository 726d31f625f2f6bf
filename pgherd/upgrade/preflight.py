"""Try the installed release on the present settings, in a process of its own, before anything is at stake.

The trial runs the very command line that the exec will, so it finds the same interpreter and packages."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import struct
import sys
import tempfile
from typing import Any

from pgherd import __version__
from pgherd.component import Handover
from pgherd.config import Settings, apply_patch
from pgherd.errors import PgherdError
from pgherd.supervisor.wiring import Supervisor
from pgherd.upgrade import state as parcel

TRIAL_TIMEOUT = 60.0
MAX_OUTPUT_BYTES = 4096
PASSED = "trial passed by pgherd "
PORT = 6432  # only names the socket file
LONGEST_TEMPORARY_PATH = 60

_GSS_REQUEST = struct.pack("!II", 8, 80877104)
_SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")


class UpgradeError(PgherdError):
    """The upgrade did not happen, and the running release carries on."""


def command_line() -> list[str]:
    return [sys.executable, *sys.orig_argv[1:]]


async def hold_trial(settings: Settings) -> str:
    """Returns the installed version. Raises UpgradeError."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith(_SYSTEMD_VARIABLES)}
    fd = parcel.pack(Handover({"trial": True}), settings)
    with tempfile.TemporaryFile() as output:
        try:
            process = await asyncio.create_subprocess_exec(
                *command_line(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[fd],
                env=environment | {parcel.VARIABLE: str(fd)},
                start_new_session=True,
            )
        except OSError as error:
            raise UpgradeError(f"{sys.executable} cannot be run: {error.strerror}") from None
        finally:
            os.close(fd)
        try:
            async with asyncio.timeout(TRIAL_TIMEOUT):
                status = await process.wait()
        except TimeoutError:
            raise UpgradeError(f"the trial did not end within {TRIAL_TIMEOUT:g} s") from None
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
        raise UpgradeError(f"the installed release failed its trial: {reason}")
    return verdict.removeprefix(PASSED)


def is_trial(handover: Handover) -> bool:
    return bool(handover.state.get("trial"))


async def run_trial(settings: Settings) -> None:
    """The other side: load all that the settings name, start a keeper and a worker, and have it answer."""
    parent = None if len(tempfile.gettempdir()) <= LONGEST_TEMPORARY_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="pgherd-trial-", dir=parent) as directory:
        supervisor = Supervisor(apply_patch(settings, _out_of_the_way(settings, directory)))
        await supervisor.start()
        try:
            reader, writer = await asyncio.open_unix_connection(f"{directory}/.s.PGSQL.{PORT}")
            writer.write(_GSS_REQUEST)
            answer = await reader.read(1)
            writer.close()
            await supervisor.export()  # a release that could not be upgraded in its turn is no good
        finally:
            await supervisor.stop()
    if answer != b"N":
        raise PgherdError("its worker did not answer a client")
    print(PASSED + __version__, flush=True)


def _out_of_the_way(settings: Settings, directory: str) -> dict[str, Any]:
    """The running pooler has the ports, and its pools may have every connection that they are allowed."""
    cold = {"pool": {"min_size": 0}}
    return cold | {
        "listen": {"host": [], "socket_dir": directory, "port": PORT},
        "workers": {"min": 1, "max": 1},
        "databases": dict.fromkeys(settings.databases, cold),
        "users": dict.fromkeys(settings.users, cold),
    }
