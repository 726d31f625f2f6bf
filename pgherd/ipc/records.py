"""Records (pgherd/records.h) as bytes, and the fixed-size names inside them."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass, field
from typing import Any

from pgherd._native import ffi, lib

_HEADER = struct.Struct("=HHI")
TOKEN = struct.Struct("=Q")


@dataclass
class Record:
    """One that has arrived. Descriptors that its handler does not take are closed afterwards."""

    type: int
    body: bytes = b""
    tail: bytes = b""
    fds: list[int] = field(default_factory=list)
    fds_lost: bool = False  # this process had no room for some of them

    def read(self, ctype: str) -> Any:
        """The body as a struct, such as "struct herd_trace". The sender's may be longer or shorter."""
        body = ffi.new(f"{ctype} *")
        ffi.memmove(body, self.body, min(len(self.body), ffi.sizeof(ctype)))
        return body

    @property
    def token(self) -> int:
        value: int = TOKEN.unpack(self.body[: TOKEN.size].ljust(TOKEN.size, b"\0"))[0]
        return value

    def take_fd(self) -> int | None:
        """The next descriptor, which is the caller's from now on."""
        return self.fds.pop(0) if self.fds else None

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())


def encode(record_type: int, body: Any = b"", tail: bytes = b"") -> bytes:
    """`body` is bytes, or a cffi pointer to a struct."""
    content = body if isinstance(body, bytes) else bytes(ffi.buffer(body))
    return _HEADER.pack(lib.HERD_RECORD_VERSION, record_type, len(content)) + content + tail


def decode(datagram: bytes) -> Record | None:
    """None if it is malformed."""
    if len(datagram) < _HEADER.size:
        return None
    _version, record_type, body_size = _HEADER.unpack_from(datagram)
    body_end = _HEADER.size + body_size
    if body_end > len(datagram):
        return None
    return Record(record_type, datagram[_HEADER.size : body_end], datagram[body_end:])


def read_name(characters: Any) -> str:
    """A `char[]` that may lack its terminator, in any encoding."""
    name: bytes = ffi.string(characters, len(characters) - 1)
    return name.decode(errors="surrogateescape")


def name_bytes(name: str) -> bytes:
    """For a `char[HERD_NAME_SIZE]`."""
    return name.encode(errors="surrogateescape")[: lib.HERD_NAME_SIZE - 1]
