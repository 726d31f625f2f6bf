import pytest

from pgherd.testing.sql_text import custom_settings, is_commit, is_transaction_control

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


def test_custom_settings_are_found_however_they_are_written():
    body = """
        SET App.One = 1; SET SESSION "app"."two" TO 2; SET work_mem = 3;
        EXECUTE 'SELECT set_config( ''app.deep.three'', $1, false)'; SELECT current_setting('app.four')
    """
    assert custom_settings(body) == {"app.one", "app.two", "app.deep.three", "app.four"}
