"""A client that is only a socket, so that one process can have thousands."""

import contextlib
import socket
import struct

from pgherd.bench.model import BenchError
from pgherd.bench.pooler import PATIENCE_SECONDS

PROTOCOL_3_0 = 3 << 16
AUTHENTICATION_OK = b"R\0\0\0\x08\0\0\0\0"
READY_FOR_QUERY = b"Z\0\0\0\5I"


def message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!I", len(body) + 4) + body


def query(sql: str) -> bytes:
    return message(b"Q", sql.encode() + b"\0")


def read_replies(client: socket.socket, queries: int = 1) -> bytes:
    received = b""
    while received.count(READY_FOR_QUERY) < queries:
        if not (part := client.recv(65536)):
            raise BenchError("a client was refused or disconnected: try --max-size")
        received += part
    return received


def log_in(address: tuple[str, int], user: str, database: str, held: contextlib.ExitStack) -> socket.socket:
    names = f"user\0{user}\0database\0{database}\0\0".encode()
    try:
        client = held.enter_context(socket.create_connection(address, PATIENCE_SECONDS))
        client.sendall(message(b"", struct.pack("!I", PROTOCOL_3_0) + names))
        first = client.recv(len(AUTHENTICATION_OK), socket.MSG_PEEK)
        if first.startswith(b"R") and first != AUTHENTICATION_OK:
            raise BenchError("this experiment needs a server that asks for no password: leave --backend out")
        read_replies(client)
    except OSError as error:
        raise BenchError(f"a client could not connect ({error}): try --max-size") from None
    return client
