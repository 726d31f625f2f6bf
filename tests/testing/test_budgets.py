"""Assertions on the number of queries, and on repeated ones."""

import re

import psycopg
import pytest

pytestmark = pytest.mark.python_only


@pytest.fixture
def list_authors(herd):
    """One query, and then one for each row, half of them with the value written into the text."""
    with psycopg.connect(herd.dsn()) as connection:

        def run():
            for (n,) in connection.execute("SELECT generate_series(1, 4) AS author").fetchall():
                connection.execute("SET LOCAL work_mem = '5MB'")
                connection.execute(f"SELECT {n if n % 2 else '%s'} AS posts", [] if n % 2 else [n])
            connection.commit()

        yield run


def test_a_wrong_count_lists_the_statements(herd, list_authors):
    with herd.assert_queries(9), herd.assert_queries(at_most=9), herd.assert_queries(4, matching="posts"):
        list_authors()
    with pytest.raises(AssertionError, match="expected 10 queries, but 9 ran"), herd.assert_queries(10):
        list_authors()
    with pytest.raises(AssertionError, match="expected 0 queries"), herd.assert_queries(0):
        list_authors()
    with pytest.raises(AssertionError) as failure, herd.assert_queries(at_most=3, matching="posts"):
        list_authors()
    assert str(failure.value).splitlines() == [
        "expected at most 3 queries, but 4 ran",
        "   1. SELECT 1 AS posts",
        "   2. SELECT $1 AS posts",
        "   3. SELECT 3 AS posts",
        "   4. SELECT $1 AS posts",
        "Repeated:",
        "   4 times: SELECT ? AS posts",
    ]


def test_a_repeat_is_shown_with_the_query_before_it(herd, list_authors):
    with (
        herd.assert_no_repeats(at_most=4),
        herd.assert_no_repeats(ignoring="posts"),
        herd.assert_no_repeats(ignoring=["other", re.compile("posts$")]),
    ):
        list_authors()
    with pytest.raises(AssertionError) as failure, herd.assert_no_repeats():
        list_authors()
    assert str(failure.value).splitlines() == [
        "1 query ran more than once (N+1)",
        "   4 times: SELECT ? AS posts",
        "     after: SELECT generate_series(1, 4) AS author",
    ]


def test_the_blocks_own_error_is_not_hidden_and_no_assertion_is_empty(herd):
    with pytest.raises(ZeroDivisionError), herd.assert_queries(1):
        raise ZeroDivisionError
    with pytest.raises(TypeError, match="either a number"):
        herd.assert_queries()
