"""Files of SQL as migrations."""

import psycopg
import pytest

from pgherd import PgherdError
from pgherd.herd.address import Address
from pgherd.testing.command.migrations import Migrations
from pgherd.testing.programs import program
from pgherd.testing.sql_files import run_sql_files, sql_files

pytestmark = pytest.mark.python_only


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        (["2_a.up.sql", "10_b.up.SQL"], ["2_a.down.sql", "README.md", ".2_a.up.sql"]),
        (["V1__a.sql", "V1.1__b.sql", "V1.10__c.sql", "V2__countdown.sql"], ["U1__a.sql"]),
        (["V1__a.sql", "V1_1__b.sql"], []),
        (["2024_a/up.sql", "2025_b/up.sql"], ["2024_a/down.sql"]),
    ],
)
def test_a_directory_is_run_in_natural_order_and_not_undone(tmp_path, wanted, others):
    for name in wanted + others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert sql_files(["."]) == [tmp_path / name for name in wanted]


def test_a_dump_saved_on_windows_runs_and_the_first_error_is_told(tmp_path, postgres, database):
    def run(*names):
        address = Address(postgres.host, postgres.port, database, postgres.user, postgres.password)
        run_sql_files(program("psql"), address, sql_files(names))

    dump = "SET search_path = '';\nCREATE TABLE public.t (a text);\nCOPY public.t FROM stdin;\né\n\\.\n"
    (tmp_path / "dump.sql").write_text(dump, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "next.sql").write_text("CREATE INDEX CONCURRENTLY ON t (a);\nwrong;\nDROP TABLE t;")
    (tmp_path / "wide.sql").write_text("SELECT 1", encoding="utf-16")
    with pytest.raises(PgherdError, match=r"next\.sql:2: ERROR:  syntax error"):
        run("dump.sql", "next.sql")
    with psycopg.connect(postgres.dsn(database)) as connection:
        assert connection.execute("SELECT a FROM t").fetchall() == [("é",)]
    with pytest.raises(PgherdError, match=r"wide\.sql is in UTF-16"):
        run("wide.sql")


@pytest.mark.parametrize(
    ("text", "setup", "is_throwaway", "is_kept_unasked"),
    [
        ("SELECT '\\i';\n\\restrict abc", [], True, True),
        ("SELECT 1", [], False, False),
        ("SELECT 1", ["migrate"], True, False),
        ("\\ir other.sql", [], True, False),
        ("\\copy t FROM 'rows.csv'", [], True, False),
        ("\\set rows `cat rows.json`", [], True, False),
    ],
)
def test_what_may_depend_on_other_files_is_kept_only_under_a_key(
    tmp_path, text, setup, is_throwaway, is_kept_unasked
):
    (tmp_path / "a.sql").write_text(text)
    assert bool(Migrations(["a.sql"], setup, []).cache_key(is_throwaway=is_throwaway)) == is_kept_unasked
    assert Migrations(["a.sql"], setup, ["."]).cache_key(is_throwaway=is_throwaway)
