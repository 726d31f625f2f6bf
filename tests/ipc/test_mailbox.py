"""The supervisor's end of a mailbox, against a peer that the test plays."""

import os
import resource
import select
import socket
import subprocess
import sys

import pytest

from pgherd.base.linux import sealed_memory
from pgherd.ipc.mailbox import MAX_BACKLOG_BYTES, Mailbox, mailbox_pair
from pgherd.ipc.records import TOKEN, decode, encode
from pgherd.processes.backoff import Backoff
from tests.support.waiting import PATIENCE_SECONDS, eventually

pytestmark = pytest.mark.python_only


class Line:
    def __init__(self):
        ours, self.peer = mailbox_pair()
        self.heard = []
        self.mailbox = Mailbox(ours, self.hear, lambda: self.heard.append("end"))

    def hear(self, record):
        self.heard.append((record.token, record.tail, len(record.fds), record.fds_lost))


@pytest.fixture
async def line():
    line = Line()
    yield line
    line.mailbox.close()
    line.peer.close()


@pytest.fixture
def lone_fd():
    """A descriptor, and a function that closes it and tells whether all its copies are closed."""
    reader, writer = os.pipe()

    def was_last_copy():
        os.close(writer)
        poller = select.poll()
        poller.register(reader)
        return bool(poller.poll(PATIENCE_SECONDS * 1000))

    yield writer, was_last_copy
    os.close(reader)


async def test_sends_never_block_and_arrive_in_order_with_their_descriptors(line):
    for number in range(400):
        fd = sealed_memory("numbered", bytes(number))
        assert line.mailbox.send(encode(1, TOKEN.pack(number), bytes(2000)), [fd])
        os.close(fd)
    assert not line.mailbox.is_flushed
    arrived = []

    def all_have_arrived():
        while True:
            try:
                datagram, (fd,), _, _ = socket.recv_fds(line.peer, 4096, 1)
            except BlockingIOError:
                return len(arrived) == 400
            arrived.append((decode(datagram).token, os.fstat(fd).st_size))
            os.close(fd)

    await eventually(all_have_arrived)
    assert arrived == [(number, number) for number in range(400)]


async def test_backlog_is_bounded_and_freed(line, lone_fd):
    fd, was_last_copy = lone_fd
    accepted = sum(line.mailbox.send(encode(1, tail=bytes(90_000)), [fd]) for _ in range(300))
    assert MAX_BACKLOG_BYTES < accepted * 90_000 < MAX_BACKLOG_BYTES + 2**20
    line.mailbox.close()
    line.peer.close()
    assert was_last_copy()


async def test_last_records_are_read_although_the_peer_left_orders_unread(line):
    line.mailbox.send(encode(1))
    line.peer.send(encode(2, TOKEN.pack(7), b"last"))
    line.peer.close()
    line.mailbox.sweep()
    assert line.heard == [(7, b"last", 0, False), "end"]
    assert not line.mailbox.send(encode(1))


async def test_malformed_records_are_dropped_with_their_descriptors(line, lone_fd):
    fd, was_last_copy = lone_fd
    for datagram in (b"x", encode(2, bytes(64))[:20], encode(2, tail=bytes(100_000)), encode(2, b"\x05")):
        socket.send_fds(line.peer, [datagram], [fd, fd])
    line.mailbox.sweep()
    assert line.heard == [(5, b"", 2, False)]
    assert was_last_copy()


async def test_record_whose_descriptors_find_no_room_says_so(line):
    socket.send_fds(line.peer, [encode(2)], [0])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1, limits[1]))
    try:
        line.mailbox.sweep()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert line.heard == [(0, b"", 0, True)]


IN_FLIGHT = """
import asyncio, os, resource, socket
from pgherd.ipc.mailbox import Mailbox, mailbox_pair
from pgherd.ipc.records import encode

async def main():
    if os.getuid() == 0:
        os.setuid(54321)  # root never meets the limit
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    ours, peer = mailbox_pair()
    mailbox = Mailbox(ours, print, print)
    assert all(mailbox.send(encode(1), [0]) for _ in range(80))
    assert not mailbox.is_flushed
    for _ in range(80):
        assert await asyncio.get_running_loop().sock_recv(peer, 64)

asyncio.run(main())
"""


def test_plain_user_waits_out_the_limit_on_descriptors_in_flight():
    subprocess.run([sys.executable, "-c", IN_FLIGHT], check=True, timeout=20, stdin=subprocess.DEVNULL)


def test_crash_loop_backs_off_up_to_a_limit_and_recovers():
    backoff, now, delays = Backoff(), 100.0, []
    for _ in range(12):
        backoff.note_death(now, now + 0.01)
        delays.append(round(backoff.delay(now + 0.01), 2))
        now += 0.02 + delays[-1]
    assert delays == [0, 0, 0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 2, 2, 2]
    backoff.note_death(now, now + 1)
    assert backoff.delay(now + 1) == 0


def test_many_deaths_at_once_are_not_a_crash_loop():
    backoff = Backoff()
    for number in range(200):
        backoff.note_death(100, 100.1 + number / 1000)
    assert backoff.delay(100.3) == 0
