"""Installs conda-forge's PostgreSQL, with the libraries that it needs. Run by `downloads.py`."""

import asyncio
import ctypes
import os
import shutil
import signal
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1
OTHERWISE = "or install PostgreSQL with the system's package manager."


async def install(major: str, prefix: Path) -> str | None:
    """Returns what went wrong."""
    try:
        import rattler
        from rattler import exceptions
    except ImportError as error:
        return f"{error}.\nRun: pip install py-rattler; {OTHERWISE}"

    scratch = prefix / "download"
    try:
        records = await rattler.solve(
            [os.environ["PGHERD_CONDA_CHANNEL"]],
            [f"postgresql {major}.*"],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        # It checks each package against the SHA-256 in the channel's index.
        await rattler.install(
            records, prefix, cache_dir=scratch / "packages", show_progress=False, execute_link_scripts=False
        )
    except exceptions.SolverError as error:
        reason = str(error).strip().splitlines()[0]
        return (
            f"the channel has no such build for this machine ({reason}).\nChoose another version, {OTHERWISE}"
        )
    except Exception as error:  # its errors have no base class of their own
        return (
            f"{str(error).strip()}\nCheck the network and the disk, set HTTPS_PROXY, "
            f"name a mirror of conda-forge in PGHERD_CONDA_CHANNEL, {OTHERWISE}"
        )
    shutil.rmtree(scratch)
    return None


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # its parent holds the lock on the directory
    trouble = asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    print(trouble or "", file=sys.stderr, flush=True)
    os._exit(bool(trouble))  # without waiting for the library's threads
