"""The new release's side of the check before an upgrade (upgrade/preflight.py)."""

import asyncio
import struct
import tempfile
from typing import Any

from pgherd.base.version import __version__
from pgherd.config import Settings, apply_patch
from pgherd.errors import PgherdError
from pgherd.supervisor.wiring import Supervisor
from pgherd.upgrade.preflight import PASSED

PORT = 6432  # only names the socket file
LONGEST_TEMPORARY_PATH = 60
_GSS_REQUEST = struct.pack("!II", 8, 80877104)


async def prove_release(settings: Settings) -> None:
    """Load all that the settings name, start a keeper and a worker, and have it answer."""
    parent = None if len(tempfile.gettempdir()) <= LONGEST_TEMPORARY_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="pgherd-check-", dir=parent) as directory:
        lifecycle = Supervisor(apply_patch(settings, _out_of_the_way(settings, directory))).lifecycle
        await lifecycle.start()
        try:
            reader, writer = await asyncio.open_unix_connection(f"{directory}/.s.PGSQL.{PORT}")
            writer.write(_GSS_REQUEST)
            answer = await reader.read(1)
            writer.close()
            await lifecycle.export()  # a release that could not be upgraded in its turn is no good
        finally:
            await lifecycle.stop()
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
