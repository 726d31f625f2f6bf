"""Templates that are kept between runs."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from click.testing import CliRunner

from pgherd import PgherdError
from pgherd.cli import main
from pgherd.testing import Template, cache
from pgherd.testing.cache_key import CacheKey
from pgherd.testing.kept_on_disk import new_server
from pgherd.testing.kept_on_server import MAX_KEPT
from pgherd.testing.locks import locked
from tests.support.waiting import wait_until
from tests.testing.servers import started_from_cache

pytestmark = pytest.mark.python_only

CONFTEST = """
import os, asyncpg, pytest, pytest_asyncio

@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def pgherd_migrations(pgherd_template):
    with open("runs", "a") as runs:
        runs.write("+")
    pgherd_template.run_sql("migrations")
    connection = await asyncpg.connect(pgherd_template.dsn())
    await connection.execute(f'''
        CREATE ROLE made_too;
        CREATE POLICY own ON notes TO {pgherd_template.role} USING (n = 1);
        ALTER DATABASE {pgherd_template.database} SET work_mem = '7MB'
    ''')
    await connection.close()
    assert "FAIL" not in os.environ
"""
TESTS = """
import psycopg, pytest

@pytest.mark.parametrize("again", [False, True])
def test_it(herd, again):
    with psycopg.connect(herd.dsn(user=herd.role)) as connection:
        rows = connection.execute("SELECT n, current_setting('work_mem'), 'made_too'::regrole FROM notes")
        assert rows.fetchall() == [(1, "7MB", "made_too")]
"""


def test_migrations_that_failed_run_again_and_then_once_for_all_workers(run_pytest, pytester, monkeypatch):
    pytester.makeini("[pytest]\npgherd_cache_key = migrations\nasyncio_default_fixture_loop_scope = function")
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(TESTS)
    migrations = pytester.mkdir("migrations")
    (migrations / "2.sql").write_text(
        "CREATE TABLE notes (n int); ALTER TABLE notes ENABLE ROW LEVEL SECURITY"
    )
    (migrations / "10.sql").write_text("INSERT INTO notes VALUES (1), (2)")

    with monkeypatch.context() as patch:
        patch.setenv("FAIL", "")
        assert "FAIL" in run_pytest("-pasyncio", backend=False)["test_it[True]"]
    run_pytest("-pasyncio", "-pxdist", "-n2", backend=False).assert_all_passed(2)
    run_pytest("-pasyncio", backend=False).assert_all_passed(2)
    assert (pytester.path / "runs").read_text() == "++"


def test_a_key_follows_the_names_and_contents_of_its_files_and_nothing_else(tmp_path):
    def digest(*patterns, root=tmp_path / "a", recipe=("migrate",)):
        return CacheKey(root, patterns or ("db",), recipe).digest()

    for project in ("a", "b"):
        (tmp_path / project / "db/__pycache__").mkdir(parents=True)
        (tmp_path / project / "db/__pycache__/one.pyc").write_text(project)
        (tmp_path / project / "db/[one].py").write_text("one")
    seen = [digest()]
    assert digest(root=tmp_path / "b") == digest("**/*.py") == digest("db/[one].py", "db/") == seen[0]
    seen.append(digest(recipe=("other",)))
    file = tmp_path / "a/db/[one].py"
    for change in (lambda: file.write_text("two"), lambda: file.rename(file.with_name("x")), file.touch):
        change()
        seen.append(digest())
    assert len(set(seen)) == len(seen)
    with pytest.raises(PgherdError, match=r"db/\*.sql names no file"):
        digest("db", "db/*.sql")


@pytest.fixture
def key(tmp_path):
    (tmp_path / "schema.sql").write_text("CREATE TABLE notes AS SELECT 1 AS n")
    return CacheKey(tmp_path, ("schema.sql",), (str(tmp_path),))


def migrate(template, key):
    """Returns whether it was needed."""
    if not template.is_from_cache:
        template.run_sql(key.root / "schema.sql")
    template.seal()
    databases = template.databases
    login = {"user": template.role, "password": databases.role_password}
    with psycopg.connect(template.address_of(databases.take()).url(), **login) as connection:
        assert connection.execute("SELECT n FROM notes").fetchall() == [(1,)]
    return not template.is_from_cache


def test_a_running_server_takes_the_kept_data_under_its_own_password_and_port(key):
    for is_first in (True, False):
        with (
            started_from_cache(new_server()) as server,
            contextlib.closing(Template("", server, key)) as template,
        ):
            assert migrate(template, key) == is_first


def test_on_an_existing_server_a_second_run_waits_for_the_first_and_few_are_kept(key, postgres, database):
    postgres.sql(f"CREATE ROLE {database} LOGIN CREATEDB CREATEROLE IN ROLE trust_logins")
    url = f"postgresql://{database}@{postgres.host}:{postgres.port}/postgres"
    owned = f"SELECT datname FROM pg_database WHERE datdba = '{database}'::regrole"
    roles = f"SELECT FROM pg_roles WHERE rolname ~ '^pgherd' AND pg_has_role('{database}', oid, 'member')"
    for number in range(MAX_KEPT):
        postgres.sql(f"CREATE DATABASE pgherd_kept_{number} OWNER {database}")

    def run():
        with contextlib.closing(Template(url, None, key)) as template:
            return migrate(template, key)

    with contextlib.closing(Template(url, None, key)) as overtaken:
        (key.root / "schema.sql").write_text("CREATE TABLE notes AS SELECT 1 AS n -- edited meanwhile")
        migrate(overtaken, key)
    assert (len(postgres.sql(owned)), postgres.sql(roles)) == (MAX_KEPT, [])

    with ThreadPoolExecutor() as threads, contextlib.closing(Template(url, None, key)) as first:
        second = threads.submit(run)
        wait_until(lambda: postgres.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        assert migrate(first, key) and not second.result()
    assert len(postgres.sql(owned)) == MAX_KEPT and postgres.sql(roles)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGHERD_CACHE_DIR", str(key.root))
        assert CliRunner().invoke(main, ["cache", "clear", "--backend", url]).exit_code == 0
    assert (postgres.sql(owned), postgres.sql(roles)) == ([], [])


@pytest.fixture
def make_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("PGHERD_CACHE_DIR", str(tmp_path))

    def copy_to(target):
        (target / "empty").mkdir(parents=True)
        (target / "file").write_text("x" * 10)

    def make(number):
        entry = cache.Entry(cache.open_directory() / f"{number:032}")
        entry.directory.mkdir()
        entry.fill(copy_to)
        os.utime(entry.directory / "receipt", (number, number))
        return entry

    return make


def test_an_entry_that_has_lost_anything_is_not_used(make_entry):
    whole, shortened, thinned = map(make_entry, (1, 2, 3))
    (shortened.data / "file").write_text("")
    (thinned.data / "empty").rmdir()
    assert [entry.is_whole() for entry in (whole, shortened, thinned)] == [True, False, False]


def test_the_cache_is_bounded_and_cleared_but_for_what_is_in_use(make_entry, monkeypatch):
    def left():
        return [int(entry.directory.name) for entry in cache.entries()]

    oldest, *_, unfinished = map(make_entry, range(1, 20))
    (unfinished.directory / "receipt").unlink()
    oldest.note_use()
    cache.trim()
    assert left() == [1, *range(18, 3, -1)]
    monkeypatch.setattr(cache, "MAX_BYTES", 25)
    cache.trim()
    assert left() == [1, 18]
    with locked(oldest.directory, shared=True):
        assert "but for 1 in use" in CliRunner().invoke(main, ["cache", "clear"]).output
    assert left() == [1]
    assert oldest.directory.name in CliRunner().invoke(main, ["cache"]).output
