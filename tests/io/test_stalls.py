"""A peer that reads nothing keeps its connection, and one whose host has gone silent loses it."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgherd import Herd
from tests.support.fake_server import FakeServer
from tests.support.messages import COPY_DONE, copy_data, query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

IP_MINTTL = 21
TIMEOUT_MS = 200
ROWS = 2000
ROW = "x" * 10_000
DOWNLOAD = query(f"SELECT repeat('x', {len(ROW)}) FROM generate_series(1, {ROWS})")
UPLOAD = query("COPY sink FROM STDIN") + copy_data(f"{ROW}\n") * ROWS + COPY_DONE
LAST_DATA_RECEIVED = struct.Struct("52xI")  # of a struct tcp_info, in milliseconds


@pytest.fixture(scope="module")
def link(postgres):
    """Its sockets stand for the server's host."""
    link = FakeServer(postgres)
    yield link
    link.close()


@pytest.fixture(scope="module")
def pooler(link):
    url = link.url(f"sslmode=disable&tcp_user_timeout={TIMEOUT_MS}")
    with Herd(backends=[url], workers={"max": 1}, listen={"tcp_user_timeout": f"{TIMEOUT_MS}ms"}) as herd:
        yield herd


def wait_for_stall(receiver, milliseconds):
    def has_lasted():
        info = receiver.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, LAST_DATA_RECEIVED.size)
        return LAST_DATA_RECEIVED.unpack(info)[0] > milliseconds

    wait_until(has_lasted)


def go_silent(receiver):
    """Its kernel drops every packet, since none has so many hops left."""
    receiver.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)


@pytest.fixture
def upload(pooler, link, postgres, database):
    """A client whose COPY waits for a lock, the holder of that lock, and the server's end of the COPY."""
    with (
        ThreadPoolExecutor(1) as thread,
        RawClient(postgres.dsn(database)) as holder,
        RawClient(pooler.dsn(database)) as client,
    ):
        holder.rows("CREATE UNLOGGED TABLE sink (line text)")
        holder.rows("BEGIN; LOCK sink")
        thread.submit(client.send, UPLOAD)
        waiting = (
            "SELECT client_port FROM pg_stat_activity JOIN pg_locks USING (pid)"
            " WHERE relation = 'sink'::regclass AND NOT granted"
        )
        [[port]] = wait_until(lambda: holder.rows("SELECT pg_stat_clear_snapshot()") and holder.rows(waiting))
        yield client, holder, link.connection_from(int(port))


def test_a_copy_that_waits_for_a_lock_outlasts_the_timeout(upload):
    client, holder, server_end = upload
    wait_for_stall(server_end, 5 * TIMEOUT_MS)
    holder.rows("COMMIT")
    assert [reply.texts for reply in client.read() if reply.kind == "C"] == [[f"COPY {ROWS}"]]


def test_a_server_that_goes_silent_in_a_stall_is_given_up(upload):
    client, _, server_end = upload
    wait_for_stall(server_end, TIMEOUT_MS)
    go_silent(server_end)
    assert client.read(until="E").sqlstate == "08006"


def test_a_client_that_reads_nothing_outlasts_the_timeout_which_then_holds_again(pooler):
    with RawClient(pooler.dsn(), application_name="slow") as client:
        client.send(DOWNLOAD)
        wait_for_stall(client.socket, 5 * TIMEOUT_MS)
        assert len(client.read().rows) == ROWS
        client.send(query("SELECT pg_sleep(0.05)"))
        go_silent(client.socket)
        wait_until(lambda: "slow" not in [each.application_name for each in pooler.clients()])


def test_a_client_that_goes_silent_in_a_stall_is_given_up(pooler):
    with RawClient(pooler.dsn(), application_name="gone") as client:
        client.send(DOWNLOAD)
        wait_for_stall(client.socket, TIMEOUT_MS)
        go_silent(client.socket)
        wait_until(lambda: "gone" not in [each.application_name for each in pooler.clients()])
