"""The C scanner of SQL, and the C framing, from Python."""

import enum
import functools
import itertools
import re
import tempfile

from tests.support.messages import encoded
from tests.support.native import ROOT, load_library

DECLARATIONS = """
uint64_t scan_pieces(const char *, const size_t *, size_t, unsigned, char[2][16384], size_t[2]);
unsigned sql_dialect_of(const char *, const char *, const char *, const char *);
int peek_frame(const char *, size_t, size_t[3]);
"""
BACKSLASH_ESCAPES, SHIFT_JIS, DOUBLE_BYTE = 1, 2, 4
NAME_KINDS = [
    None,
    *[
        "set",
        "local",
        "reset",
        "reset-local",
        "parameter",
        "local-parameter",
        "execute",
        "deallocate",
        "prepare",
    ],
]
USES = {1: "calls", 2: "reads", 4: "inserts", 8: "modifies"}

_FINDINGS = (ROOT / "libworker/sql/findings.h").read_text()
_BITS = re.findall(r"#define SQL_(\w+) SQL_BIT\((\d+)\)", _FINDINGS)
Effect = enum.Flag("Effect", {name: 1 << int(number) for name, number in _BITS})


@functools.cache
def library():
    sources = [*ROOT.glob("libworker/sql/*.c"), "libworker/base/buffer.c", "libworker/base/memory.c"]
    with tempfile.TemporaryDirectory() as directory:
        return load_library(
            directory, DECLARATIONS, "tests/sql/scan_harness.c", "libworker/base/log.c", *sources
        )


def pieces(data, cuts):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def dialect_of(client_encoding, server_encoding, version="15"):
    return library()[1].sql_dialect_of(
        encoded(client_encoding), encoded(server_encoding), b"on", encoded(version)
    )


def _findings(sql, dialect, cuts):
    ffi, lib = library()
    text = encoded(sql)
    sizes = [len(piece) for piece in pieces(text, cuts)]
    lists, ends = ffi.new("char[2][16384]"), ffi.new("size_t[2]")
    effects = lib.scan_pieces(text, sizes, len(sizes), dialect, lists, ends)
    names, mentioned = (ffi.unpack(lists[at], ends[at]).split(b"\0")[:-1] for at in range(2))
    return Effect(effects), names, mentioned


def scan(sql, dialect=0, cuts=()):
    """The effects, and the names as "kind name", with bytes read as Latin-1."""
    effects, names, _ = _findings(sql, dialect, cuts)
    return effects, [f"{NAME_KINDS[entry[0]]} {entry[1:].decode('latin-1')}" for entry in names]


def mentions(sql, dialect=0, cuts=()):
    """What may be a function's or a relation's name, as "use name"."""
    entries = _findings(sql, dialect, cuts)[2]
    return {
        f"{use} {entry[1:].decode('latin-1')}"
        for entry in entries
        for bit, use in USES.items()
        if entry[0] & bit
    }
