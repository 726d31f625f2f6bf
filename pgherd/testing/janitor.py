"""Ends a throwaway PostgreSQL and removes its directory once the program that started it has died.

Run as a script by a bare interpreter, with a pidfd of that program and the directory. It leads the process
group in which the server's programs are started, so one signal reaches them however far they have got.
"""

import os
import select
import shutil
import signal
import sys
import time

SHUTDOWN_SECONDS = 10


def main(owner_pidfd: int, directory: str) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    owner = select.poll()
    owner.register(owner_pidfd, select.POLLIN)
    owner.poll()

    deadline = time.monotonic() + SHUTDOWN_SECONDS
    while os.path.exists(directory) and time.monotonic() < deadline:
        os.killpg(0, signal.SIGQUIT)
        os.killpg(0, signal.SIGCONT)
        time.sleep(0.05)
        if not os.path.exists(os.path.join(directory, "data", "postmaster.pid")):
            shutil.rmtree(directory, ignore_errors=True)
    shutil.rmtree(directory, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
