"""What the fixtures promise from one test to the next. The order of these tests matters."""

import psycopg
import pytest

migrated = []


def value(dsn, sql):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return connection.execute(sql).fetchone()[0]


@pytest.fixture(scope="session")
def pgherd_migrations(pgherd_template):
    migrated.append(connection := psycopg.connect(pgherd_template.dsn(), autocommit=True))  # and left open
    connection.execute(f"""
        CREATE TABLE notes (id serial, owner name DEFAULT current_user);
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON notes TO {pgherd_template.role} USING (owner = current_user);
        ALTER DATABASE {pgherd_template.database} SET search_path = public, "Other one"
    """)


@pytest.mark.pgherd(pool={"size": 2})
def test_make_a_mess(herd):
    assert (herd.settings.pool.size, herd.settings.pool.wait_timeout, herd.settings.pool.min_size) == (
        2,
        7,
        0,
    )
    assert value(herd.dsn(), "INSERT INTO notes DEFAULT VALUES RETURNING id") == 1
    herd.configure(pool={"wait_timeout": 1})
    herd.faults.refuse_connections()
    herd.faults.fail("40001")
    herd.pause()


def test_the_mess_is_gone(herd):
    stats = herd.stats()
    assert (stats.queries, stats.accept.accepted, stats.servers.total, herd.pools()) == (0, 0, 0, [])
    assert (herd.settings.pool.size, herd.settings.pool.wait_timeout) == (9, 7)
    assert value(herd.dsn(), "SELECT count(*) FROM notes") == 0
    assert value(herd.dsn(), "SHOW search_path") == 'public, "Other one"'
    assert herd.stats().queries == 2
    assert len(migrated) == 1


def test_the_role_is_subject_to_row_security(herd):
    for user in (None, herd.role):
        value(herd.dsn(user=user), "INSERT INTO notes DEFAULT VALUES RETURNING id")
    assert value(herd.dsn(user=herd.role), "SELECT count(*) FROM notes") == 1
    assert value(herd.dsn(direct=True), "SELECT count(*) FROM notes") == 2


@pytest.fixture(scope="module")
def engine(module_herd):
    with psycopg.connect(module_herd.dsn(), autocommit=True, prepare_threshold=0) as connection:
        yield lambda: connection.execute("INSERT INTO notes DEFAULT VALUES RETURNING id").fetchone()[0]


def test_a_lasting_address_has_a_database_of_its_own(engine, module_herd):
    assert engine() == 1
    module_herd.faults.fail("40001")


@pytest.mark.parametrize("again", [False, True])
def test_it_leads_to_the_fresh_database_of_a_test_that_has_one(engine, herd, again):
    assert engine() == 1
    assert value(herd.dsn(direct=True), "SELECT count(*) FROM notes") == 1


def test_and_back_again(engine, module_herd):
    assert engine() == 2
    assert module_herd.stats().queries == 1


def test_that_fails(herd):
    herd.faults.kill_worker()
    value(herd.dsn(), "SELECT 1 / 0")


def test_that_fails_and_names_no_fixture(request):
    value(request.getfixturevalue("module_herd").dsn(), "SELECT 2 / 0")


@pytest.mark.pgherd(pool={"szie": 2})
def test_misspelt(herd):
    pass


def test_somebody_elses_server_is_not_restarted(herd):
    herd.faults.restart_postgres()


def test_nor_given_a_standby(herd_standby):
    pass
