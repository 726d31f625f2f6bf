import pytest

from pgherd.testing.sql_text import is_commit, is_housekeeping, is_transaction_control, shape_of, shortened

pytestmark = pytest.mark.python_only


@pytest.mark.parametrize(
    ("sql", "commits", "is_control"),
    [
        ("COMMIT;", True, True),
        ("/* traced */ end", True, True),
        ("BEGIN; DELETE FROM t; COMMIT;\n", True, False),
        ("SELECT 'commit'", False, False),
        ("-- commit\nSAVEPOINT s", False, True),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", False, True),
        ("commitment", False, False),
        ("end transaction and no chain -- now", True, True),
        ("COMMIT PREPARED 'a'", True, True),
        ("DO $$ BEGIN PERFORM 1; END $$;", False, False),
        ("CREATE FUNCTION f() RETURNS int AS 'BEGIN RETURN 1; END' LANGUAGE plpgsql", False, False),
        ("CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END", False, False),
    ],
)
def test_transaction_control_is_recognised(sql, commits, is_control):
    assert (is_commit(sql), is_transaction_control(sql)) == (commits, is_control)


@pytest.mark.parametrize(
    ("sql", "shape"),
    [
        (
            "SELECT t1.a FROM t1 WHERE id = -1.5e-3 AND b = 'it''s';",
            "SELECT t1.a FROM t1 WHERE id = ? AND b = ?",
        ),
        (
            'SELECT /* request 7 */ "col 1"\n FROM t WHERE x = $12 -- it\'s',
            'SELECT "col 1" FROM t WHERE x = ?',
        ),
        (r"SELECT E'\'', $a$ ' $$ $a$, '--', true, x-1", "SELECT ?, ?, ?, ?, x-?"),
        ("SELECT f(1, 2) WHERE a IN ($1::INTEGER, $2::INTEGER)", "SELECT f(?, ?) WHERE a IN (?)"),
        ("SELECT ARRAY[1,2,3] WHERE a IN (4)", "SELECT ARRAY[?] WHERE a IN (?)"),
        ("INSERT INTO t VALUES (1, 'a'), (2, 'b')", "INSERT INTO t VALUES (?, ?)"),
        ("SELECT 'cut short", "SELECT ?"),
    ],
)
def test_a_shape_has_no_values(sql, shape):
    assert shape_of(sql) == shape


def test_housekeeping_is_told_from_work():
    chores = [
        ";",
        "SELECT 1",
        "SET x = 1",
        "FETCH 100 FROM c",
        "SELECT pg_advisory_unlock_all();\nCLOSE ALL;",
    ]
    work = ["SELECT 1 FROM t", "SELECT price(1)", "UPDATE t SET x = 1"]
    assert list(filter(is_housekeeping, chores + work)) == chores


def test_a_long_statement_is_shown_by_both_ends_and_steers_no_terminal():
    shown = shortened(f"SELECT '\x1b[2J',\n{'a, ' * 500}b FROM t WHERE id = 1")
    assert shown.startswith(r"SELECT '\x1b[2J', a") and shown.endswith("FROM t WHERE id = 1")
    assert len(shown) < 310
