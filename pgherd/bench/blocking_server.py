"""The baseline for accepting: `python -m pgherd.bench.blocking_server WORKERS`.

Each worker blocks in accept(), in C. It prints its port, and serves until its standard input ends.
"""

import os
import socket
import sys

from pgherd._native import lib


def main(workers: int) -> None:
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        children = []
        for _ in range(workers):
            if (pid := os.fork()) == 0:
                lib.herd_accept_and_close_all(listener.fileno())
                os._exit(0)
            children.append(pid)
        try:
            print(listener.getsockname()[1], flush=True)
            sys.stdin.read()
        finally:
            listener.shutdown(socket.SHUT_RD)
            for pid in children:
                os.waitpid(pid, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
