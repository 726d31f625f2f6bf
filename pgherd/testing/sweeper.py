"""Drops a run's databases from a server that is not ours, if that run is killed before it can."""

import contextlib
import json
import os
import select
import subprocess
import sys
from collections.abc import Iterator

SWEEP_SECONDS = 60


@contextlib.contextmanager
def sweeper(dsn: str, prefix: str) -> Iterator[None]:
    from pgherd.base.linux import pidfd_open

    own_pidfd = pidfd_open(os.getpid())
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(own_pidfd), prefix],
            pass_fds=[own_pidfd],
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    finally:
        os.close(own_pidfd)
    with process:
        try:
            assert process.stdin is not None
            process.stdin.write(f"{json.dumps(dsn)}\n".encode())  # an argument would show its password
            process.stdin.flush()
            yield
        finally:
            process.kill()


def main(owner_pidfd: int, prefix: str) -> None:
    dsn = json.loads(sys.stdin.readline())
    owner = select.poll()
    owner.register(owner_pidfd, select.POLLIN)
    owner.poll()

    # Only now, since it is seldom needed.
    import asyncio

    from pgherd.testing.administration import Administrator
    from pgherd.testing.databases import drop_all_named
    from pgherd.testing.kept_on_server import trim

    async def sweep() -> None:
        administrator = Administrator(dsn, prefix)
        await drop_all_named(administrator, prefix)
        await trim(administrator)

    asyncio.run(asyncio.wait_for(sweep(), SWEEP_SECONDS))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
