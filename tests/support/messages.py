"""Messages of the PostgreSQL protocol: those a client sends as bytes, those it gets as `Reply`."""

import hashlib
import struct
from dataclasses import dataclass

PROTOCOL_3_0 = 3 << 16
PROTOCOL_3_2 = 3 << 16 | 2
SSL_REQUEST = struct.pack("!IHH", 8, 1234, 5679)
GSS_REQUEST = struct.pack("!IHH", 8, 1234, 5680)


def encoded(value):
    return value if isinstance(value, bytes) else str(value).encode()


def terminated(*texts):
    return b"".join(encoded(text) + b"\0" for text in texts)


def frame(kind, *parts):
    body = b"".join(parts)
    return kind.encode("latin-1") + (len(body) + 4).to_bytes(4) + body


def startup(parameters, version=PROTOCOL_3_0):
    pairs = [terminated(name, value) for name, value in parameters.items()]
    return frame("", version.to_bytes(4), *pairs, b"\0")


def cancel_request(key):
    return frame("", struct.pack("!HH", 1234, 5678), key)


def query(sql):
    return frame("Q", terminated(sql))


def parse(sql, name="", types=()):
    return frame("P", terminated(name, sql), len(types).to_bytes(2), *(oid.to_bytes(4) for oid in types))


def _arguments(values, binary):
    formats = struct.pack("!HH", 1, 1) if binary else bytes(2)
    cells = [
        b"\xff" * 4 if value is None else len(encoded(value)).to_bytes(4) + encoded(value) for value in values
    ]
    return formats + len(values).to_bytes(2) + b"".join(cells)


def bind(name="", *values, portal="", binary=False):
    return frame("B", terminated(portal, name), _arguments(values, binary), bytes(2))


def execute(portal="", limit=0):
    return frame("E", terminated(portal), limit.to_bytes(4))


def run(name="", *values, binary=False):
    """Bind a statement to the unnamed portal, and execute that."""
    return bind(name, *values, binary=binary) + execute()


def extended(sql, *values):
    """Parse, bind and execute the unnamed statement."""
    return parse(sql) + run("", *values)


def describe(name=""):
    return frame("D", b"S", terminated(name))


def describe_portal(name=""):
    return frame("D", b"P", terminated(name))


def close(name=""):
    return frame("C", b"S", terminated(name))


def close_portal(name=""):
    return frame("C", b"P", terminated(name))


def function_call(oid, *values):
    return frame("F", oid.to_bytes(4), _arguments(values, binary=False), bytes(2))


def copy_data(data):
    return frame("d", encoded(data))


def copy_fail(reason):
    return frame("f", terminated(reason))


SYNC = frame("S")
FLUSH = frame("H")
COPY_DONE = frame("c")
TERMINATE = frame("X")


@dataclass(frozen=True)
class Reply:
    kind: str
    body: bytes = b""

    @property
    def texts(self):
        return self.body.decode(errors="backslashreplace").split("\0")[:-1]

    @property
    def fields(self):
        """Of an error or a notice, by their letters."""
        return {text[0]: text[1:] for text in self.texts if text}

    @property
    def cells(self):
        """Of a row, as text."""
        cells, rest = [], memoryview(self.body)[2:]
        while rest:
            size = int.from_bytes(rest[:4], signed=True)
            end = 4 + max(size, 0)
            cells.append(None if size < 0 else str(rest[4:end], "utf-8", "backslashreplace"))
            rest = rest[end:]
        return tuple(cells)

    @property
    def columns(self):
        """Of a row description: name, type, modifier and format. Tables' oids are left out."""
        columns, rest = [], self.body[2:]
        while rest:
            name, _, rest = rest.partition(b"\0")
            columns.append((name.decode(errors="backslashreplace"), *struct.unpack_from("!6xI2xiH", rest)))
            rest = rest[18:]
        return columns

    def __repr__(self):
        """All that two sessions that did the same must agree on."""
        if len(self.body) > 2000:
            detail = f"{len(self.body)} bytes, {hashlib.sha1(self.body).hexdigest()}"
        elif self.kind in "EN":
            # Drivers act on the routine, except where it only tells which message met a failed transaction.
            left_out = "FLR" if self.fields.get("C") == "25P02" else "FL"
            detail = {letter: text for letter, text in self.fields.items() if letter not in left_out}
        elif self.kind == "D":
            detail = self.cells
        elif self.kind == "T":
            detail = self.columns
        elif self.kind in "CS":
            detail = "=".join(self.texts)
        elif self.kind == "Z":
            detail = self.body.decode()
        else:
            detail = (self.body[4:] if self.kind == "A" else self.body) or ""
        return f"{self.kind} {detail}".rstrip()


CLOSED = Reply("closed")


class Replies(list):
    @property
    def kinds(self):
        return "".join("." if reply is CLOSED else reply.kind for reply in self)

    @property
    def rows(self):
        return [reply.cells for reply in self if reply.kind == "D"]

    @property
    def error(self):
        """The fields of the first error, or an empty dict."""
        return next((reply.fields for reply in self if reply.kind == "E"), {})

    @property
    def sqlstate(self):
        return self.error.get("C")
