"""Finding messages in a stream, wherever the reads happen to end."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.messages import frame
from tests.support.scanner import library, pieces

INCOMPLETE, PARTIAL, WHOLE, INVALID = range(4)


def peek(data):
    ffi, lib = library()
    found = ffi.new("size_t[3]")
    return lib.peek_frame(data, len(data), found), *found


@given(st.lists(st.tuples(st.integers(0, 255), st.binary(max_size=300))), st.lists(st.integers(0)))
def test_any_split_of_a_stream_gives_the_same_messages(sent, cuts):
    found, waiting = [], b""
    for piece in pieces(b"".join(frame(chr(kind), body) for kind, body in sent), cuts):
        waiting += piece
        status, kind, size, present = peek(waiting)
        while status == WHOLE:
            found.append((kind, waiting[5 : 5 + present]))
            waiting = waiting[size:]
            status, kind, size, present = peek(waiting)
        assert (status, present) == ((PARTIAL, len(waiting) - 5) if len(waiting) >= 5 else (INCOMPLETE, 0))
    assert (found, waiting) == (sent, b"")


@pytest.mark.parametrize(
    ("length", "status"),
    [(0, INVALID), (3, INVALID), (4, WHOLE), (2**31 - 1, PARTIAL), (2**31, INVALID), (2**32 - 1, INVALID)],
)
def test_the_edges_of_the_length(length, status):
    assert peek(b"Q" + length.to_bytes(4))[0] == status
