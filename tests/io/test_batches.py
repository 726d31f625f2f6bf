"""Many sockets that are ready in one turn. The worker is stopped while they become so."""

import contextlib
import ctypes
import os
import socket
import struct
from pathlib import Path

import pytest

from tests.support.messages import query
from tests.support.waiting import wait_until
from tests.support.workers import stopped, wait_for_clients

MORE_THAN_A_RING = 70
AROUND_A_BLOCK = [0, 1, *range(1930, 2050, 2), 5000, 300_000]


def has_ring(pid):
    links = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(os.readlink(path))
    return "anon_inode:[io_uring]" in links


def kernel_gives_rings():
    """Containers often forbid them, and the same tests then cover the plain calls."""
    parameters = ctypes.create_string_buffer(120)
    struct.pack_into("I", parameters, 8, 1 << 12 | 1 << 13)  # one issuer, deferred work: Linux 6.1
    fd = ctypes.CDLL(None).syscall(425, 1, parameters)
    return fd >= 0 and os.close(fd) is None


@pytest.fixture(params=[True, False], ids=["io_uring", "plain calls"])
def herd(request, start_herd):
    herd = start_herd(workers={"max": 1, "io_uring": request.param}, pool={"size": 8})
    yield herd
    (worker,) = herd.workers()
    assert has_ring(worker.pid) == (request.param and kernel_gives_rings())
    herd.configure(workers={"io_uring": False})
    assert not has_ring(worker.pid)


def test_each_client_gets_its_own_reply_whatever_its_size(herd, connect):
    clients = [connect(herd) for _ in range(MORE_THAN_A_RING)]
    for shift in range(3):
        texts = [
            f"{n}:" + "x" * AROUND_A_BLOCK[(n + shift) % len(AROUND_A_BLOCK)] for n in range(len(clients))
        ]
        with stopped(herd.workers()[0].pid):
            for client, text in zip(clients, texts, strict=True):
                client.send(
                    query(f"SELECT '{text[:20]}' || repeat('x', {len(text[20:])})".ljust(len(text) % 9000))
                )
        assert [client.read().rows for client in clients] == [[(text,)] for text in texts]


def test_a_client_that_is_reset_among_others_disturbs_none(herd, connect):
    clients = [connect(herd) for _ in range(12)]
    with stopped(herd.workers()[0].pid):
        for number, client in enumerate(clients):
            client.send(query(f"SELECT {number}"))
        for client in clients[::3]:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.vanish()
    for number, client in enumerate(clients):
        assert number % 3 == 0 or client.read().rows == [(str(number),)]
    wait_for_clients(herd, 8)
    wait_until(lambda: herd.stats().servers.idle == herd.stats().servers.total)


def test_clients_that_do_not_read_are_held_back_and_lose_nothing(herd, connect):
    """Their replies are small, so they go in bundles until the sockets are full."""
    clients, count = [connect(herd) for _ in range(3)], 4000
    for client in clients:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    for number in range(count):
        for seat, client in enumerate(clients):
            client.send(query(f"SELECT '{seat} {number}', repeat('x', 1500)"))
    for seat, client in enumerate(clients):
        assert [row[0] for row in client.read(count=count).rows] == [f"{seat} {n}" for n in range(count)]
