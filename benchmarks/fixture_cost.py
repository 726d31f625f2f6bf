"""What embedding and the `herd` fixture cost, beside pytest-postgresql in the same run.

    .venv/bin/pip install pytest-postgresql "psycopg[binary]"
    .venv/bin/python benchmarks/fixture_cost.py

A test's cost is the wall time of a suite of identical tests, from the end of the first to the end of the
last, over their number. Each test connects to a fresh database cloned from a one-table template, inserts a
row and commits. The tests do nothing else, so work in the background has no idle time to hide in. Both
plugins use the same server.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from pgherd import Herd
from pgherd.bench.usage import family
from pgherd.testing import Postgres

SUITE = """
import time, psycopg, pytest
{fixture}

def migrate(**params):
    with psycopg.connect(**params) as connection:
        connection.execute("CREATE TABLE items (n int PRIMARY KEY)")

ends = []

@pytest.mark.parametrize("n", range({tests} + 1))
def test_insert(connection, n):
    connection.execute("INSERT INTO items VALUES (1)")
    connection.commit()
    ends.append(time.perf_counter())
    if n == {tests}:
        print("seconds per test:", (ends[-1] - ends[0]) / n)
"""
HERD = """
@pytest.fixture(scope="session")
def pgherd_migrations(pgherd_template):
    migrate(**pgherd_template.params())

@pytest.fixture
def connection(herd):
    with psycopg.connect(herd.dsn()) as connection:
        yield connection
"""
PEER = """
import os
from pytest_postgresql import factories

def load(host, port, user, dbname, password, **_):
    migrate(host=host, port=port, user=user, dbname=dbname, password=password)

server = factories.postgresql_noproc(
    port=os.environ["PGPORT"], user="postgres", password=os.environ["PGPASSWORD"], load=[load]
)
connection = factories.postgresql("server")
"""


def seconds_per_test(postgres: Postgres, fixture: str, tests: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "test_cost.py").write_text(SUITE.format(fixture=fixture, tests=tests))
        backend = f"--pgherd-backend=postgresql://postgres@{postgres.host}:{postgres.port}"
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-qs", backend],
            cwd=directory,
            env=os.environ | {"PGPORT": str(postgres.port), "PGPASSWORD": postgres.password},
            capture_output=True,
            text=True,
        )
    found = re.search(r"seconds per test: (\S+)", done.stdout)
    if done.returncode or not found:
        sys.exit(done.stdout[-3000:] + done.stderr)
    return float(found[1])


def resources() -> dict[str, int]:
    children = len(family(os.getpid())) - 1
    descriptors = len(os.listdir("/proc/self/fd"))
    return {"descriptors": descriptors, "threads": threading.active_count(), "children": children}


def report_starts(postgres: Postgres, cycles: int) -> None:
    def start_and_stop() -> float:
        began = time.perf_counter()
        with Herd(backends=[postgres.url]):
            return (time.perf_counter() - began) * 1000

    first = start_and_stop()
    before = resources()
    starts = [start_and_stop() for _ in range(cycles)]
    print(f"start in ms: first {first:.0f}, median {statistics.median(starts):.0f}, most {max(starts):.0f}")
    print(f"before {cycles} cycles: {before}\nafter: {resources()}")
    print(f"FastAPI loaded: {'fastapi' in sys.modules}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in [("cycles", 200), ("tests", 100), ("rounds", 3)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()

    with Postgres() as postgres:
        report_starts(postgres, arguments.cycles)
        rounds = [
            [seconds_per_test(postgres, fixture, arguments.tests) for fixture in (HERD, PEER)]
            for _ in range(arguments.rounds)
        ]
    ours, theirs = (statistics.median(column) * 1000 for column in zip(*rounds, strict=True))
    print(f"per test: herd {ours:.1f} ms, pytest-postgresql {theirs:.1f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
