"""The classic BPF programs that are attached to listening sockets."""

import array
import itertools
import socket
import struct
from collections.abc import Iterable

SO_ATTACH_FILTER = 26
SO_DETACH_FILTER = 27
SO_ATTACH_REUSEPORT_CBPF = 51

LOAD_WORD = 0x20
LOAD_BYTE = 0x30
ADD = 0x04
AND = 0x54
MODULO = 0x94
JUMP_IF_EQUAL = 0x15
JUMP_IF_AT_LEAST = 0x35
RETURN_CONSTANT = 0x06
RETURN_ACCUMULATOR = 0x16
RANDOM = 0xFFFFF000 + 56  # SKF_AD_OFF + SKF_AD_RANDOM

TCP_FLAGS_OFFSET = 13
SYN = 0x02
ACK = 0x10
WHOLE_PACKET = 0xFFFFFFFF
MAX_RUNS = 256  # keeps a program under the smallest net.core.optmem_max in use

Instruction = tuple[int, int, int, int]  # operation, jump if true, jump if false, constant


def _attach(listener: socket.socket, option: int, program: list[Instruction]) -> None:
    code = array.array("B", b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    listener.setsockopt(socket.SOL_SOCKET, option, struct.pack("HP", len(program), code.buffer_info()[0]))


def steering_program(indexes: Iterable[int]) -> list[Instruction]:
    """Pick evenly among these sockets of a group; with none, pick its first."""
    runs = [
        [index for _, index in run]
        for _, run in itertools.groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0])
    ]
    runs = sorted(runs, key=len, reverse=True)[:MAX_RUNS]
    program = [(LOAD_WORD, 0, 0, RANDOM), (MODULO, 0, 0, sum(map(len, runs)))] if runs else []
    before = 0
    for run in runs:
        program += [
            (JUMP_IF_AT_LEAST, 2, 0, before + len(run)),
            (ADD, 0, 0, (run[0] - before) % 2**32),
            (RETURN_ACCUMULATOR, 0, 0, 0),
        ]
        before += len(run)
    return [*program, (RETURN_CONSTANT, 0, 0, 0)]


def steer(listener: socket.socket, indexes: Iterable[int]) -> None:
    _attach(listener, SO_ATTACH_REUSEPORT_CBPF, steering_program(indexes))


def ignore_new_connections(listener: socket.socket) -> None:
    """Handshakes that have begun still finish. A new client hears nothing, and tries again in a second."""
    program = [
        (LOAD_BYTE, 0, 0, TCP_FLAGS_OFFSET),
        (AND, 0, 0, SYN | ACK),
        (JUMP_IF_EQUAL, 0, 1, SYN),
        (RETURN_CONSTANT, 0, 0, 0),
        (RETURN_CONSTANT, 0, 0, WHOLE_PACKET),
    ]
    _attach(listener, SO_ATTACH_FILTER, program)


def admit_new_connections(listener: socket.socket) -> None:
    listener.setsockopt(socket.SOL_SOCKET, SO_DETACH_FILTER, 0)
