"""Two loads that are too long for the suite: python -m tests.auth.full_size [lending] [strangers]"""

import contextlib
import logging
import re
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.certificates import Authority
from tests.support.clients import pgbench
from tests.support.logins import PASSWORD, Stranger, attempt, connect, conninfo, scram_secret
from tests.support.waiting import wait_until

USER = "app"


def private_kb(herd):
    texts = [Path(f"/proc/{worker.pid}/smaps_rollup").read_text() for worker in herd.workers()]
    return [int(re.search(r"Private_Dirty:\s+(\d+)", text)[1]) for text in texts]


def lending(server):
    """200 one-client workers share 10 TLS connections for 30 s."""
    settings = {"workers": {"max": 200, "clients_per_worker": 1}, "pool": {"mode": "transaction", "size": 10}}
    with (
        Herd(backends=[f"{server.url}?sslmode=require"], **settings) as herd,
        connect(server, server.user, server.password) as admin,
        ThreadPoolExecutor(1) as thread,
    ):
        run = thread.submit(pgbench, conninfo(herd, USER), "-c", 200, "-T", 30, script="SELECT 1")
        most = 0
        while not run.done():
            count = admin.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE usename = %s", [USER]
            ).fetchone()
            most = max(most, count[0])
            time.sleep(0.05)
        logins, sizes = herd.stats().servers.logins, sorted(private_kb(herd))
    print(f"lending: {run.result()} transactions, at most {most} connections, {logins} server logins")
    print(f"lending: a worker has {sizes[len(sizes) // 2]} kB of its own, and at most {sizes[-1]} kB")
    assert most <= 10 and logins < 100


def strangers(server):
    """5,000 connections sit silent before login. Rounds with and without them alternate."""
    with Herd(backends=[f"{server.url}?sslmode=disable"], pool={"mode": "transaction"}) as herd:

        def transactions():
            return pgbench(conninfo(herd, USER), "-c", 8, "-T", 3, script="SELECT 1")

        for _ in range(3):
            alone, before = transactions(), sum(private_kb(herd))
            with contextlib.ExitStack() as stack:
                for _ in range(5000):
                    stack.enter_context(Stranger(herd))
                assert attempt(herd, USER, PASSWORD) == USER
                crowded, held = transactions(), herd.stats().clients.total
                growth = sum(private_kb(herd)) - before
            print(f"strangers: {crowded / alone:.2f} of the throughput, {held} held, {growth} kB more")
            wait_until(lambda: herd.stats().clients.total == 0)


def main():
    logging.disable(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as directory:
        identity = Authority(Path(directory), "Test CA").issue("server")
        with Postgres(tls=(identity.cert, identity.key)) as server:
            server.sql(f"CREATE ROLE {USER} LOGIN PASSWORD '{scram_secret()}'")
            for load in (lending, strangers):
                if load.__name__ in sys.argv or len(sys.argv) == 1:
                    load(server)


if __name__ == "__main__":
    main()
