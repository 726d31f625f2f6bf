"""A statement's values reach neither its text nor its fingerprint."""

import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.native import load_library
from tests.support.scanner import BACKSLASH_ESCAPES, SHIFT_JIS

SOURCES = ["activity/mask.c", "sql/token.c", "sql/unicode.c", "sql/dialect.c"]
SOURCES += ["base/buffer.c", "base/memory.c", "base/log.c", "base/table.c"]


@pytest.fixture(scope="module")
def mask():
    with tempfile.TemporaryDirectory() as directory:
        ffi, lib = load_library(
            directory,
            "uint64_t mask_text(const char *, size_t, unsigned, int, char[4096]);",
            "tests/observe/mask_harness.c",
            *(f"libworker/{name}" for name in SOURCES),
        )

    def mask(sql, dialect=0, is_cut=False):
        data, text = sql if isinstance(sql, bytes) else sql.encode(), ffi.new("char[4096]")
        fingerprint = lib.mask_text(data, len(data), dialect, is_cut, text)
        assert fingerprint, "it differs when no text is asked for"
        return ffi.string(text).decode(errors="replace"), fingerprint

    return mask


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT a FROM t1 WHERE b = 42;", "SELECT a FROM t1 WHERE b = ?"),
        ("select 1.5e-10, .5, 0xFF, 1_000, -7, a-1, a - 1", "select ?, ?, ?, ?, ?, a-?, a - ?"),
        ("SELECT 'a''b', E'\\'x', $$x$$, $q$ $$ $q$, U&'\\0041', B'01', x'F'", "SELECT ?, ?, ?, ?, ?, ?, ?"),
        ("SELECT 'a'\n'b' AS c, 'd'::text || $1", "SELECT ? AS c, ?::text || ?"),
        ("SELECT /* a /* b */ c */ x -- d\nFROM\n\tt", "SELECT x FROM t"),
        ('SELECT "A b"."c" FROM s."T"', 'SELECT "A b"."c" FROM s."T"'),
        (
            "SELECT true, null WHERE a IS NOT NULL AND b IS true",
            "SELECT ?, ? WHERE a IS NOT NULL AND b IS true",
        ),
        ("SELECT 1 WHERE (a, b) IN ((1, 2), (3, 4)) OR c", "SELECT ? WHERE (a, b) IN (...) OR c"),
        ("SELECT ARRAY[[1], [2]], ARRAY(SELECT 1), a[2]", "SELECT ARRAY[...], ARRAY(SELECT ?), a[?]"),
        ("SELECT a IN (SELECT b FROM t WHERE c IN (1))", "SELECT a IN (SELECT b FROM t WHERE c IN (...))"),
        (
            "INSERT INTO t VALUES (1, f(2)), (3, 4) RETURNING a, (b)",
            "INSERT INTO t VALUES (?, f(?)) RETURNING a, (b)",
        ),
        ("SELECT * FROM (VALUES (1), (2)) v, (SELECT 3) w", "SELECT * FROM (VALUES (?)) v, (SELECT ?) w"),
        ("ALTER ROLE a PASSWORD 'x' VALID UNTIL 'y'", "ALTER ROLE a PASSWORD ? VALID UNTIL ?"),
        (
            'ALTER USER a PASSWORD "x"; CREATE ROLE b PASSWORD y',
            "ALTER USER a PASSWORD ?; CREATE ROLE b PASSWORD ?",
        ),
        ("CREATE TABLE t (password text)", "CREATE TABLE t (password text)"),
        (
            'SET app.tenant = acme; SET x TO "y", z; UPDATE t SET a = b',
            "SET app.tenant = ?; SET x TO ?, ?; UPDATE t SET a = b",
        ),
        ("DO $$BEGIN PERFORM 'x'; END$$", "DO ?"),
        ("SELECT 'O'Brien of Cork'", "SELECT ? ..."),
        ("SELECT a /* open", "SELECT a ..."),
        ("SELECT f(a => 1), b <= 2", "SELECT f(a => ?), b <= ?"),
        ("", ""),
    ],
)
def test_masked_text(mask, sql, expected):
    assert mask(sql)[0] == expected


def test_strings_end_where_the_server_ends_them(mask):
    assert mask("SELECT 'a\\' b', c", BACKSLASH_ESCAPES)[0] == "SELECT ?, c"
    assert mask("SELECT E'表', 'x'".encode("shift_jis"), SHIFT_JIS)[0] == "SELECT ?, ?"


def test_what_is_one_statement(mask):
    same = [
        "SELECT a FROM t WHERE b IN (1)",
        "select A\nfrom T where b in($1,$2);",
        "SELECT a FROM t WHERE b IN (-1, 'x', NULL)",
    ]
    other = [
        "SELECT a FROM t WHERE c IN (1)",
        'SELECT "A" FROM t WHERE b IN (1)',
        "SELECT a FROM t WHERE b NOT IN (1)",
    ]
    assert len({mask(sql)[1] for sql in same}) == 1
    assert len({mask(sql)[1] for sql in [same[0], *other]}) == 4
    whole = "INSERT INTO t VALUES " + "(1, 'abc'), " * 9
    assert {mask(whole[:-cut], is_cut=True)[0] for cut in range(1, 30)} == {"INSERT INTO t VALUES (?, ?) ..."}


CONTENTS = st.text(st.sampled_from("Z'\"\\$-/*();,\n é"), max_size=12)
LITERALS = st.one_of(
    CONTENTS.map(lambda text: "'" + text.replace("'", "''") + "'"),
    CONTENTS.map(lambda text: "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
    CONTENTS.map(lambda text: f"$tag${text}$tag$"),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.integers().map(str),
)


@given(st.lists(LITERALS, min_size=3, max_size=6))
def test_any_values_give_the_same(mask, values):
    def statement(first, second, *rest):
        return f"UPDATE t SET a = {first} WHERE b IN ({', '.join(rest)}) AND c > {second}"

    assert mask(statement(*values)) == mask(statement("$1", "$2", "$3"))
