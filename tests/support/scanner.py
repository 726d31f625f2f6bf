"""The C scanner of SQL, and the C framing, from Python."""

import enum
import functools
import itertools
import tempfile

from tests.support.messages import encoded
from tests.support.native import ROOT, load_library

DECLARATIONS = """
uint32_t scan_pieces(const char *, const size_t *, size_t, unsigned, char *, size_t *);
int peek_frame(const char *, size_t, size_t[3]);
"""
BACKSLASH_ESCAPES, SHIFT_JIS, DOUBLE_BYTE = 1, 2, 4
NAME_KINDS = [
    None,
    "set",
    "local",
    "reset",
    "parameter",
    "execute",
    "deallocate",
    "prepare",
    "local-parameter",
]


class Effect(enum.Flag):
    NONE = 0
    LISTENS = 1
    TEMPORARY = 2
    LOCKS = 4
    HOLDS_CURSOR = 8
    PREPARES = 16
    UNREADABLE = 1 << 6
    RELEASES = 1 << 7
    OPAQUE = 1 << 8
    RESETS_ALL = 1 << 9
    DISCARDS_ALL = 1 << 10
    DEALLOCATES_ALL = 1 << 11
    READS_SEQUENCE = 1 << 12
    ADVANCES_SEQUENCE = 1 << 13
    NEEDS_DATABASE = 1 << 14
    SETS_BUILTIN = 1 << 15
    NOT_ASCII = 1 << 16
    NOT_PLANNABLE = 1 << 17
    HIDDEN_DEALLOCATE = 1 << 18
    CREATES = 1 << 19
    LOCKS_SEQUENCE = 1 << 20
    UNNAMED_SEQUENCE = 1 << 21
    TAINTS = 1 << 22
    UNLINKS = 1 << 23
    UNREADABLE_LOCAL = 1 << 24
    MAKES_SLOT = 1 << 25


@functools.cache
def library():
    sources = [*ROOT.glob("libworker/sql/*.c"), "libworker/base/buffer.c", "libworker/base/memory.c"]
    with tempfile.TemporaryDirectory() as directory:
        return load_library(
            directory, DECLARATIONS, "tests/wire/scan_harness.c", "libworker/base/log.c", *sources
        )


def pieces(data, cuts):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def scan(sql, dialect=0, cuts=()):
    """The effects, and the names as "kind name", with bytes read as Latin-1."""
    ffi, lib = library()
    text = encoded(sql)
    sizes = [len(piece) for piece in pieces(text, cuts)]
    names, size = ffi.new("char[16384]"), ffi.new("size_t *")
    effects = lib.scan_pieces(text, sizes, len(sizes), dialect, names, size)
    entries = ffi.unpack(names, size[0]).split(b"\0")[:-1]
    return Effect(effects), [f"{NAME_KINDS[entry[0]]} {entry[1:].decode('latin-1')}" for entry in entries]
