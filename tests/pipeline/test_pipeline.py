"""The pipeline alone: whatever is sent, each of a real server's replies is matched with its request."""

import collections

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import messages as m
from tests.support.native import load_library
from tests.support.raw import RawClient

DECLARATIONS = """
extern int outcomes[256];
void begin(void);
void expect(char, int, uint32_t);
int receive(char, const char *, size_t);
bool take_fence(void);
bool is_at_rest(void);
"""
TO_CLIENT, HIDDEN, INTERNAL = range(3)
FORWARD, DROP, UNEXPECTED = range(3)
SUCCEEDED, FAILED, SKIPPED = range(1, 4)
FENCE = m.close_portal("fence") + m.FLUSH


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    sources = [
        f"libworker/{name}.c" for name in ["pipeline/pipeline", "base/buffer", "base/memory", "base/log"]
    ]
    return load_library(
        tmp_path_factory.mktemp("c"), DECLARATIONS, "tests/pipeline/pipeline_harness.c", *sources
    )[1]


@pytest.fixture(scope="module")
def server(postgres):
    with RawClient(postgres.dsn()) as client:
        client.rows("CREATE TEMP TABLE items (id int)")
        yield client


# Each statement gives its own number, as a row or in its error.
statements = st.tuples(
    st.sampled_from([TO_CLIENT, HIDDEN, INTERNAL]), st.sampled_from(["row", "row", "error"])
)
batches = st.lists(st.lists(statements, max_size=4) | statements, max_size=6)


def sql_of(number, kind):
    return f"SELECT {number}" if kind == "row" else f"SELECT '{number}!'::int"


@settings(max_examples=200)
@given(batches)
def test_each_reply_reaches_its_audience_and_each_entry_ends_once(lib, server, batches):
    lib.begin()
    heard, outcomes, data = [], [], b""
    for batch in batches:
        if isinstance(batch, tuple):  # a simple Query
            audience, kind = batch
            lib.expect(b"Q", audience, len(outcomes))
            data += m.query(sql_of(len(outcomes), kind))
            heard += [str(len(outcomes))] * (audience == TO_CLIENT or (audience, kind) == (HIDDEN, "error"))
            outcomes.append(SUCCEEDED)
            continue
        has_failed = False
        for audience, kind in batch:
            number = len(outcomes)
            for offset, request in enumerate([b"P", b"B", b"E"]):
                lib.expect(request, audience, number + offset)
            data += m.extended(sql_of(number, kind))
            fails = kind == "error" and not has_failed
            heard += [str(number)] * (not has_failed and audience <= (HIDDEN if fails else TO_CLIENT))
            has_failed |= fails
            outcomes += [FAILED, SKIPPED, SKIPPED] if fails else [SKIPPED if has_failed else SUCCEEDED] * 3
        lib.expect(b"S", TO_CLIENT, 0)
        data += m.SYNC

    forwarded = []
    for reply in server.ask(data, count=len(batches)):
        fate = lib.receive(reply.kind.encode(), reply.body, len(reply.body))
        assert fate != UNEXPECTED
        if fate == FORWARD and reply.kind in "DE":
            forwarded.append(reply.cells[0] if reply.kind == "D" else reply.fields["M"].split('"')[1][:-1])
    assert forwarded == heard
    assert list(lib.outcomes)[: len(outcomes)] == outcomes
    assert lib.is_at_rest()


@settings(max_examples=200)
@given(st.booleans(), st.lists(st.sampled_from(["1\n", "bad\n", "sync"]), max_size=5), st.booleans())
def test_syncs_during_a_copy_are_accounted_for(lib, server, is_simple, steps, gives_up):
    """The server ignores those that it reads before the COPY fails, and answers the rest."""
    counts = collections.Counter()

    def take(replies):
        for reply in replies:
            counts[reply.kind, lib.receive(reply.kind.encode(), reply.body, len(reply.body))] += 1

    def sync():
        lib.take_fence()
        lib.expect(b"S", TO_CLIENT, 0)
        return m.SYNC + FENCE * lib.take_fence()

    lib.begin()
    for request in [b"Q"] if is_simple else [b"P", b"B", b"E"]:
        lib.expect(request, TO_CLIENT, 0)
    copy = "COPY items FROM STDIN"
    take(server.ask(m.query(copy) if is_simple else m.extended(copy) + sync(), until="G"))
    data = b"".join(sync() if step == "sync" else m.copy_data(step) for step in steps)
    lib.expect(b"c", TO_CLIENT, 0)
    data += m.copy_fail("no") if gives_up else m.COPY_DONE
    data += b"" if is_simple else sync()
    lib.expect(b"Q", TO_CLIENT, 1)
    take(server.ask(data + m.query("SELECT 1"), until="D"))
    take(server.read())

    assert not any(fate == UNEXPECTED for _, fate in counts)
    assert counts["E", FORWARD] == (gives_up or "bad\n" in steps) and counts["D", FORWARD] == 1
    assert counts["Z", DROP] == counts["3", FORWARD] == 0
    assert lib.is_at_rest() and lib.outcomes[1] == SUCCEEDED


@pytest.mark.parametrize("kind", "123TtnDCZV")
def test_a_reply_that_nothing_asked_for_is_unexpected(lib, kind):
    lib.begin()
    assert lib.receive(kind.encode(), b"I", 1) == UNEXPECTED
