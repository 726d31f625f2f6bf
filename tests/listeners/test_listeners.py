import contextlib
import errno
import os
import socket
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgherd.errors import PgherdError
from pgherd.listeners import bpf
from tests.support.processes import free_port
from tests.support.waiting import wait_until
from tests.support.workers import begin_login, finish_login, is_refused, knock, one_client_workers


@pytest.fixture
def socket_dir():
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # short enough for a socket's path
        yield directory


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.parametrize("strategy", ["exclusive", "lifo", "reuseport"])
def test_hosts_and_unix_socket_share_one_free_port(start_herd, connect, socket_dir, strategy):
    hosts = ["127.0.0.1", "127.0.0.2", "localhost", *["::1"] * has_ipv6()]
    herd = start_herd(
        listen={"host": hosts, "socket_dir": socket_dir},
        workers=one_client_workers(5),
        accept={"strategy": strategy},
    )
    path = Path(socket_dir, f".s.PGSQL.{herd.port}")
    for address in [*((host, herd.port) for host in hosts), path]:
        assert connect(herd, address=address).value("SELECT 1") == "1"
    herd.stop()
    assert not path.exists()


def test_stale_socket_file_is_replaced_but_a_live_one_or_another_file_is_not(start_herd, connect, socket_dir):
    listen = {"host": [], "port": 5555, "socket_dir": socket_dir}
    path = Path(socket_dir, ".s.PGSQL.5555")
    path.write_text("precious")
    with pytest.raises(PgherdError, match="not a socket"):
        start_herd(listen=listen)
    assert path.read_text() == "precious"

    path.unlink()
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(str(path))
    herd = start_herd(listen=listen, workers=one_client_workers(1))
    with pytest.raises(PgherdError, match="in use"):
        start_herd(listen=listen)
    assert herd.port == 5555
    with begin_login(herd, str(path)) as first, begin_login(herd, str(path)):
        finish_login(first)
        assert herd.stats().listen.queued == 1


@pytest.mark.parametrize("strategy", ["auto", "reuseport"])
def test_second_pooler_is_told_that_the_port_is_in_use(start_herd, strategy):
    herd = start_herd(accept={"strategy": strategy})
    with pytest.raises(PgherdError, match=f"port {herd.port} is already in use"):
        start_herd(listen={"port": herd.port}, accept={"strategy": strategy})


@pytest.mark.parametrize("strategy", ["auto", "reuseport"])
def test_moving_to_another_port_keeps_connected_and_queued_clients(start_herd, connect, strategy):
    herd = start_herd(workers=one_client_workers(1), accept={"strategy": strategy})
    old_port, client = herd.port, connect(herd)
    with begin_login(herd) as queued:
        herd.configure(listen={"port": free_port()})
        assert herd.port != old_port
        wait_until(lambda: knock(old_port) == errno.EAGAIN, "the old port to ignore new clients")
        assert client.value("SELECT 1") == "1"
        client.close()
        finish_login(queued)
    wait_until(lambda: is_refused(old_port))
    connect(herd)


def test_address_that_was_given_up_can_be_taken_back_at_once(start_herd, connect):
    herd = start_herd()
    herd.configure(listen={"host": "127.0.0.2"})
    herd.configure(listen={"host": "127.0.0.1"})
    connect(herd)
    wait_until(lambda: is_refused(herd.port, "127.0.0.2"))
    connect(herd)


def test_one_address_widens_to_all_on_the_same_port(start_herd, connect):
    herd = start_herd(auth={"method": "scram-sha-256"})
    port = herd.port
    herd.configure(listen={"host": "*"})
    assert connect(herd, address=("127.0.0.2", port)).value("SELECT 1") == "1"
    herd.configure(listen={"host": "127.0.0.1"})
    wait_until(lambda: is_refused(port, "127.0.0.2"))
    assert connect(herd, address=("127.0.0.1", port)).value("SELECT 1") == "1"


def test_failed_move_changes_nothing(start_herd, connect):
    herd = start_herd()
    with socket.create_server(("127.0.0.2", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(PgherdError, match="already in use"):
            herd.configure(listen={"host": ["127.0.0.1", "127.0.0.2"], "port": port})
        assert is_refused(port, "127.0.0.1")
    connect(herd)


def test_accepted_sockets_inherit_their_options(start_herd, connect):
    herd = start_herd(workers={"max": 1}, listen={"keepalive_idle": "77s"})
    client = connect(herd)
    client_port = client.socket.getsockname()[1]

    def timer():
        for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines()):
            if row[1].endswith(f":{herd.port:04X}") and row[2].endswith(f":{client_port:04X}"):
                kind, ticks = (int(part, 16) for part in row[5].split(":"))
                return kind == 2 and ticks / os.sysconf("SC_CLK_TCK")  # 2 is keepalive

    assert 55 < wait_until(timer) <= 77


def run_steering(program, random):
    accumulator = position = 0
    while True:
        operation, if_true, _, constant = program[position]
        position += 1
        match operation:
            case bpf.LOAD_WORD:
                accumulator = random
            case bpf.MODULO:
                accumulator %= constant
            case bpf.ADD:
                accumulator = (accumulator + constant) % 2**32
            case bpf.JUMP_IF_AT_LEAST:
                position += if_true * (accumulator >= constant)
            case _:
                return accumulator if operation == bpf.RETURN_ACCUMULATOR else constant


@given(st.sets(st.integers(1, 40)))
def test_steering_gives_each_chosen_socket_one_share(slots):
    program = bpf.steering_program(slots)
    assert sorted(run_steering(program, random) for random in range(len(slots) or 1)) == sorted(slots or {0})
