"""Rows and parameters of any size pass through a worker in bounded memory."""

import os
import re
from pathlib import Path

import pytest

from pgherd import Herd
from tests.support.messages import COPY_DONE, SYNC, copy_data, extended, query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

MEGABYTE = 1_000_000
# Far above what a worker needs, and far below what passes. A sanitizer's quarantine counts too.
ALLOWED_GROWTH = 16 * MEGABYTE


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


@pytest.fixture
def herd(postgres, monkeypatch):
    """One worker, whose memory must not grow."""
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1")
    with Herd(backends=[postgres.url], workers={"max": 1}, pool={"mode": "transaction"}) as herd:
        with RawClient(herd.dsn()) as client:
            client.rows("SELECT 1")
        [worker] = herd.workers()
        before = peak_memory(worker.pid)
        yield herd
        assert peak_memory(worker.pid) - before < ALLOWED_GROWTH


def wait_until_blocked(postgres, event):
    wait_until(lambda: postgres.sql("SELECT FROM pg_stat_activity WHERE wait_event = $1", event))


@pytest.mark.timeout(180)
def test_a_row_of_500_megabytes(connect):
    client = connect()
    client.socket.settimeout(120)  # PostgreSQL builds all of the row before it sends any
    client.ask(query(f"SELECT repeat(repeat('x', {MEGABYTE}), 500)"), until="T")
    header = client.stream.read(11)
    assert int.from_bytes(header[7:]) == 500 * MEGABYTE
    expected = b"x" * MEGABYTE
    assert all(client.stream.read(MEGABYTE) == expected for _ in range(500))
    assert client.read().kinds == "CZ"


def test_a_slow_reader_holds_up_its_server_and_nobody_else(connect, postgres):
    slow, other = connect(), connect()
    slow.send(query("SELECT n, repeat('x', 10000) FROM generate_series(1, 8000) n"))
    wait_until_blocked(postgres, "ClientWrite")
    assert other.value("SELECT 1") == "1"
    assert [int(row[0]) for row in slow.read().rows] == list(range(1, 8001))


def test_large_input_of_each_kind(connect):
    client = connect()
    large = "x" * 40 * MEGABYTE
    assert client.ask(extended("SELECT length($1)", large), SYNC).rows == [(str(len(large)),)]
    assert client.value(f"SELECT 1 -- {large}") == "1"
    client.sql("BEGIN; CREATE TABLE lines (line text); COPY lines FROM STDIN", until="G")
    assert repr(client.ask(copy_data(large), COPY_DONE)[0]) == "C COPY 1"


def test_a_client_that_only_writes_is_made_to_wait(connect):
    flooder, other = connect(), connect()
    flooder.socket.settimeout(0.3)
    requests = query("SELECT repeat('x', 1000)") * 10_000
    with pytest.raises(TimeoutError):
        for _ in range(1000):
            flooder.send(requests)
    assert other.value("SELECT 1") == "1"
