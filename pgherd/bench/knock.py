"""A client that connects, says nothing, and waits to be closed. Its arguments are PORT SECONDS PAUSE.

It starts when its standard input ends, and prints how many connections it made and their median time in µs.
"""

import random
import socket
import statistics
import sys
import time

IP_BIND_ADDRESS_NO_PORT = 24


def knock(port: int) -> int:
    with socket.socket() as client:
        # From one address, sockets in TIME_WAIT would use up the ports within seconds.
        client.setsockopt(socket.IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
        client.bind((f"127.0.0.{random.randrange(2, 255)}", 0))
        start_ns = time.perf_counter_ns()
        client.connect(("127.0.0.1", port))
        client.shutdown(socket.SHUT_WR)
        client.recv(1)
        return time.perf_counter_ns() - start_ns


def main(port: int, seconds: float, pause: float) -> None:
    print(flush=True)
    sys.stdin.read()
    times_ns = [knock(port)]
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if pause:
            time.sleep(pause)
        times_ns.append(knock(port))
    print(len(times_ns), statistics.median(times_ns) / 1e3)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
