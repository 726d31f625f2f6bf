"""A simple query, or a run of a prepared statement, allocates nothing."""

import sys

import pytest

from pgherd import Herd
from tests.support.differential import ready_count
from tests.support.messages import SYNC, parse, query, run
from tests.support.native import compile_library
from tests.support.raw import RawClient

pytestmark = pytest.mark.python_only  # the sanitizer build replaces the allocator, and caches nothing

ALLOCATIONS_PER_CHECK = 8  # of the catalog, which come by the clock
REQUESTS = [
    query("SELECT 1"),
    query("BEGIN") + query("SET LOCAL app.a = 1") + query("COMMIT"),
    run("s", 1) + SYNC,
]


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_queries_allocate_nothing(postgres, tmp_path, monkeypatch, mode):
    counts = tmp_path / "counts"
    counts.touch()
    counter = compile_library(tmp_path, "tests/relay/count_allocations.c")
    monkeypatch.setenv("ALLOCATION_COUNTS", str(counts))
    monkeypatch.setenv("LD_PRELOAD", str(counter))

    def allocations_after(rounds):
        for request in REQUESTS * rounds:
            assert not client.ask(request, count=ready_count(request)).error
        with counts.open("rb") as file:
            file.seek(4 * worker.pid)
            return int.from_bytes(file.read(4), sys.byteorder)

    with (
        Herd(backends=[postgres.url], workers={"max": 1}, pool={"mode": mode}) as herd,
        RawClient(herd.dsn()) as client,
    ):
        [worker] = herd.workers()
        client.sync(parse("SELECT $1::int", "s"))
        warm = allocations_after(3)
        before = herd.stats()
        more = allocations_after(200) - warm
        checks = (herd.stats() - before).catalog_checks + 1
    assert warm > 0 and more <= min(ALLOCATIONS_PER_CHECK * checks, 199)
