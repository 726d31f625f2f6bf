"""The scoreboard as the supervisor reads it, with entries written as a worker would, or as none should."""

import errno
import os
from types import SimpleNamespace

import pytest

from pgherd._native import ffi, lib
from tests.support.native import load_library

WRITER = """
void *board_attach(int fd, uint32_t slot);
void board_detach(void *board);
void *board_slot(void *board, uint32_t slot);
void *board_take_pool(void *board, const char *key);
void *board_take_client(void *board);
void *board_take_server(void *board);
void board_free_pool(void *board, uintptr_t entry);
void board_free_client(void *board, uintptr_t entry);
"""
SOURCES = ["shared/board.c", "shared/mapping.c", "base/log.c", "base/memory.c", "base/table.c"]


@pytest.fixture(scope="module")
def writing(tmp_path_factory):
    return load_library(tmp_path_factory.mktemp("board"), WRITER, *(f"libworker/{name}" for name in SOURCES))


class Writer:
    def __init__(self, writing, board, index):
        self.ffi, self.lib = writing
        assert lib.herd_board_claim(board.handle, index) == 0
        self.handle = self.lib.board_attach(os.dup(board.fd), index)
        self.slot = self.view("herd_slot", self.lib.board_slot(self.handle, index))
        self.slot.state, self.slot.pid = lib.HERD_WORKER_SPARE, 1000 + index

    def view(self, struct, pointer):
        return ffi.cast(f"struct {struct} *", int(self.ffi.cast("uintptr_t", pointer)))

    def pool(self, database):
        key = ffi.new("struct herd_pool_key *", {"backend_id": 1, "database": database, "user": b"app"})
        return self.view("herd_pool_entry", self.lib.board_take_pool(self.handle, bytes(ffi.buffer(key))))

    def client(self, **fields):
        entry = self.view("herd_client_entry", self.lib.board_take_client(self.handle))
        entry[0] = {"state": lib.HERD_CLIENT_IDLE, **fields}
        return entry

    def free(self, kind, entry):
        getattr(self.lib, f"board_free_{kind}")(self.handle, int(ffi.cast("uintptr_t", entry)))


@pytest.fixture
def board(writing):
    fd = lib.herd_board_create()
    board = SimpleNamespace(fd=fd, handle=lib.herd_board_open(fd))
    writers = []
    board.writer = lambda index: writers.append(Writer(writing, board, index)) or writers[-1]
    yield board
    for writer in writers:
        writer.lib.board_detach(writer.handle)
    lib.herd_board_close(board.handle)
    os.close(fd)


def totals(board):
    result = ffi.new("struct herd_board_totals *")
    lib.herd_board_sum(board.handle, result)
    return result


def pools(board):
    rows = ffi.new("struct herd_pool_entry[]", 8)
    count = lib.herd_board_sum_pools(board.handle, rows, len(rows))
    return {
        ffi.string(row.key.database): (row.in_use, row.clients, row.counters.queries) for row in rows[0:count]
    }


def client_ids(board, capacity=8, **conditions):
    rows = ffi.new("struct herd_client_row[]", capacity)
    total = lib.herd_board_copy_clients(
        board.handle, ffi.new("struct herd_board_filter *", conditions), rows, capacity
    )
    return total, [row.client.id for row in rows if row.client.state]


def test_a_dead_worker_leaves_its_counters_and_no_gauges(board):
    for index in (1, 2):
        worker = board.writer(index)
        worker.slot.clients, worker.slot.queries = 3, 10
        pool = worker.pool(b"shop")
        pool.clients, pool.servers, pool.counters.queries = 3, 2, 10
        worker.client(id=index)
    lib.herd_board_release(board.handle, 1)

    after = totals(board)
    assert (after.workers, after.clients, after.servers, after.queries) == (1, 3, 2, 20)
    assert pools(board) == {b"shop": (1, 3, 20)}
    assert client_ids(board) == (1, [2])
    assert board.writer(1).pool(b"shop").counters.queries == 10


def test_a_full_slot_gives_up_an_unused_pool_entry_and_no_other(board):
    worker = board.writer(1)
    entries = [worker.pool(b"%d" % number) for number in range(lib.HERD_SLOT_POOLS)]
    assert worker.pool(b"another") == ffi.NULL
    entries[7].counters.queries = 5
    worker.free("pool", entries[7])
    assert worker.pool(b"another") == entries[7]
    assert entries[7].counters.queries == 0


def test_clients_are_filtered_and_paged(board):
    worker = board.writer(1)
    worker.pool(b"even")
    worker.pool(b"odd")
    entries = [worker.client(id=number, pool=number % 2) for number in range(10)]
    worker.free("client", entries[3])
    entries[5].state = lib.HERD_CLIENT_WAITING

    assert client_ids(board, capacity=2, database=b"odd", skip=1) == (4, [5, 7])
    assert client_ids(board, states=1 << lib.HERD_CLIENT_WAITING) == (1, [5])
    assert client_ids(board, client_id=8) == (1, [8])
    assert client_ids(board, worker_pid=1) == (0, [])


def test_nonsense_in_a_slot_is_read_safely(board):
    worker = board.writer(1)
    ffi.buffer(worker.pool(b"shop"))[:] = b"\xff" * ffi.sizeof("struct herd_pool_entry")
    worker.client(id=1, pool=2**32 - 1, mode=200, application_name=b"x" * lib.HERD_NAME_SIZE)
    worker.client(id=2, state=200)
    ffi.buffer(worker.slot)[:] = b"\xff" * ffi.sizeof("struct herd_slot")

    rows = ffi.new("struct herd_client_row[]", 2)
    assert lib.herd_board_copy_clients(board.handle, ffi.NULL, rows, 2) == 1
    assert ffi.string(rows[0].client.application_name) == b"x" * 63
    assert (ffi.string(rows[0].pool.database), rows[0].client.mode) == (b"", lib.HERD_MODE_STATEMENT)
    assert b"\xff" * 63 in pools(board)
    assert totals(board).workers == 1
    assert lib.herd_board_claim(board.handle, lib.HERD_SLOTS) == -1


def test_reading_allocates_no_page_that_was_not_written(board):
    totals(board), pools(board)  # the notifiers' slots are always read
    for index in range(1, 101):
        worker = board.writer(index)
        worker.pool(b"shop")
        worker.client(id=index)
    written = os.fstat(board.fd).st_blocks
    assert (totals(board).workers, len(pools(board)), client_ids(board)[0]) == (100, 1, 100)
    assert lib.herd_board_copy_servers(board.handle, ffi.NULL, ffi.NULL, 0) == 0
    assert os.fstat(board.fd).st_blocks == written
    assert written * 512 < 100 * 3 * os.sysconf("SC_PAGESIZE")


def test_the_board_cannot_be_shrunk_under_its_readers(board):
    with pytest.raises(PermissionError):
        os.ftruncate(board.fd, 0)


def test_a_board_of_another_layout_is_refused(board):
    os.pwrite(board.fd, b"otherone", 0)
    assert lib.herd_board_open(board.fd) == ffi.NULL
    assert ffi.errno == errno.EPROTO
